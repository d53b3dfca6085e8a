//! What must hold for any text offered as a host list. Property tests and the fuzzer supply the text.

use std::collections::HashSet;

use super::allocation::allocation;
use super::{Demand, HostList, MAX_HOSTS};
use crate::base::error::{ErrorCode, Result};

/// Reads `input` in every form that a host list takes, and panics if the outcome breaks a rule.
pub fn check_host_list(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let file = HostList::from_lines(&text, "file".into());
    let windows = HostList::from_lines(&format!("\u{feff}{}", text.replace('\n', " \r\n")), "file".into());
    assert_eq!(file.as_ref().ok(), windows.as_ref().ok());
    check(file);
    check(HostList::from_list(&text, "list"));
    let (nodes, counts) = text.split_once('\n').unwrap_or((&text, "1"));
    let slurm = [("SLURM_JOB_NODELIST", nodes), ("SLURM_TASKS_PER_NODE", counts)];
    for variables in [&slurm[..], &[("LSB_MCPU_HOSTS", &text)]] {
        let variable = |name: &str| variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.to_owned());
        check(allocation(&variable).map(Option::unwrap));
    }
}

fn check(outcome: Result<HostList>) {
    let list = match outcome {
        Ok(list) => list,
        Err(error) => {
            let line = error.to_string();
            assert!(error.code() == ErrorCode::BadHostList && line.len() < 1000, "{line}");
            return assert!(!line.contains(char::is_control), "{line:?}");
        }
    };
    assert!((1..=MAX_HOSTS as usize).contains(&list.hosts.len()));
    let mut seen = HashSet::new();
    for host in &list.hosts {
        assert!(seen.insert(&host.name) && host.slots > 0 && host.max_slots.is_none_or(|most| most >= host.slots));
        for word in host.user.iter().chain([&host.name]) {
            assert!((1..=253).contains(&word.len()) && !word.starts_with('-'), "{word:?}");
            assert!(word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._:%@".contains(&byte)), "{word:?}");
        }
    }
    for oversubscribe in [false, true] {
        match list.place(Demand { ranks: Some(37), oversubscribe, ..Demand::default() }) {
            Ok(counts) => {
                assert_eq!(counts.iter().sum::<usize>(), 37);
                let mut placed = counts.iter().zip(&list.hosts);
                assert!(placed.all(|(&count, host)| host.max_slots.is_none_or(|most| count as u64 <= most)));
            }
            Err(error) => assert!(error.code() == ErrorCode::NotEnoughSlots && list.counted, "{error}"),
        }
    }
}
