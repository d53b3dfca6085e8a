//! How costs grow with ranks, segment size, operations in flight and threads, on smp and udp. Each row sets a figure at
//! the large size beside the same at the usual one. `docs/benchmarks.md` has the method.

#[path = "../common/mod.rs"]
mod common;
mod flight;
mod gauges;
mod ranks;
mod segments;
mod threads;
mod trial;

use std::process::ExitCode;

use common::Target::{AtLeast, AtMost};
use common::{Row, Unit};
use trial::{AS_RANK, Trial};

/// A target is the ratio that the work needs, widened by this factor for noise and caches.
const MARGIN: f64 = 1.25;
const ROUNDS: usize = 5;

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let played = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [AS_RANK, "ranks"] => ranks::play(),
        [AS_RANK, "segments", gib] => segments::play(number(gib)),
        [AS_RANK, "flight", kind, count] => flight::play(kind, number(count)),
        [AS_RANK, "threads", kind, count] => threads::play(kind, number(count)),
        _ => {
            let title = format!("Growth. A target is what the work needs, with a margin of {MARGIN}x");
            return common::run(&title, ["smp", "udp"].into_iter().flat_map(rows).collect());
        }
    };
    played.map_err(|error| eprintln!("{}", error.diagnosis())).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn number(word: &str) -> usize {
    word.parse().expect("a trial passes a number")
}

fn rows(conduit: &'static str) -> Vec<Row> {
    let mut rows = Vec::new();
    // `needs` is the ratio that the work itself has, of the figure at the large size to that at the usual one.
    let mut add = |group: &str, [usual, large]: &[Trial; 2], figure: &'static str, unit, needs: f64| {
        let target = if matches!(unit, Unit::PerSecond) { AtLeast(needs / MARGIN) } else { AtMost(needs * MARGIN) };
        let row = Row::new(format!("{conduit}-{group}-{figure}"), unit, large.probe(figure));
        rows.push(row.against(usual.probe(figure), target).rounds(ROUNDS));
    };

    let trials = [16, 160].map(|ranks| Trial::new(format!("{ranks} ranks"), conduit, ranks, "ranks"));
    // Ten times the processes start on the same CPUs.
    add("ranks", &trials, "start", Unit::Nanoseconds, 10.0);
    add("ranks", &trials, "start-cpu-per-rank", Unit::Nanoseconds, 1.0);
    add("ranks", &trials, "memory-per-rank", Unit::Bytes, 1.0);
    add("ranks", &trials, "empty-poll", Unit::Nanoseconds, 1.0);
    add("ranks", &trials, "talk-cpu-per-pair", Unit::Nanoseconds, 1.0);
    add("ranks", &trials, "talk-memory-per-pair", Unit::Bytes, 1.0);
    add("ranks", &trials, "empty-poll-after-talk", Unit::Nanoseconds, 1.0);

    let trials = [1, 10].map(|gib| Trial::new(format!("{gib} GiB"), conduit, 2, format!("segments {gib}")));
    add("segments", &trials, "start", Unit::Nanoseconds, 1.0);
    add("segments", &trials, "memory-per-rank", Unit::Bytes, 1.0);
    add("segments", &trials, "random-put", Unit::Nanoseconds, 1.0);
    // The hardware's share of that: a larger range has more page tables to walk.
    let [usual, large] = trials.map(|trial| trial.probe("random-bare-store"));
    let bare = Row::new(format!("{conduit}-segments-random-bare-store"), Unit::Nanoseconds, large).beside(usual);

    for kind in flight::KINDS {
        let trial = |count| Trial::new(format!("{count} in flight"), conduit, 2, format!("flight {kind} {count}"));
        let (group, trials) = (format!("flight-{kind}"), [100_000, 1_000_000].map(trial));
        add(&group, &trials, "time-per-operation", Unit::Nanoseconds, 1.0);
        add(&group, &trials, "peak-memory", Unit::Bytes, flight::memory_needed(conduit, kind));
    }

    for kind in ["puts", "requests"] {
        let trial = |(count, label): (usize, &str)| Trial::new(label, conduit, 2, format!("threads {kind} {count}"));
        // Only a put on smp involves no receiver, whose one thread would set the pace.
        let needs = if (conduit, kind) == ("smp", "puts") { 2.0 } else { 1.0 };
        let trials = [(1, "1 thread"), (2, "2 threads")].map(trial).map(Trial::unbound);
        add(&format!("threads-{kind}"), &trials, "rate", Unit::PerSecond, needs);
    }
    rows.extend((conduit == "smp").then(|| bare.rounds(ROUNDS)));
    rows
}
