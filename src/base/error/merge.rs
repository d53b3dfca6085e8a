//! Folds the errors of many ranks into one, whose length depends on the number of causes and not of ranks.

use std::collections::{HashMap, HashSet};

use super::Error;

/// How many rank ranges or hosts a line names before it counts the rest.
const MOST_NAMED: usize = 8;

/// One error for `(rank, host, error)` failures in rank order. Each cause keeps its lowest rank's evidence.
pub(crate) fn merge<'a>(failures: impl IntoIterator<Item = (usize, &'a str, Error)>) -> Option<Error> {
    let (mut causes, mut known, mut seen) = (Vec::new(), HashMap::new(), HashSet::new());
    for (rank, host, error) in failures {
        let index = *known.entry((error.code(), error.summary().to_owned())).or_insert_with(|| {
            causes.push((error, Vec::new(), Vec::new()));
            causes.len() - 1
        });
        let (_, ranks, hosts) = &mut causes[index];
        ranks.push(rank);
        hosts.extend(seen.insert((index, host)).then_some(host));
    }
    let mut placed = causes.into_iter().map(|(mut error, ranks, hosts)| {
        error.0.summary += &format!(" on {} ({})", name_ranks(ranks), shorten(&hosts, ", "));
        error
    });
    let mut first = placed.next()?;
    first.0.others.extend(placed);
    Some(first)
}

/// "rank 5" or "ranks 0-4,6-7", for ranks in rising order.
pub fn name_ranks(ranks: impl IntoIterator<Item = usize>) -> String {
    let mut runs: Vec<(usize, usize)> = Vec::new();
    for rank in ranks {
        match runs.last_mut() {
            Some((_, last)) if *last + 1 == rank => *last = rank,
            _ => runs.push((rank, rank)),
        }
    }
    let noun = if matches!(runs[..], [(first, last)] if first == last) { "rank" } else { "ranks" };
    let spell =
        |&(first, last): &(usize, usize)| if first == last { format!("{first}") } else { format!("{first}-{last}") };
    format!("{noun} {}", shorten(&runs.iter().map(spell).collect::<Vec<_>>(), ","))
}

fn shorten<S: std::borrow::Borrow<str>>(items: &[S], separator: &str) -> String {
    match items.split_at_checked(MOST_NAMED) {
        Some((named, rest)) if !rest.is_empty() => format!("{} and {} more", named.join(separator), rest.len()),
        _ => items.join(separator),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::error::ErrorCode;

    fn down() -> Error {
        Error::new(ErrorCode::IbvPortDown, "cannot open an HCA port").evidence("mlx5_0:1 DOWN").fix("a").fix("b")
    }

    #[test]
    fn one_cause_reads_the_same_for_any_number_of_ranks() {
        let merged = merge((4..8).map(|rank| (rank, "node07", down()))).unwrap();
        let expected = "farside: error IBV_PORT_DOWN: cannot open an HCA port on ranks 4-7 (node07)\n  \
                        mlx5_0:1 DOWN\n  fix: a\n       b";
        assert_eq!(merged.diagnosis(), expected);
    }

    #[test]
    fn distinct_causes_each_get_a_diagnosis() {
        let other = Error::new(ErrorCode::IbvNoDevice, "no HCA");
        let merged = merge([(0, "a", down()), (1, "b", other), (2, "c", down())]).unwrap();
        assert_eq!(merged.to_string(), "IBV_PORT_DOWN: cannot open an HCA port on ranks 0,2 (a, c)");
        assert!(merged.diagnosis().ends_with("farside: error IBV_NO_DEVICE: no HCA on rank 1 (b)"));
    }

    #[test]
    fn long_lists_are_cut() {
        assert_eq!(name_ranks((0..20).step_by(2)), "ranks 0,2,4,6,8,10,12,14 and 2 more");
    }
}
