//! Tests traffic between hosts with a short run of `farside bench all-pairs`, and finds the hosts that stop it.

use serde_json::{Value, json};

use super::cluster::{Caller, Cluster, in_parallel};
use crate::bench::Event;
use crate::bench::fabric::{Survey, text};
use crate::console::Failure;

/// So short a test can tell only a gross difference from noise.
const TEST: &str = "bench --relay all-pairs --partners 8 --sizes 256KiB --seconds 0.05 --min-bandwidth 50%";
const GREETING: &str = "bench --relay all-pairs --sizes 256KiB --seconds 0.001";
/// The ways to pair hosts before concluding that no two can talk.
const BLIND_WAVES: usize = 3;

pub struct Traffic {
    /// Why the job on all usable hosts failed.
    pub failure: Option<Failure>,
    /// The hosts that cannot talk to one that can talk to another.
    pub cut_off: Vec<usize>,
    /// Of all the usable hosts, or else of those not cut off.
    pub survey: Option<Survey>,
}

impl Traffic {
    pub fn test(caller: &Caller<'_>, mut hosts: Vec<usize>) -> Traffic {
        let failure = match run(caller, &hosts, TEST) {
            Ok(survey) => return Traffic { failure: None, cut_off: vec![], survey: Some(survey) },
            Err(failure) => Some(failure),
        };
        let cut_off = cut_off(&hosts, |pair| run(caller, pair, GREETING).is_ok());
        hosts.retain(|host| cut_off.binary_search(host).is_err());
        let survey = (!cut_off.is_empty()).then(|| run(caller, &hosts, TEST).ok()).flatten();
        Traffic { failure, cut_off, survey }
    }

    /// A phrase for each slow host or pair.
    pub fn slow(&self) -> Vec<String> {
        self.survey.iter().flat_map(text::culprits).collect()
    }

    pub fn to_json(&self, cluster: &Cluster) -> Value {
        let measured = |survey: &Survey| {
            let mut measured = json!({
                "conduit": survey.path,
                "hosts": survey.ends,
                "pairs": survey.figures.len(),
                "value": survey.value.round(),
                "unit": "B/s",
            });
            survey.verdict().into_iter().for_each(|(name, value)| measured[name] = value);
            measured
        };
        json!({
            "passed": self.failure.is_none(),
            "error": self.failure.as_ref().map(Failure::to_json),
            "cut_off": cluster.named(&self.cut_off),
            "measured": self.survey.as_ref().map(measured),
        })
    }
}

fn run(caller: &Caller<'_>, hosts: &[usize], words: &str) -> Result<Survey, Failure> {
    let plan = caller.plan(hosts, &Vec::from_iter(words.split(' ')));
    let mut found = None;
    let failure = caller.call(&plan, |line| {
        if let Some(Event::Survey(mut survey)) = Event::parse(line) {
            survey.name_after(&plan.placement);
            found = Some(survey);
        }
    });
    found.ok_or(failure)
}

/// Pairs hosts until two can talk, and then tries each other host with one that is known to be sound. No host is in
/// two jobs at once, which might compete for its ports.
fn cut_off(hosts: &[usize], can_talk: impl Fn(&[usize; 2]) -> bool + Sync) -> Vec<usize> {
    let (mut open, mut sound, mut cut_off) = (hosts.to_vec(), vec![], vec![]);
    let try_all =
        |pairs: &[[usize; 2]]| in_parallel(pairs, |&[one, other]| can_talk(&[one.min(other), one.max(other)]));
    for _ in 0..if hosts.len() > 2 { BLIND_WAVES } else { 0 } {
        let pairs = open.as_chunks().0.to_vec();
        sound.extend(pairs.iter().zip(try_all(&pairs)).filter(|(_, talks)| *talks).flat_map(|(pair, _)| *pair));
        if !sound.is_empty() {
            break;
        }
        open.rotate_left(1);
    }
    sound.sort_unstable();
    open.retain(|host| sound.binary_search(host).is_err());
    while !open.is_empty() && !sound.is_empty() {
        let pairs: Vec<[usize; 2]> =
            open.drain(..open.len().min(sound.len())).zip(&sound).map(|(a, &b)| [a, b]).collect();
        for ([host, _], talks) in pairs.iter().zip(try_all(&pairs)) {
            if talks { &mut sound } else { &mut cut_off }.push(*host);
        }
    }
    cut_off.sort_unstable();
    cut_off
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_hosts_that_reach_no_sound_one_are_cut_off() {
        for (hosts, bad) in [(3, &[1][..]), (4, &[0]), (5, &[0, 2]), (9, &[1, 2, 8])] {
            assert_eq!(cut_off(&Vec::from_iter(0..hosts), |pair| !pair.iter().any(|host| bad.contains(host))), bad);
        }
        assert_eq!(cut_off(&[0, 1, 2, 3], |pair| *pair != [0, 1]), [0; 0]);
        assert_eq!(cut_off(&[0, 1, 2, 3], |_| false), [0; 0]);
    }
}
