//! The real engine as one rank of a job of 128 hosts with 128 ranks each, in which all pairs talk.
//!
//! Every rank of that job does the same, so this one plays them all on the stand-in verbs library: what it sends to the
//! rank that is `d` ahead comes back to it from the rank that is `d` behind.

#[allow(dead_code, reason = "the ibv tests use the rest")]
#[path = "../../../../tests/ibv/stand_in/mod.rs"]
mod stand_in;

use std::collections::VecDeque;
use std::os::fd::AsFd;
use std::sync::Arc;

use parking_lot::Mutex;

use super::*;
use crate::base::settings::Settings;
use crate::conduits::conduit::{MAX_TRAILER, Rdma};
use crate::conduits::ibv::proof::features::{self, Wanted};
use crate::conduits::ibv::rail::Rail;
use crate::conduits::ibv::survey::{Stack, Survey};

const HOSTS: usize = 128;
const EACH: usize = 128;
const SIZE: usize = HOSTS * EACH;
const MEDIUM: usize = 8192;

/// The control tree, with what it has still to deliver.
#[derive(Default)]
struct Mirror(Mutex<VecDeque<(usize, Vec<u8>)>>);

impl ControlPlane for Mirror {
    fn send(&self, rank: usize, bytes: Vec<u8>) {
        self.0.lock().push_back((SIZE - rank, bytes));
    }

    fn report_silence(&self, _: usize, error: Error) -> Result<()> {
        Err(error)
    }
}

/// Rank 0, with default settings, on a host that has one HCA.
fn open(uses_xrc: bool, control: Arc<Mirror>) -> Result<Ibv> {
    let settings = Settings::load(&[]);
    let stack = Stack::load(&settings)?;
    let port = Survey::take(&stack, &settings).usable_ports(&settings)?.remove(0);
    let open_rail = || Rail::open(&port, port.gids[0], &stack.sysfs, &settings);
    let (mut rail, file) = (open_rail()?, crate::base::memory::create("farside-xrc", 0)?);
    let wanted = Wanted { atomics: false, xrc: uses_xrc };
    rail.abilities =
        features::abilities(&Arc::new(open_rail()?), &settings, wanted, |what, why| panic!("{what}: {why}"));
    let needs = Needs {
        remote: SIZE - EACH,
        responders: if uses_xrc { HOSTS } else { SIZE - EACH },
        connections: connection_share(rail.device.attributes.max_qp as u32, EACH),
        longest_request: rail.longest_request,
        max_message: (MEDIUM + MAX_TRAILER) as u32,
        fork_hides_pages: false,
        relaxes_ordering: false,
        relaxes_segments: false,
        xrc: uses_xrc.then(|| file.as_fd()),
    };
    let resources = Resources::new(vec![Arc::new(rail)], &settings, needs)?;
    let group = |host: usize| Group {
        host: format!("node{host}"),
        ranks: (0..EACH).map(|place| (host * EACH + place) as u32).collect(),
        ports: vec![GroupPort { name: port.name(), network: 0 }],
        fences_puts: false,
        fences_messages: false,
    };
    let ports = RankPorts { ports: [(0, resources.rails[0].queue_number())].into(), width: 1 };
    let directory = Directory::new(0, (0..HOSTS).map(group).collect(), vec![ports; SIZE], uses_xrc);
    let job = Surroundings { control, diagnostics: Diagnostics::default(), patience: None, secret: [0; 32] };
    Ibv::new(resources, directory, Atomicity::None, job)
}

/// The stand-in's own records are in it too.
fn heap_bytes() -> usize {
    // SAFETY: it only reads the allocator's counts.
    let counts = unsafe { libc::mallinfo2() };
    counts.uordblks + counts.hblkhd
}

/// Puts a word to each rank of the other hosts, and sends it a message of the largest size. Gives the peak of the heap.
fn talk_to_all(uses_xrc: bool) -> Result<usize> {
    // The last host is left out too, or its ranks' mirror images would be this rank's neighbours.
    let (peers, mirror) = (EACH..=SIZE - EACH, Arc::new(Mirror::default()));
    let (mut segment, mut has_written) = (vec![0u64; SIZE], vec![false; SIZE]);
    let (before, mut peak) = (heap_bytes(), 0);
    let conduit = open(uses_xrc, mirror.clone())?;
    // SAFETY: the segment outlives the conduit.
    let keys = unsafe { conduit.register_segment(0, segment.as_mut_ptr().cast(), 8 * SIZE) }?;
    conduit.adopt_segment(0, &vec![keys; SIZE])?;

    let mode = Mode { lane: Lane::FIRST, awaited: false, lends_source: false, followed: true };
    let message = Outgoing { class: Class::Request, tag: 1, body: &[7; MEDIUM], trailer: &[] };
    let (mut unbegun, mut unsent, mut received) = (peers.clone().peekable(), Vec::new(), 0);
    for round in 0.. {
        // Far more peers are under way than there are connections.
        while let Some(&rank) = unbegun.peek().filter(|_| unsent.len() < 1000) {
            let to = Address { rank, segment: 0, offset: 8 * rank as u64 };
            // SAFETY: a put that fits inline is copied at once.
            let Some(_) = unsafe { conduit.try_put(to, (&raw const rank).cast(), 8, mode) }? else { break };
            unsent.extend(unbegun.next());
        }
        unsent.retain(|&rank| !conduit.try_send(Lane::FIRST, rank, message).unwrap());
        while let Some((source, bytes)) = { mirror.0.lock().pop_front() } {
            conduit.handle_control(source, &bytes)?;
        }
        while conduit.poll(LaneSet::ALL)? == Polled::Progress {}
        let mut check = |message: Incoming<'_>| {
            assert!(message.bytes == [7; MEDIUM] && !std::mem::replace(&mut has_written[message.source], true));
            received += 1;
        };
        while conduit.receive(Class::Request, &mut check) == Polled::Progress {}
        if round % 64 == 0 {
            peak = peak.max(heap_bytes());
        }
        if received == peers.clone().count() {
            break;
        }
        std::thread::yield_now();
    }
    peak = peak.max(heap_bytes());
    conduit.halt();
    drop(conduit);
    assert!(peers.into_iter().all(|rank| segment[rank] == rank as u64 && has_written[rank]));
    Ok(peak - before)
}

/// Runs the calling test again on the stand-in, which reports what the device would hold.
fn stays_within_bounds(uses_xrc: bool) {
    if std::env::var_os("VERBS_STAND_IN").is_some() {
        return eprintln!("stand-in: count heap_bytes {}", talk_to_all(uses_xrc).unwrap());
    }
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    stand_in::on_stand_in(&mut command, "xrc=1 inline=256 report=1");
    let arguments = ["--include-ignored", "--nocapture", "--exact"];
    let output = command.args(arguments).arg(std::thread::current().name().unwrap()).output().unwrap();
    let text = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && !text.contains("leak"), "{text}");
    let count = |name: &str| {
        let value = text.lines().find_map(|line| line.strip_prefix("stand-in: count ")?.strip_prefix(name));
        value.expect(name).trim().parse::<usize>().unwrap()
    };
    let pairs = EACH * count("most_pairs");
    let [heap, pinned, queues] = ["heap_bytes", "most_pinned_bytes", "most_queue_bytes"].map(count);
    println!(
        "{pairs} queue pairs on an HCA; on a rank, bytes: {heap} of heap, {pinned} of buffers, {queues} of queues"
    );
    assert!(pairs <= 50_000 && heap + pinned + queues <= 64 << 20);
}

#[test]
fn all_pairs_of_a_large_job_talk_within_bounds_over_xrc() {
    stays_within_bounds(true);
}

#[test]
fn all_pairs_of_a_large_job_talk_within_bounds_over_plain_connections() {
    stays_within_bounds(false);
}
