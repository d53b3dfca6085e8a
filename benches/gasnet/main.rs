//! One C program on farside's GASNet interface and on GASNet itself, which `GASNET_PREFIX` names.

#[path = "../common/mod.rs"]
mod common;
mod library;

use std::process::ExitCode;

use common::Target::{AtLeast, AtMost};
use common::{Place, Probe, Row, Unit};
use library::Library;

const MIB: f64 = (1 << 20) as f64;

/// What our bounds checks may add to GASNet's count.
const SPARE_INSTRUCTIONS: f64 = 8.0;

/// In shared memory these take too little time to compare, so their instructions are counted.
const TINY: [&str; 3] = ["put-8B", "get-8B", "fetch-add"];
const LATENCIES: [&str; 4] = ["am-round-trip", "barrier", "named-barrier", "all-reduce"];
const RATES: [&str; 2] = ["put-rate", "am-rate"];
const COPIES: [(&str, f64); 3] = [("put-1MiB", MIB), ("get-1MiB", MIB), ("put-64MiB", 64.0 * MIB)];

fn main() -> ExitCode {
    let place = Place::pinned();
    let mut rows = Vec::new();
    for conduit in ["smp", "udp"] {
        let libraries = [Library::farside(conduit, &place), Library::gasnet(conduit, &place)];
        let mut row = |name: &'static str, unit, target, figure: fn(f64, f64) -> f64, amount| {
            let [ours, theirs] = libraries.clone().map(|library| {
                Probe::new(library.name, move || library.nanoseconds(name).map(|time| figure(amount, time)))
            });
            let row = Row::new(format!("{conduit}-{name}"), unit, ours);
            rows.push(match target {
                Some(target) => row.against(theirs, target),
                None => row.beside(theirs),
            });
        };
        let (time, rate): (fn(_, _) -> _, fn(_, _) -> _) = (|_, time| time, |amount, time| 1e9 * amount / time);
        let shared = conduit == "smp";
        TINY.iter().for_each(|name| row(name, Unit::Nanoseconds, (!shared).then_some(AtMost(1.0)), time, 1.0));
        LATENCIES.iter().for_each(|name| row(name, Unit::Nanoseconds, Some(AtMost(1.0)), time, 1.0));
        RATES.iter().for_each(|name| row(name, Unit::PerSecond, Some(AtLeast(1.0)), rate, 1.0));
        // In shared memory both call `memcpy`, and differ only by noise.
        let least = AtLeast(if shared { 0.95 } else { 1.0 });
        COPIES.iter().for_each(|&(name, bytes)| row(name, Unit::BytesPerSecond, Some(least), rate, bytes));
        if shared {
            rows.extend(TINY.into_iter().chain(["put-rate"]).map(|name| instructions(name, libraries.clone())));
        }
    }
    common::run(&format!("The GASNet-EX interface in par mode, with two ranks on CPUs {:?}", place.cpus), rows)
}

fn instructions(name: &'static str, [ours, theirs]: [Library; 2]) -> Row {
    let ours = Probe::new("farside, with the loop", move || ours.instructions(name));
    let allowance = Probe::new(format!("GASNet + {SPARE_INSTRUCTIONS}"), move || {
        theirs.instructions(name).map(|count| count + SPARE_INSTRUCTIONS)
    });
    Row::new(format!("smp-{name}-instructions"), Unit::Count("instr"), ours).against(allowance, AtMost(1.0)).rounds(1)
}
