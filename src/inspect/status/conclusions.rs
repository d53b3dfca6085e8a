//! Works out, from what every rank is doing, whom each long wait is waiting for.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use super::{CollectiveCall, Finding, Members, Stage, Subject, seconds};
use crate::base::error::name_ranks;

const MOST_CONCLUSIONS: usize = 6;
/// How many kinds of culprit one conclusion describes.
const MOST_KINDS: usize = 4;

/// The ranks that wait for one thing.
struct Queue<'a> {
    subject: &'a Subject,
    ranks: Vec<usize>,
    longest: Duration,
}

struct Conclusion {
    text: String,
    blamed: Vec<usize>,
}

pub(super) fn draw(findings: &[Finding], least: Duration) -> Vec<String> {
    let mut drawn: Vec<(Conclusion, Duration)> = Vec::new();
    for queue in queues(findings).iter().filter(|queue| queue.longest >= least) {
        drawn.push((queue.conclude(findings), queue.longest));
    }
    drawn.extend(stuck_handlers(findings, least));
    // A wait for ranks that are themselves only waiting is an effect, and one that names nobody says least.
    drawn.sort_by_key(|(Conclusion { blamed, .. }, longest)| {
        let causes = blamed.iter().filter(|&&rank| findings.get(rank).is_some_and(|it| !it.is_bystander())).count();
        let is_sound = |&rank: &usize| findings.get(rank).is_none_or(|it| it.trouble().is_none());
        (
            blamed.iter().all(is_sound),
            causes == 0,
            blamed.is_empty(),
            causes < blamed.len(),
            blamed.len(),
            std::cmp::Reverse(*longest),
        )
    });
    let unblamed = |rank: &usize| !drawn.iter().take(MOST_CONCLUSIONS).any(|(it, _)| it.blamed.contains(rank));
    let troubled = by_kind(troubled(findings).into_iter().filter(unblamed), |rank| state(findings, rank));
    let mut lines: Vec<String> =
        troubled.iter().map(|(state, ranks)| format!("{} {}", name(ranks), conjugate(state, ranks))).collect();
    let more = drawn.len().saturating_sub(MOST_CONCLUSIONS);
    lines.splice(..0, drawn.into_iter().take(MOST_CONCLUSIONS).map(|(conclusion, _)| conclusion.text));
    lines.extend((more > 0).then(|| format!("and {more} more waits")));
    if lines.is_empty() {
        lines.push(format!("no rank has been in one wait for {}", seconds(least)));
    }
    lines.extend(unsent_items(findings));
    lines
}

/// Those of the ranks' handlers that have run for long.
fn stuck_handlers(findings: &[Finding], least: Duration) -> Vec<(Conclusion, Duration)> {
    let stuck = |rank: usize| {
        let status = findings[rank].status.as_ref().filter(|_| findings[rank].trouble().is_none())?;
        status.handlers.iter().filter(|handling| handling.lasted >= least).min_by_key(|handling| handling.lasted)
    };
    let conclude = |(handler, ranks): (String, Vec<usize>)| {
        let longest = ranks.iter().filter_map(|&rank| Some(stuck(rank)?.lasted)).max().unwrap_or_default();
        let text = format!("{} {} in {handler} for {}", name(&ranks), conjugate("has been", &ranks), seconds(longest));
        (Conclusion { text, blamed: ranks }, longest)
    };
    by_kind(0..findings.len(), |rank| Some(stuck(rank)?.name.clone())).into_iter().map(conclude).collect()
}

fn unsent_items(findings: &[Finding]) -> Option<String> {
    let items = |rank: usize| findings[rank].status.as_ref().map_or(0, |status| status.unsent_items);
    let ranks: Vec<usize> = (0..findings.len()).filter(|&rank| items(rank) > 0).collect();
    let total = Some(ranks.iter().map(|&rank| items(rank)).sum::<u64>()).filter(|&total| total > 0)?;
    let noun = if total == 1 { "item" } else { "items" };
    let has = conjugate("has not", &ranks);
    Some(format!("{} {has} sent {total} aggregated {noun}; `flush` or `quiesce` would", name(&ranks)))
}

fn queues(findings: &[Finding]) -> Vec<Queue<'_>> {
    let (mut queues, mut known): (Vec<Queue<'_>>, HashMap<String, usize>) = Default::default();
    // What a stopped rank last waited for may have come long ago.
    for (rank, finding) in findings.iter().enumerate().filter(|(_, finding)| finding.trouble().is_none()) {
        for wait in finding.waits() {
            let key = match &wait.subject {
                Subject::Collective(call, _) => format!("{:?}", call.id()),
                other => format!("{other:?}"),
            };
            let index = *known.entry(key).or_insert_with(|| {
                queues.push(Queue { subject: &wait.subject, ranks: Vec::new(), longest: Duration::ZERO });
                queues.len() - 1
            });
            let queue = &mut queues[index];
            queue.longest = queue.longest.max(wait.lasted);
            queue.ranks.extend(Some(rank).filter(|rank| queue.ranks.last() != Some(rank)));
        }
    }
    queues
}

impl Queue<'_> {
    fn conclude(&self, findings: &[Finding]) -> Conclusion {
        let (subject, time) = (self.subject, seconds(self.longest));
        let waited = format!("{} {} {time} for {subject}", name(&self.ranks), conjugate("has waited", &self.ranks));
        match subject {
            Subject::Collective(call, members) => self.conclude_collective(call, members, findings),
            Subject::Step(_) => {
                let is_late =
                    |&rank: &usize| findings[rank].trouble().is_some() || self.ranks.binary_search(&rank).is_err();
                let late: Vec<usize> = (0..findings.len()).filter(is_late).collect();
                // A step that cannot pass a stopped rank leaves those beyond it a step behind.
                let blamed = Some(troubled(findings)).filter(|ranks| !ranks.is_empty()).unwrap_or(late);
                let call = match findings[self.ranks[0]].status.as_ref().map(|status| &status.stage) {
                    Some(Stage::Init) => "init",
                    Some(Stage::Finalizing) => "finalize",
                    Some(Stage::Exiting) => "exit",
                    _ => "attach",
                };
                let text = match blamed.is_empty() {
                    true => format!("{call} has waited {time}, though every rank has arrived"),
                    false => format!("{call} has waited {time} for {}", culprits(findings, &blamed)),
                };
                Conclusion { text, blamed }
            }
            &Subject::Lock(home, offset) => {
                let holder = findings.iter().enumerate().find_map(|(rank, finding)| {
                    let locks = &finding.status.as_ref()?.locks;
                    Some((rank, locks.iter().find(|lock| (lock.home, lock.offset) == (home, offset))?))
                });
                let Some((rank, lock)) = holder else { return self.conclude_vaguely(waited, findings) };
                let taken = lock.site.as_ref().map(|site| format!(" since {site}")).unwrap_or_default();
                Conclusion {
                    text: format!("{waited}, held{taken} by {}", culprits(findings, &[rank])),
                    blamed: vec![rank],
                }
            }
            &Subject::Peer(_, peer) if peer < findings.len() => {
                let state = state(findings, peer).map(|state| format!(", which {state}")).unwrap_or_default();
                Conclusion { text: format!("{waited}{state}"), blamed: vec![peer] }
            }
            Subject::Peer(..) | Subject::Anyone(_) => self.conclude_vaguely(waited, findings),
        }
    }

    fn conclude_collective(&self, call: &CollectiveCall, members: &Members, findings: &[Finding]) -> Conclusion {
        let calls = |rank: usize| findings[rank].status.iter().flat_map(|status| &status.calls);
        let members: Vec<usize> = members.iter().filter(|&rank| rank < findings.len()).collect();
        let is_as_far =
            |other: &CollectiveCall| other.team == call.team && other.sequence.wrapping_sub(call.sequence) as i32 >= 0;
        let has_arrived = |rank: usize| self.ranks.binary_search(&rank).is_ok() || calls(rank).any(is_as_far);
        let missing: Vec<usize> = members.iter().copied().filter(|&rank| !has_arrived(rank)).collect();

        let terms = |rank| calls(rank).find(|other| other.id() == call.id());
        let mut camps = by_kind(members.iter().copied(), |rank| terms(rank).map(CollectiveCall::terms));
        camps.sort_by_key(|(_, ranks)| std::cmp::Reverse(ranks.len()));
        let call = camps.first().and_then(|(_, ranks)| terms(ranks[0])).unwrap_or(call);
        let mut text = format!("{call} has waited {}", seconds(self.longest));
        let mut blamed = if missing.is_empty() && camps.len() < 2 { troubled(findings) } else { missing };
        if !blamed.is_empty() {
            text += &format!(" for {}", culprits(findings, &blamed));
        } else if camps.len() < 2 {
            text += ", though every rank has arrived";
        }
        if let [(terms, ranks), others @ ..] = &camps[..]
            && !others.is_empty()
        {
            let camp = |(terms, ranks): &(String, Vec<usize>)| format!("{} called {terms}", name(ranks));
            let dissent: Vec<String> = others.iter().take(MOST_KINDS).map(camp).collect();
            text += &format!("; {}, but {} called {terms}", dissent.join(" and "), name(ranks));
            blamed.extend(others.iter().flat_map(|(_, ranks)| ranks));
        }
        Conclusion { text, blamed }
    }

    /// Nothing says who should end this wait, but a rank that is in trouble or in finalize never will.
    fn conclude_vaguely(&self, mut text: String, findings: &[Finding]) -> Conclusion {
        let is_out = |&rank: &usize| findings[rank].trouble().is_some() || is_finalizing(&findings[rank]);
        let blamed: Vec<usize> =
            (0..findings.len()).filter(|rank| self.ranks.binary_search(rank).is_err()).filter(is_out).collect();
        for (state, ranks) in by_kind(blamed.iter().copied(), |rank| state(findings, rank)).iter().take(MOST_KINDS) {
            text += &format!("; {} {}", name(ranks), conjugate(state, ranks));
        }
        Conclusion { text, blamed }
    }
}

fn troubled(findings: &[Finding]) -> Vec<usize> {
    (0..findings.len()).filter(|&rank| findings[rank].trouble().is_some()).collect()
}

fn is_finalizing(finding: &Finding) -> bool {
    finding.status.as_ref().is_some_and(|status| status.stage == Stage::Finalizing)
}

/// What keeps a rank, to follow "which". A rank that is in its own code has nothing.
fn state(findings: &[Finding], rank: usize) -> Option<String> {
    let finding = &findings[rank];
    if let Some(trouble) = finding.trouble() {
        return Some(trouble.into());
    }
    let status = finding.status.as_ref()?;
    match (status.handlers.first(), status.waits.first().map(|wait| &wait.subject)) {
        (Some(handling), _) => Some(format!("is in {}", handling.name)),
        _ if is_finalizing(finding) => Some("has already called finalize".into()),
        _ if status.stage == Stage::Init => Some("is still in init".into()),
        (_, Some(Subject::Collective(call, _))) => Some(format!("is in {call}")),
        (_, Some(subject)) => Some(format!("is waiting for {subject}")),
        (None, None) => None,
    }
}

/// "rank 5, and rank 2, which is stopped".
fn culprits(findings: &[Finding], ranks: &[usize]) -> String {
    let mut kinds = by_kind(ranks.iter().copied(), |rank| Some(state(findings, rank).unwrap_or_default()));
    kinds.sort_by_key(|(_, ranks)| findings[ranks[0]].is_bystander());
    let mut rest: Vec<usize> = kinds.iter().skip(MOST_KINDS).flat_map(|(_, ranks)| ranks).copied().collect();
    rest.sort_unstable();
    let spell = |(state, ranks): &(String, Vec<usize>)| match state.is_empty() {
        true => name(ranks),
        false => format!("{}, which {}", name(ranks), conjugate(state, ranks)),
    };
    let rest = (!rest.is_empty()).then(|| name(&rest));
    kinds.iter().take(MOST_KINDS).map(spell).chain(rest).collect::<Vec<_>>().join(", and for ")
}

/// Sorts ranks by what `kind` says of them, and drops those of which it says nothing.
fn by_kind(ranks: impl Iterator<Item = usize>, kind: impl Fn(usize) -> Option<String>) -> Vec<(String, Vec<usize>)> {
    let mut kinds: BTreeMap<String, Vec<usize>> = BTreeMap::new();
    for (kind, rank) in ranks.filter_map(|rank| Some((kind(rank)?, rank))) {
        kinds.entry(kind).or_default().push(rank);
    }
    let mut kinds: Vec<_> = kinds.into_iter().collect();
    kinds.sort_by_key(|(_, ranks)| ranks[0]);
    kinds
}

fn name(ranks: &[usize]) -> String {
    name_ranks(ranks.iter().copied())
}

/// Makes the verb that opens `phrase` agree with `ranks`.
fn conjugate(phrase: &str, ranks: &[usize]) -> String {
    let plural = |(one, many): (&str, &str)| Some(format!("{many}{}", phrase.strip_prefix(one)?));
    let plural = [("is ", "are "), ("has ", "have "), ("does ", "do ")].into_iter().find_map(plural);
    plural.filter(|_| ranks.len() > 1).unwrap_or_else(|| phrase.to_owned())
}
