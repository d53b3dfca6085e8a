//! OpenSHMEM programs on two PEs, each built from one source for farside and for Open MPI.

use crate::common::Target::{AtLeast, AtMost, NoSlower};
use crate::common::Unit::{Nanoseconds, PerSecond};
use crate::common::{Place, Row};
use crate::probes::Conduit::{self, Smp, Udp};
use crate::probes::bale;
use crate::probes::shmem::Library::{Farside, OpenMpi};

pub fn rows(place: &Place) -> Vec<Row> {
    let row = |conduit: Conduit, name: &'static str, unit, target| {
        let [ours, theirs] = [Farside, OpenMpi].map(|library| library.probe(place, conduit, name));
        Row::new(format!("shmem-{}-{name}", conduit.name()), unit, ours).against(theirs, target)
    };
    let application = |program: &'static str, model: (&'static str, u32), target| {
        let [ours, theirs] =
            [Farside, OpenMpi].map(|library| bale::probe(place, library, program, model).labelled(library.label()));
        Row::new(format!("shmem-bale-{program}-{}", model.0.to_lowercase()), PerSecond, ours)
            .against(theirs, target)
            .rounds(5)
    };
    let [plain, _, conveyors] = bale::MODELS;
    vec![
        row(Smp, "put-heap", Nanoseconds, AtMost(0.15)),
        row(Smp, "put-global", Nanoseconds, AtMost(0.02)),
        row(Smp, "fetch-add", Nanoseconds, AtMost(0.2)),
        row(Smp, "barrier", Nanoseconds, AtMost(0.4)),
        row(Udp, "put-heap", Nanoseconds, AtMost(0.8)),
        row(Udp, "put-rate", PerSecond, AtLeast(50.0)),
        application("histo", plain, AtLeast(3.0)),
        application("ig", plain, AtLeast(3.0)),
        application("histo", conveyors, NoSlower),
        application("ig", conveyors, NoSlower),
    ]
}
