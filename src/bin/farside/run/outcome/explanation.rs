//! What the launcher says of how a job ended.

use farside::tools::launch::{HOW_TO_WAIT_LONGER, name_ranks};
use libc::SIGPIPE;

use super::{Cause, OutcomeTracker, Stage};
use crate::run::channel::Exit;
use crate::run::signals;

impl OutcomeTracker {
    pub(super) fn last_line(&self) -> Option<String> {
        let lines: Vec<String> = self.describe_cause().into_iter().chain(self.describe_cut()).collect();
        (!lines.is_empty()).then(|| lines.join("\n"))
    }

    /// Names the ranks that we ended although they were on their own way out.
    fn describe_cut(&self) -> Option<String> {
        let forced = (0..self.ranks.len()).filter(|&rank| self.ranks[rank].forced && self.interrupt.is_none());
        let (ranks, when): (Vec<usize>, _) = match (&self.cause, self.dropped_rank()) {
            (Some(Cause::Exit(_)), _) => (forced.collect(), format!("{:?} after the job's exit", self.exit_grace)),
            (_, Some((dropped_rank, _))) => (
                forced.filter(|&rank| rank == dropped_rank).collect(),
                "long after it left, and did not say why".into(),
            ),
            _ => return None,
        };
        let verb = if ranks.len() == 1 { "was" } else { "were" };
        (!ranks.is_empty()).then(|| {
            let who = name_ranks(ranks);
            format!("farside: warning: {who} {verb} cut short: still running {when}\n  fix: {HOW_TO_WAIT_LONGER}")
        })
    }

    fn describe_cause(&self) -> Option<String> {
        let ended_by = |signal| format!("the job was ended by {}", signals::name(signal));
        if let Some(outage) =
            self.outage.as_ref().filter(|_| self.cause.as_ref().is_some_and(|it| self.is_consequence(it)))
        {
            return Some(outage.diagnosis.clone());
        }
        let text = match *self.cause.as_ref()? {
            Cause::Fault(ref error, _) => return Some(error.diagnosis()),
            Cause::Signal(signal) => ended_by(signal),
            Cause::Exit(0) => return None,
            Cause::Exit(code) => format!("the job exited with code {code}"),
            Cause::Abort(rank, code) => format!("{} aborted the job with code {code}", self.name(rank)),
            Cause::Rank(rank) => match (self.ranks[rank].exit, self.ranks[rank].stage) {
                // As quiet as any other command before `| head`.
                (Some(Exit::Signal(SIGPIPE)), _) if self.reader_gone => return None,
                (Some(Exit::Signal(signal)), _) if self.interrupt.is_some_and(|(ours, _)| ours == signal) => {
                    ended_by(signal)
                }
                (Some(Exit::Code(_)), Stage::Failed) if self.ranks[0].stage == Stage::Failed => {
                    format!("the job failed with status {}", self.status())
                }
                (Some(exit), Stage::Failed | Stage::LostPeer) => {
                    format!("{} {exit} after {}", self.name(rank), self.ranks[rank].error)
                }
                (None, _) => format!("{} left the job without finalizing", self.name(rank)),
                (Some(exit @ Exit::Code(0)), _) => format!("{} {exit} without finalizing", self.name(rank)),
                (Some(exit), _) => format!("{} {exit}", self.name(rank)),
            },
        };
        Some(format!("farside: {text}"))
    }

    fn name(&self, rank: usize) -> String {
        match self.hosts.iter().find(|host| host.ranks.contains(&rank)) {
            Some(host) => format!("rank {rank} ({})", host.name),
            None => format!("rank {rank}"),
        }
    }
}
