//! The instruction counts of the hot paths, and the ceilings that keep them from growing.

use crate::common::Target::AtMost;
use crate::common::{Place, Row, Unit};
use crate::probes::Conduit::{self, Smp, Udp};
use crate::probes::gasnet::Library;
use crate::probes::rust::Rust;

/// The most instructions on x86-64 from Rust and from C, with one turn of the loop around the operation.
const CEILINGS: [(Conduit, &str, u32, u32); 12] = [
    (Smp, "put", 17, 18),
    (Smp, "get", 20, 20),
    (Smp, "store", 16, 18),
    (Smp, "load", 17, 20),
    (Smp, "fetch-add", 19, 24),
    (Smp, "start-put", 24, 24),
    (Smp, "send", 95, 150),
    (Smp, "handle", 110, 145),
    (Smp, "poll", 70, 93),
    (Smp, "barrier", 250, 520),
    (Smp, "allreduce-8B", 560, 850),
    (Udp, "start-put", 700, 1100),
];

/// The most for a put or get whose length the compiler does not know either, without the loop.
const SLICE_CEILING: f64 = 25.0;

const UNIT: Unit = Unit::Count("instr");

pub fn rows(place: &Place) -> Vec<Row> {
    let ours = |conduit| [Rust { place: place.clone(), conduit }.counts(), Library::farside(conduit, place).counts()];
    let (smp, udp, gasnet) = (ours(Smp), ours(Udp), Library::gasnet(Smp, place).counts());
    let slices = ["put-slice", "get-slice"].map(|name| {
        Row::new(format!("smp-{name}-instructions"), UNIT, smp[0].without(name, "slice-loop"))
            .target(AtMost(SLICE_CEILING))
    });
    let others = CEILINGS.map(|(conduit, name, from_rust, from_c)| {
        let [rust, c] = if conduit == Smp { &smp } else { &udp };
        let row = Row::new(format!("{}-{name}-instructions", conduit.name()), UNIT, rust.probe(name))
            .target(AtMost(from_rust.into()))
            .also(c.probe(name))
            .target(AtMost(from_c.into()));
        // Elsewhere GASNet has to wait for its peer, so its count is not repeatable.
        if conduit == Smp && name != "allreduce-8B" { row.beside(gasnet.probe(name)) } else { row }
    });
    slices.into_iter().chain(others).map(|row| row.rounds(1)).collect()
}
