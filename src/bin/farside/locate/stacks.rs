//! Merges the stacks of many ranks, where they are equal.

use std::collections::HashMap;

use farside::tools::launch::name_ranks;
use farside::tools::watch::Stack;

/// `stacks` are by rank. The stack that most ranks share comes first.
pub fn merge(stacks: &[Option<Vec<Stack>>]) -> Vec<String> {
    // By frames: the first thread's name, the ranks, and how many threads.
    let mut groups: HashMap<&[String], (&str, Vec<usize>, usize)> = HashMap::new();
    for (rank, stack) in
        stacks.iter().enumerate().flat_map(|(rank, all)| all.iter().flatten().map(move |it| (rank, it)))
    {
        let (_, ranks, threads) = groups.entry(&stack.frames).or_insert((&stack.thread, Vec::new(), 0));
        ranks.extend(Some(rank).filter(|rank| ranks.last() != Some(rank)));
        *threads += 1;
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|&(frames, (_, ref ranks, _))| (std::cmp::Reverse(ranks.len()), ranks[0], frames));
    let mut lines = Vec::new();
    for (frames, (name, ranks, threads)) in groups {
        let count = if threads > ranks.len() { format!(" and others, {threads} in all") } else { String::new() };
        lines.extend([String::new(), format!("{}, thread {name}{count}", name_ranks(ranks.iter().copied()))]);
        lines.extend(frames.iter().enumerate().map(|(depth, frame)| format!("  #{depth:<2} {frame}")));
    }
    let silent: Vec<usize> = (0..stacks.len()).filter(|&rank| stacks[rank].is_none()).collect();
    if !silent.is_empty() {
        let advice = "a rank that is stopped or in init gives none; try `gdb -p PID`";
        lines.extend([String::new(), format!("no stack from {}: {advice}", name_ranks(silent))]);
    }
    lines
}
