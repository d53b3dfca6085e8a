//! The rules by which the benchmarks call a target met or missed.

#![cfg(feature = "cli")]

#[path = "../benches/common/mod.rs"]
mod bench;

use std::cell::RefCell;
use std::rc::Rc;

use bench::Target::{self, AtLeast, AtMost, NoSlower};
use bench::Unit::{self, Nanoseconds, PerSecond};
use bench::verdict::Standing::{self, Met, Missed, Unclear};
use bench::verdict::{Side, Verdict};
use bench::{BARE, Failure, GASNET, Probe, RUST, Row, Samples};

/// Gives these readings, one in each round.
fn probe(label: &str, readings: [f64; 3]) -> Probe {
    let mut readings = readings.into_iter();
    Probe::new(label, move || Ok(readings.next().unwrap()))
}

fn row(unit: Unit, ours: [f64; 3], theirs: [f64; 3]) -> Row {
    Row::new("row", unit, probe(RUST, ours)).beside(probe(GASNET, theirs))
}

/// The standing, and the name of the rule that decided it.
fn judge(row: Row, target: Target) -> (Standing, String) {
    (0..3).for_each(|round| row.read(round));
    let row = row.measured();
    let sides: Vec<Side> =
        row.figures().map(|figure| Side { label: &figure.label, samples: figure.samples.as_ref().unwrap() }).collect();
    let verdict = Verdict::of_ratio(&row, sides[0], sides[1], target);
    (verdict.standing, verdict.rule.split(':').next().unwrap().into())
}

#[test]
fn a_bound_holds_up_to_the_bound_itself() {
    for (ours, target, standing) in [
        (80.0, AtMost(0.8), Met),
        (81.0, AtMost(0.8), Missed),
        (250.0, AtLeast(2.5), Met),
        (249.0, AtLeast(2.5), Missed),
    ] {
        assert_eq!(judge(row(Nanoseconds, [ours; 3], [100.0; 3]), target), (standing, "".into()), "{ours}");
    }
}

#[test]
fn no_slower_means_less_time_or_a_higher_rate() {
    for (unit, ours, standing) in
        [(Nanoseconds, 99.0, Met), (Nanoseconds, 101.0, Missed), (PerSecond, 99.0, Missed), (PerSecond, 101.0, Met)]
    {
        assert_eq!(judge(row(unit, [ours; 3], [100.0; 3]), NoSlower), (standing, "".into()), "{ours}");
    }
}

#[test]
fn the_shortest_operations_are_judged_by_time_too() {
    assert_eq!(judge(row(Nanoseconds, [1.9; 3], [1.7; 3]), NoSlower).0, Missed);
}

#[test]
fn a_target_is_unclear_if_the_medians_and_the_rounds_disagree() {
    // The medians are 70 and 100, but two rounds of the three have a ratio over 0.8.
    assert_eq!(judge(row(Nanoseconds, [45.0, 70.0, 90.0], [50.0, 200.0, 100.0]), AtMost(0.8)).0, Unclear);
    // The medians are 90 and 100, but two rounds of the three have a ratio of 0.5.
    assert_eq!(judge(row(Nanoseconds, [25.0, 90.0, 100.0], [50.0, 100.0, 200.0]), AtMost(0.8)).0, Unclear);
}

#[test]
fn the_spread_excuses_only_no_slower_and_only_so_far() {
    // A spread of 5%.
    let theirs = [90.0, 100.0, 110.0];
    assert_eq!(judge(row(Nanoseconds, [104.0; 3], theirs), NoSlower), (Met, "spread".into()));
    assert_eq!(judge(row(PerSecond, [96.0; 3], theirs), NoSlower), (Met, "spread".into()));
    assert_eq!(judge(row(Nanoseconds, [106.0; 3], theirs), NoSlower).0, Missed);
    assert_eq!(judge(row(PerSecond, [94.0; 3], theirs), NoSlower).0, Missed);
    assert_eq!(judge(row(Nanoseconds, [104.0; 3], theirs), AtMost(1.0)).0, Missed);
}

#[test]
fn a_latency_near_the_bare_machines_meets_a_target_against_a_peer() {
    let with_floor = |ours, share| row(Nanoseconds, [ours; 3], [100.0; 3]).floor(probe(BARE, [100.0; 3]), share);
    assert_eq!(judge(with_floor(114.0, 1.0), AtMost(0.5)), (Met, "bare".into()));
    assert_eq!(judge(with_floor(116.0, 1.0), AtMost(0.5)).0, Missed);
    assert_eq!(judge(with_floor(57.0, 0.5), AtMost(0.5)), (Met, "bare".into()));
    assert_eq!(judge(with_floor(58.0, 0.5), AtMost(0.5)).0, Missed);
}

#[test]
fn it_excuses_no_target_against_the_bare_machine_and_needs_its_figure() {
    let bare = probe(BARE, [100.0; 3]);
    let against_bare = Row::new("row", Nanoseconds, probe(RUST, [110.0; 3])).beside(bare.clone()).floor(bare, 1.0);
    assert_eq!(judge(against_bare, AtMost(1.05)).0, Missed);
    let absent = Probe::new(BARE, || Err(Failure::Absent("no compiler".into())));
    assert_eq!(judge(row(Nanoseconds, [100.0; 3], [100.0; 3]).floor(absent, 1.0), AtMost(0.5)).0, Missed);
}

#[test]
fn a_figure_by_itself_is_judged_by_its_median() {
    let samples = Samples(vec![1.0, 300.0, 200.0]);
    assert_eq!(Verdict::of_figure(Nanoseconds, &samples, AtMost(200.0)).standing, Met);
    assert_eq!(Verdict::of_figure(Nanoseconds, &samples, AtMost(199.0)).standing, Missed);
}

#[test]
fn rounds_alternate_their_order_and_read_a_shared_figure_once() {
    let order = Rc::new(RefCell::new(String::new()));
    let [ours, first, second] = ["o", "1", "2"].map(|name| {
        let order = order.clone();
        Probe::new(name, move || Ok(1.0).inspect(|_| order.borrow_mut().push_str(name)))
    });
    let row = Row::new("row", Nanoseconds, ours).beside(first.clone()).beside(second).floor(first, 1.0);
    (0..2).for_each(|round| row.read(round));
    assert_eq!(*order.borrow(), "1o212o");
}
