//! The rows for udp, and their targets: over loopback, at MTU 1500, and at 1% loss. UCX and Open MPI use TCP.

use crate::MIB;
use crate::common::Target::{AtLeast, AtMost, NoSlower};
use crate::common::Unit::{Bytes, BytesPerSecond, Nanoseconds, PerSecond};
use crate::common::{Place, Probe, Row};
use crate::probes::Conduit::Udp;
use crate::probes::bare;
use crate::probes::gasnet::Library;
use crate::probes::open_mpi::{self, TCP, TCP_PT2PT, TCP_UCX};
use crate::probes::rust::Rust;
use crate::probes::ucx::{UcxFigure, ucx};

const ETHERNET: &str = "ip link set lo up mtu 1500";
/// Otherwise a whole train crosses loopback as one packet, and is lost as one.
const WIRE: &str = "ip link set lo up mtu 1500 gso_max_segs 1";

struct Contenders {
    place: Place,
    rust: Rust,
    c: Library,
    gasnet: Library,
}

pub fn rows(place: &Place) -> Vec<Row> {
    let all = Contenders::at(place.clone());
    let ethernet = Contenders::at(isolated(place, ETHERNET));
    let over_loopback = [all.latencies(), all.rates(), all.bulk(), all.programs()];
    over_loopback.into_iter().chain([ethernet.at_mtu_1500(), at_loss(place), memory(place)]).flatten().collect()
}

impl Contenders {
    fn at(place: Place) -> Contenders {
        Contenders {
            rust: Rust { place: place.clone(), conduit: Udp },
            c: Library::farside(Udp, &place),
            // Its default of 4 messages in flight holds its streams back.
            gasnet: Library::gasnet(Udp, &place).tuned("GASNET_NETWORKDEPTH", "128"),
            place: place.env("UCX_TLS", "tcp,self").env("UCX_NET_DEVICES", "lo"),
        }
    }

    fn latencies(&self) -> Vec<Row> {
        let Contenders { place, rust, c, gasnet } = self;
        let socket = bare(place, "udp-round-trip");
        let row = |operation, bench| Row::new(format!("udp-{operation}"), Nanoseconds, rust.bench(bench, 8));
        let in_c = |row: Row, operation, target| row.also(c.time(operation)).against(gasnet.time(operation), target);
        let round_trip = |operation, bench, target| {
            in_c(row(operation, bench).against(socket.clone(), AtMost(1.2)), operation, target)
                .floor(socket.clone(), 1.0)
        };
        let collective = |name| {
            in_c(Row::new(format!("udp-{name}"), Nanoseconds, rust.part(2, name)), name, NoSlower)
                .beside(open_mpi::probe(place, TCP, "", name))
        };
        vec![
            round_trip("put-8B", "put-latency", NoSlower),
            round_trip("get-8B", "get-latency", NoSlower),
            round_trip("am-round-trip", "am-latency", AtMost(0.8))
                .beside(ucx(place, "ucp_am_lat", 8, 6_000, UcxFigure::RoundTrip, &[]))
                .beside(open_mpi::probe(place, TCP, "send, receive", "round-trip")),
            in_c(row("fetch-add", "fetch-add"), "fetch-add", NoSlower).floor(socket.clone(), 1.0),
            collective("barrier"),
            Row::new("udp-named-barrier", Nanoseconds, c.time("named-barrier"))
                .against(gasnet.time("named-barrier"), NoSlower),
            collective("allreduce-8B"),
            Row::new("udp-put-beside-get", Nanoseconds, rust.part(2, "put-beside-get"))
                .against(rust.part(2, "get-beside-puts").labelled("another thread's 128 MiB get"), AtMost(0.02)),
        ]
    }

    fn rates(&self) -> Vec<Row> {
        let Contenders { place, rust, c, gasnet } = self;
        let tcp = |test| ucx(place, test, 8, 15_000, UcxFigure::Rate, &[]);
        let row =
            |name, tcp| Row::new(format!("udp-{name}"), PerSecond, rust.bench(name, 8)).against(tcp, AtLeast(50.0));
        let in_c = |name, tcp, target| row(name, tcp).also(c.rate(name, 1)).against(gasnet.rate(name, 1), target);
        // UCX's gets over TCP are a hundred times slower than its puts, which are the harder mark.
        let puts = tcp("ucp_put_bw");
        vec![
            in_c("put-rate", puts.clone(), AtLeast(50.0)),
            row("get-rate", puts),
            in_c("am-rate", tcp("ucp_am_bw"), NoSlower),
            self.updates("atomic-updates"),
        ]
    }

    fn bulk(&self) -> Vec<Row> {
        let Contenders { place, rust, c, gasnet } = self;
        let row = |name, ours, bytes, gasnet: &Library| {
            Row::new(format!("udp-{name}"), BytesPerSecond, ours)
                .also(c.rate(name, bytes))
                .against(gasnet.rate(name, bytes), NoSlower)
        };
        // A long stream of its largest messages has to fit its socket buffer.
        let shallow = gasnet.tuned("GASNET_NETWORKDEPTH", "48");
        let contiguous = rust.bench("put-bandwidth", MIB);
        let strided = |name| {
            Row::new(format!("udp-{name}"), BytesPerSecond, rust.part(2, name))
                .against(contiguous.clone().labelled("contiguous"), AtLeast(0.2))
        };
        vec![
            row("put-1MiB", contiguous.clone(), MIB, gasnet).beside(bare(place, "udp-stream-65507")),
            strided("strided-put-16"),
            strided("strided-put-64"),
            row("get-1MiB", rust.bench("get-bandwidth", MIB), MIB, gasnet),
            row("put-64MiB", rust.bench("put-bandwidth", 64 * MIB), 64 * MIB, &shallow),
        ]
    }

    fn programs(&self) -> Vec<Row> {
        let Contenders { place, rust, c, gasnet } = self;
        let in_c = |row: Row, name| row.also(c.program(2, name)).beside(gasnet.program(2, name));
        let mpi = |name| open_mpi::probe(place, TCP, "", name);
        let row = |name, unit| in_c(Row::new(format!("udp-{name}"), unit, rust.part(2, name)), name).beside(mpi(name));
        vec![
            in_c(self.updates("gups-one-sided"), "gups-one-sided"),
            row("gups-batched", PerSecond),
            in_c(Row::new("udp-heat", Nanoseconds, rust.part(2, "heat")).against(mpi("heat"), AtMost(0.9)), "heat"),
        ]
    }

    fn updates(&self, name: &'static str) -> Row {
        Row::new(format!("udp-{name}"), PerSecond, self.rust.part(2, name))
            .against(open_mpi::probe(&self.place, TCP_PT2PT, "osc pt2pt", name), AtLeast(20.0))
            .against(open_mpi::probe(&self.place, TCP_UCX, "osc ucx", name), AtLeast(20.0))
            .rounds(5)
    }

    fn at_mtu_1500(&self) -> Vec<Row> {
        let Contenders { place, rust, c, gasnet } = self;
        let stream = bare(place, "udp-stream-gso");
        let row = |name, bench| {
            Row::new(format!("udp-{name}-mtu1500"), BytesPerSecond, rust.bench(bench, MIB))
                .against(stream.clone(), AtLeast(0.8))
                .also(c.rate(name, MIB))
                .against(gasnet.rate(name, MIB), AtLeast(4.0))
        };
        // What an ordinary user gets where `net.core.rmem_max` has its long-standing default.
        let small = Rust { place: place.clone().env("FARSIDE_UDP_BUFFER", "208K"), conduit: Udp };
        vec![
            row("put-1MiB", "put-bandwidth"),
            row("get-1MiB", "get-bandwidth"),
            Row::new("udp-put-1MiB-small-buffer", BytesPerSecond, small.bench("put-bandwidth", MIB))
                .beside(stream.clone()),
        ]
    }
}

fn at_loss(place: &Place) -> Vec<Row> {
    // The loss-free path has the same rule, so that it pays the same to evaluate it.
    let [lossy, clean] = [1, 0].map(|percent| {
        let rule = format!("meta l4proto udp numgen random mod 100 < {percent} drop");
        let chain = format!("chain input {{ type filter hook input priority 0; {rule}; }}");
        Rust { place: isolated(place, &format!("{WIRE} && nft 'table inet loss {{ {chain}; }}'")), conduit: Udp }
    });
    let row = |name: &str, unit, probe: fn(&Rust) -> Probe, target| {
        Row::new(format!("udp-{name}-1%-loss"), unit, probe(&lossy))
            .against(probe(&clean).labelled("without loss"), target)
    };
    vec![
        row("mean-put", Nanoseconds, |rust| rust.part(2, "mean-put"), AtMost(3.0)),
        row("put-1MiB", BytesPerSecond, |rust| rust.bench("put-bandwidth", MIB), AtLeast(0.5)),
        row("get-1MiB", BytesPerSecond, |rust| rust.bench("get-bandwidth", MIB), AtLeast(0.5)),
    ]
}

fn memory(place: &Place) -> Vec<Row> {
    let [pinned, anywhere] = [place.clone(), Place::default()].map(|place| Rust { place, conduit: Udp });
    let per_peer = |name: &str, part| Row::new(name, Bytes, anywhere.per_peer(part)).target(AtMost(256.0)).rounds(1);
    vec![
        Row::new("udp-heap-after-10M", Bytes, pinned.part(2, "heap-late"))
            .against(pinned.part(2, "heap-early").labelled("after 1M operations"), AtMost(1.05))
            .rounds(1),
        per_peer("udp-heap-per-unused-peer", "heap-unused"),
        per_peer("udp-heap-per-idle-peer", "heap-idle"),
        per_peer("udp-heap-per-idle-peer-root", "heap-idle-root"),
    ]
}

/// The same place in a new network namespace, after the shell command `setup`. That needs no root.
fn isolated(place: &Place, setup: &str) -> Place {
    let script = format!("PATH=$PATH:/usr/sbin:/sbin; {setup} && exec \"$@\"");
    place.clone().wrapped(&["unshare", "--user", "--map-root-user", "--net", "sh", "-c", &script, "sh"])
}
