//! Irregular work on two ranks of one host: batches on an array beside bale and Lamellar, serde and awaited calls beside
//! a plain one, whole programs beside one thread, and the race checker's cost.

use crate::common::Target::{AtLeast, AtMost};
use crate::common::Unit::{Nanoseconds, PerSecond};
use crate::common::{Place, Probe, Row};
use crate::probes::Conduit::Smp;
use crate::probes::rust::Rust;
use crate::probes::shmem::Library;
use crate::probes::{bale, lamellar};

pub fn rows(place: &Place) -> Vec<Row> {
    let rust = Rust { place: place.clone(), conduit: Smp };
    let checked = Rust { place: place.clone().env("FARSIDE_CHECK", "on"), conduit: Smp };
    let part = |name: &'static str| rust.part(2, name);
    let batch = |name: &'static str, bale_program, lamellar_program| {
        let peers = bale::MODELS.map(|model| bale::probe(place, Library::OpenMpi, bale_program, model));
        let row = Row::new(format!("irregular-{name}"), PerSecond, part(name)).rounds(3);
        let against = |row: Row, peer: Probe| row.against(peer, AtLeast(3.0));
        peers.into_iter().chain([lamellar::probe(place, lamellar_program)]).fold(row, against)
    };
    let beside = |name: &'static str, other: Probe, target| {
        Row::new(format!("irregular-{name}"), Nanoseconds, part(name)).against(other, target)
    };
    let speed_up = |name: &'static str, alone: Probe, least: f64| {
        Row::new(format!("irregular-{name}"), PerSecond, part(name)).against(alone, AtLeast(least)).rounds(5)
    };
    let plain = part("plain-call").labelled("Pod call");
    vec![
        batch("histogram", "histo", "histo_lamellar_atomicarray"),
        batch("index-gather", "ig", "index_gather_read_only_array"),
        beside("serde-call", plain.clone(), AtMost(1.3)),
        beside("awaited-call", plain, AtMost(2.0)),
        beside("axpy", part("axpy-vec").labelled("Vec"), AtMost(1.05)),
        Row::new("check-stencil", Nanoseconds, checked.part(2, "heat"))
            .against(part("heat").labelled("unchecked"), AtMost(3.0)),
        speed_up("word-count", part("word-count-alone").labelled("one thread"), 1.4),
        speed_up("tree-search", part("tree-search-alone").labelled("recursion"), 1.7),
    ]
}
