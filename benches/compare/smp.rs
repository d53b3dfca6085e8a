//! The rows for shared memory, and their targets.

use crate::MIB;
use crate::common::Target::{AtLeast, AtMost, NoSlower};
use crate::common::Unit::{Bytes, BytesPerSecond, Nanoseconds, PerSecond};
use crate::common::{Place, Probe, Row, Target};
use crate::probes::Conduit::Smp;
use crate::probes::bare;
use crate::probes::gasnet::Library;
use crate::probes::open_mpi::{self, COLL_SM, EAGER, SHARED_MEMORY, TWO_COPIES};
use crate::probes::rust::Rust;
use crate::probes::ucx::{UcxFigure, ucx};

struct Contenders {
    place: Place,
    rust: Rust,
    c: Library,
    gasnet: Library,
}

pub fn rows(place: &Place) -> Vec<Row> {
    let all = Contenders {
        place: place.clone().env("UCX_TLS", "sm,self"),
        rust: Rust { place: place.clone(), conduit: Smp },
        c: Library::farside(Smp, place),
        gasnet: Library::gasnet(Smp, place),
    };
    let parts = [all.words(), all.bulk(), all.latencies(), all.streams(), all.programs(), all.crowds()];
    parts.into_iter().flatten().collect()
}

impl Contenders {
    fn words(&self) -> Vec<Row> {
        let Contenders { place, rust, c, gasnet } = self;
        let transfer = |operation, bench| {
            Row::new(format!("smp-{operation}"), Nanoseconds, rust.bench(bench, 8))
                .against(self.mpi("with flush", operation), AtMost(0.1))
                .also(c.time(operation))
                .against(gasnet.time(operation), NoSlower)
        };
        let atomic = bare(place, "fetch-add");
        vec![
            transfer("put-8B", "put-latency"),
            Row::new("smp-put-word", Nanoseconds, rust.part(2, "put-word"))
                .against(self.mpi("with flush", "put-8B"), AtMost(0.1))
                .beside(gasnet.time("put-8B")),
            Row::new("smp-put-resolved", Nanoseconds, rust.part(2, "put-resolved"))
                .against(gasnet.time("put-8B"), AtMost(1.2)),
            transfer("get-8B", "get-latency"),
            Row::new("smp-fetch-add", Nanoseconds, rust.bench("fetch-add", 8))
                .against(atomic.clone(), AtMost(1.3))
                .also(c.time("fetch-add"))
                .against(gasnet.time("fetch-add"), NoSlower)
                .floor(atomic, 1.0),
            Row::new("smp-put-rate", PerSecond, rust.part(2, "put-rate"))
                .also(c.rate("put-rate", 1))
                .against(gasnet.rate("put-rate", 1), NoSlower),
        ]
    }

    fn bulk(&self) -> Vec<Row> {
        let Contenders { place, rust, c, gasnet } = self;
        let put = |operation, bytes, limit| {
            Row::new(format!("smp-{operation}"), BytesPerSecond, rust.bench("put-bandwidth", bytes))
                .against(bare(place, limit), AtLeast(0.95))
                .also(c.rate(operation, bytes))
                .against(gasnet.rate(operation, bytes), NoSlower)
        };
        vec![
            put("put-1MiB", MIB, "memcpy-1MiB").beside(ucx(place, "ucp_put_bw", MIB, 900, UcxFigure::Bandwidth, &[])),
            Row::new("smp-get-1MiB", BytesPerSecond, rust.bench("get-bandwidth", MIB))
                .also(c.rate("get-1MiB", MIB))
                .against(gasnet.rate("get-1MiB", MIB), NoSlower),
            put("put-64MiB", 64 * MIB, "memcpy-64MiB").beside(self.mpi("with flush", "put-64MiB")),
            Row::new("smp-array-scan-64MiB", Nanoseconds, rust.part(1, "scan-array"))
                .against(rust.part(1, "scan-vec").labelled("Vec"), AtMost(1.2)),
        ]
    }

    fn latencies(&self) -> Vec<Row> {
        let Contenders { place, rust, c, gasnet } = self;
        let line = bare(place, "cache-line-round-trip");
        vec![
            Row::new("smp-am-round-trip", Nanoseconds, rust.bench("am-latency", 0))
                .against(line.clone(), AtMost(1.15))
                .also(c.time("am-round-trip"))
                .against(gasnet.time("am-round-trip"), AtMost(0.8))
                .beside(ucx(place, "ucp_am_lat", 8, 90_000, UcxFigure::RoundTrip, &[]))
                .beside(self.mpi("send, receive", "round-trip"))
                .floor(line.clone(), 1.0),
            Row::new("smp-barrier", Nanoseconds, rust.bench("barrier", 0))
                .against(line.clone(), AtMost(0.7))
                .also(c.time("barrier"))
                .against(gasnet.time("barrier"), AtMost(0.8))
                .beside(self.mpi("", "barrier"))
                .floor(line.clone(), 0.5),
            Row::new("smp-named-barrier", Nanoseconds, c.time("named-barrier"))
                .against(gasnet.time("named-barrier"), AtMost(0.8))
                .floor(line.clone(), 0.5),
            self.collective("allreduce-8B", rust.bench("allreduce", 8), AtMost(0.5))
                .also(c.time("allreduce-8B"))
                .against(gasnet.time("allreduce-8B"), AtMost(0.3))
                .floor(line, 0.5),
        ]
    }

    fn streams(&self) -> Vec<Row> {
        let Contenders { place, rust, c, gasnet } = self;
        let transport = ucx(place, "am_bw", 8, 600_000, UcxFigure::Rate, &["-x", "posix", "-d", "memory"]);
        vec![
            Row::new("smp-am-rate", PerSecond, rust.bench("am-rate", 0))
                .against(ucx(place, "ucp_am_bw", 8, 600_000, UcxFigure::Rate, &[]), AtLeast(3.0))
                .also(c.rate("am-rate", 1))
                .against(gasnet.rate("am-rate", 1), AtLeast(2.5))
                .beside(transport.labelled("UCX am_bw (UCT alone)")),
            self.collective("allreduce-1MiB", rust.bench("allreduce", MIB), NoSlower),
            self.collective("broadcast-1MiB", rust.bench("broadcast", MIB), NoSlower),
        ]
    }

    fn programs(&self) -> Vec<Row> {
        let Contenders { place, rust, c, gasnet } = self;
        let row = |name, unit, setup| {
            Row::new(format!("smp-{name}"), unit, rust.part(2, name))
                .also(c.program(2, name))
                .beside(gasnet.program(2, name))
                .beside(open_mpi::probe(place, setup, "", name))
        };
        vec![
            row("gups-one-sided", PerSecond, SHARED_MEMORY),
            row("gups-batched", PerSecond, EAGER),
            row("heat", Nanoseconds, SHARED_MEMORY),
        ]
    }

    fn crowds(&self) -> Vec<Row> {
        let Contenders { rust, c, gasnet, .. } = self;
        let anywhere = Rust { place: Place::default(), conduit: Smp };
        vec![
            Row::new("smp-barrier-32", Nanoseconds, rust.part(32, "barrier"))
                .also(c.program(32, "barrier"))
                .against(gasnet.program(32, "barrier"), NoSlower),
            Row::new("smp-start-128", Nanoseconds, anywhere.start(128))
                .against(open_mpi::start_probe(128), AtMost(0.3))
                .rounds(3),
            Row::new("smp-memory-128", Bytes, anywhere.part(128, "memory")).target(AtMost(4.0 * MIB as f64)).rounds(2),
        ]
    }

    fn mpi(&self, label: &str, name: &'static str) -> Probe {
        open_mpi::probe(&self.place, SHARED_MEMORY, label, name)
    }

    /// The target holds against each of three ways to run Open MPI, since the best differs with the size.
    fn collective(&self, name: &'static str, ours: Probe, target: Target) -> Row {
        let ways = [(SHARED_MEMORY, "by default"), (COLL_SM, "coll sm"), (TWO_COPIES, "without CMA")];
        ways.into_iter().fold(Row::new(format!("smp-{name}"), Nanoseconds, ours), |row, (setup, label)| {
            row.against(open_mpi::probe(&self.place, setup, label, name), target)
        })
    }
}
