//! Jobs of any size on a virtual clock: the real placers, trees and tables, with frames that are encoded, counted and
//! delivered in place of sockets.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use serde::Serialize;

use super::*;
use crate::base::clock::Moment;
use crate::base::error::ErrorCode;
use crate::base::framing;
use crate::base::framing::to_bytes;
use crate::base::limits::Limits;
use crate::bootstrap::Directory;
use crate::bootstrap::key::Key;
use crate::bootstrap::listener::Hello;
use crate::bootstrap::placer::Placer;

/// The frames in which a rank proves the key, asks to join and is answered, and a bound on their bytes.
const HANDSHAKE: (usize, usize) = (4, 512);
/// Ranks start at random moments of this many milliseconds.
const START_MILLISECONDS: u64 = 1000;

struct Job {
    /// By rank. Those that have not started are alone.
    nodes: Vec<Tree>,
    hosts: usize,
    now: Moment,
    stopped: Option<usize>,
    /// By host: the bytes that have come from other hosts.
    bytes_in: Vec<usize>,
    /// The frames that rank 0 has sent or received.
    root_frames: usize,
}

impl Job {
    /// Starts all ranks but the `absent` one, in a seeded order.
    fn start(hosts: usize, per_host: usize, absent: Option<usize>) -> Job {
        let (size, mut random) = (hosts * per_host, fastrand::Rng::with_seed(7));
        let nodes = (0..size).map(|rank| Tree::new(rank, size, None, false, None)).collect();
        let mut job = Job { nodes, hosts, now: Moment::now(), stopped: None, bytes_in: vec![0; hosts], root_frames: 0 };
        let mut order: Vec<usize> = (1..size).filter(|&rank| Some(rank) != absent).collect();
        random.shuffle(&mut order);
        let hello = |rank: usize| Hello { rank, size, host: (rank % hosts).to_string(), places: Vec::new() };
        let mut root = Placer::new(hello(0), 0, None);
        let mut leaders: Vec<Option<(usize, Placer)>> = (0..hosts).map(|_| None).collect();
        for ranks in order.chunks(order.len().div_ceil(START_MILLISECONDS as usize).max(1)) {
            for &rank in ranks {
                let host = job.host(rank);
                let (leader, position, store) = match &mut leaders[host] {
                    Some((leader, placer)) => {
                        (*leader, placer.place(hello(rank)), job.nodes[*leader].store.as_ref().map(TableStore::share))
                    }
                    None => {
                        let position = root.place(hello(rank));
                        leaders[host] = Some((rank, Placer::new(hello(rank), position.depth, None)));
                        [0, position.parent.rank].into_iter().for_each(|called| job.count_handshake(rank, called));
                        (rank, position, TableStore::create(size).map(|(store, _)| store))
                    }
                };
                // Some ranks have no descriptor for the store.
                let store = store.filter(|_| leader == rank || rank % 50 != 7);
                job.nodes[rank] = Tree::new(rank, size, Some(position.parent.rank), leader == rank, store);
                job.nodes[position.parent.rank].adopt(rank);
                let location = job.locate(rank, leader);
                job.give(rank, Frame::Arrived(vec![location]));
            }
            job.pass(Duration::from_millis(1), leaders.iter().flatten().map(|&(leader, _)| leader).collect());
        }
        let leaders: Vec<usize> = leaders.iter().flatten().map(|&(leader, _)| leader).collect();
        (0..4).for_each(|_| job.pass(Duration::from_millis(250), leaders.clone()));
        job
    }

    fn formed(hosts: usize, per_host: usize) -> Job {
        let mut job = Job::start(hosts, per_host, None);
        assert!(job.nodes[0].is_whole());
        let own = job.locate(0, 0);
        job.nodes[0].form(own, [1; 16]);
        job.settle(0);
        assert!(job.nodes.iter().all(Tree::has_formed));
        job
    }

    /// Ranks are dealt round the hosts, which leaves no runs to compress.
    fn host(&self, rank: usize) -> usize {
        rank % self.hosts
    }

    fn locate(&self, rank: usize, leader: usize) -> Location {
        let host = self.host(rank);
        let at = |network: u8| SocketAddr::from(([10, network, (host >> 8) as u8, host as u8], 40_000 + rank as u16));
        let places = (0..4).filter(|_| leader == rank).map(|network| Place::Tcp(at(network))).collect();
        let (name, pid) = (format!("node{host:04}.cluster.example"), 3_000_000 + rank as u32);
        Location { rank, host: name, pid, address: Some(at(0)), leader, places }
    }

    fn count_handshake(&mut self, caller: usize, called: usize) {
        [caller, called].map(|rank| self.host(rank)).into_iter().for_each(|host| self.bytes_in[host] += HANDSHAKE.1);
        self.root_frames += if called == 0 { HANDSHAKE.0 } else { 0 };
    }

    /// Lets time pass for `ranks`, which are all that have timers.
    fn pass(&mut self, time: Duration, ranks: Vec<usize>) {
        self.now = self.now + time;
        let stopped = self.stopped;
        ranks.into_iter().filter(|&rank| Some(rank) != stopped).for_each(|rank| self.settle(rank));
    }

    fn give(&mut self, rank: usize, frame: Frame) {
        self.nodes[rank].handle(rank, frame);
        self.settle(rank);
    }

    /// Delivers what `rank` has to send, and all that follows from it.
    fn settle(&mut self, rank: usize) {
        let (mut senders, stopped) = (VecDeque::from([rank]), self.stopped);
        while let Some(from) = senders.pop_front() {
            let node = &mut self.nodes[from];
            if !node.has_formed() {
                node.advance(self.now);
            }
            let frames: Vec<_> = node.transmits.drain(..).chain(node.shortcuts.drain(..)).collect();
            for (to, mut frame) in frames.into_iter().filter(|&(to, _)| Some(to) != stopped) {
                self.root_frames += usize::from(from == 0 || to == 0);
                let (host, is_far) = (self.host(to), self.host(from) != self.host(to));
                if is_far || matches!(frame, Frame::Tables(_)) {
                    let bytes = framing::frame(&frame, &[]);
                    self.bytes_in[host] += if is_far { bytes.len() } else { 0 };
                    frame = framing::parse(&bytes, usize::MAX).unwrap().unwrap().value;
                }
                self.nodes[to].handle(from, frame);
                senders.push_back(to);
            }
        }
    }

    /// Runs a gather, and gives each rank's outcome.
    fn gather<T: Serialize>(&mut self, part: impl Fn(usize) -> Result<T>) -> Vec<Result<Table>> {
        for rank in 0..self.nodes.len() {
            assert!(self.nodes[0].gathered.is_none());
            self.give(rank, Frame::Gather(Contribution::new(rank, part(rank).map(|value| to_bytes(&value)))));
        }
        self.nodes.iter_mut().map(|node| node.gathered.take().unwrap()).collect()
    }

    /// The gathers of an init on ibv, with values that are no shorter and no more alike than the real ones.
    fn initialize(&mut self) {
        let (hosts, bytes) = (self.hosts, |seed: usize, count| {
            let mut random = fastrand::Rng::with_seed(seed as u64);
            std::iter::repeat_with(|| random.u8(..)).take(count).collect::<Vec<_>>()
        });
        let limits = |rank: usize| Limits { mapped: (30_000 + rank as u64 % 1000) << 12, ..Limits::default() };
        let of_first_rank = |count| move |rank: usize| Ok((rank < hosts).then(|| bytes(rank, count)));
        // The host, and what each process may use of it.
        self.gather(|rank| Ok(bytes(rank % hosts, 100)));
        self.gather(|rank| Ok((bytes(rank / hosts, 20), limits(rank))));
        // The devices that each rank sees; one's survey of eight ports; the ends, outcomes and features of its proofs.
        self.gather(|rank| Ok(bytes(rank / hosts % 8, 8)));
        [1500, 1000, 20, 20, 150].into_iter().for_each(|count| drop(self.gather(of_first_rank(count))));
        // Each rank's queues on two rails, its wish for a segment, and that segment's address and keys.
        self.gather(|rank| Ok(bytes(rank, 16)));
        self.gather(|rank| Ok((bytes(rank % hosts, 12), limits(rank))));
        self.gather(|rank| Ok(bytes(rank, 32)));
        (0..2).for_each(|_| drop(self.gather(|_| Ok(true))));
        (0..3).for_each(|_| drop(self.gather(|_| Ok(()))));
    }

    /// Follows a message by the nodes' own routing. It must stay on its two hosts, and pass rank 0 by.
    fn require_direct_path(&self, source: usize, to: usize) {
        let mut at = source;
        for _ in 0..5 {
            let (Hop::Link(next) | Hop::Shortcut(next)) = self.nodes[at].next_hop(source, to).unwrap();
            if next == to {
                return;
            }
            assert!(next != 0 && [source, to].map(|end| self.host(end)).contains(&self.host(next)), "{source} to {to}");
            at = next;
        }
        panic!("a message from {source} to {to} takes too many hops");
    }
}

#[test]
fn at_16384_ranks_a_host_takes_in_4_mib_at_most_and_rank_0_works_for_hosts_and_not_ranks_or_pairs() {
    let [few, job] = [8, 128].map(|per_host| {
        let mut job = Job::formed(128, per_host);
        job.initialize();
        job
    });
    let most_bytes = *job.bytes_in.iter().max().unwrap();
    println!(
        "at most {most_bytes} bytes into a host; {} frames at rank 0, and {} with 8 ranks a host",
        job.root_frames, few.root_frames
    );
    assert!(most_bytes <= 4 << 20);
    assert!(job.root_frames <= 24 * job.hosts && 2 * job.root_frames <= 3 * few.root_frames);

    // Unoptimised, all pairs would take half an hour. The stride still visits every rank, and every pair of hosts.
    let (size, stride) = (job.nodes.len(), if cfg!(debug_assertions) { 1031 } else { 1 });
    for source in 1..size {
        let targets = (1 + (source + source / 128) % stride..size).step_by(stride);
        targets.filter(|&to| to != source).for_each(|to| job.require_direct_path(source, to));
    }
}

#[test]
fn every_message_reaches_its_rank_alone_and_rank_0_carries_only_its_own() {
    let mut job = Job::formed(20, 6);
    let size = job.nodes.len();
    job.root_frames = 0;
    for (from, to) in (0..size).flat_map(|from| (0..size).map(move |to| (from, to))) {
        job.give(from, Frame::Routed { from, to, bytes: vec![to as u8] });
    }
    assert!(
        job.nodes.iter().all(|node| node
            .messages
            .iter()
            .cloned()
            .eq((0..size).map(|from| (from, vec![node.rank as u8]))))
    );
    assert_eq!(job.root_frames, 2 * (size - 1));
}

#[test]
fn every_rank_has_the_layout_and_each_outcome_and_most_share_their_leaders_copy() {
    for (hosts, per_host) in [(1, 1), (1, 2), (1, 300), (40, 1), (18, 20)] {
        let mut job = Job::formed(hosts, per_host);
        let last = job.nodes.len() - 1;
        let directory = Directory::new(&Key::new(b"key"), job.nodes[last].layout.as_ref().unwrap());
        assert!((0..=last).all(|rank| directory.contact(rank).1 == job.locate(rank, 0).address));
        let tables: Vec<Table> = job.gather(|rank| Ok(3 * rank)).into_iter().map(Result::unwrap).collect();
        assert!(tables.iter().all(|table| (0..=last).all(|rank| table.get(rank) == Some(3 * rank))));
        let shared = tables.iter().filter(|table| matches!(table, Table::Shared(..))).count();
        assert!(per_host < 20 || (last * 3 / 4..last).contains(&shared), "{shared} of {last}");
    }
}

#[test]
fn ranks_that_fail_a_gather_give_all_one_error_with_the_evidence_of_the_lowest() {
    let mut job = Job::formed(18, 20);
    let fail = |rank: usize| Error::new(ErrorCode::System, "no").evidence(format!("said {rank}"));
    for outcome in job.gather(|rank| if rank % 18 == 5 && rank > 300 { Err(fail(rank)) } else { Ok(()) }) {
        let expected = "farside: error SYSTEM: no on ranks 311,329,347 (node0005.cluster.example)\n  said 311";
        assert_eq!(outcome.err().unwrap().diagnosis(), expected);
    }
}

#[test]
fn a_roll_call_finds_only_the_absent_rank_missing_or_else_names_the_one_that_is_stopped() {
    let mut job = Job::start(18, 20, Some(77));
    job.give(0, Frame::RollCall(Duration::from_secs(2)));
    assert!(job.nodes[0].is_called() && (0..360).all(|rank| job.nodes[0].has_arrived(rank) == (rank != 77)));

    let inner = |job: &Job| (1..360).find(|&rank| !job.nodes[rank].is_leader && !job.nodes[rank].children.is_empty());
    let mut job = Job::start(18, 20, Some(77));
    job.stopped = inner(&job);
    job.give(0, Frame::RollCall(Duration::from_secs(2)));
    (0..20).for_each(|_| job.pass(Duration::from_millis(100), (0..360).collect()));
    assert_eq!(job.nodes[0].failure, job.stopped.map(silent_rank));
}

#[test]
fn all_take_one_of_many_exit_codes_and_none_goes_before_the_last_is_ready() {
    let mut job = Job::formed(20, 15);
    (7..300).for_each(|rank| job.nodes[rank].handle(rank, Frame::Propose(Exit { rank, code: rank as i32 })));
    job.root_frames = 0;
    (7..300).for_each(|rank| job.settle(rank));
    assert!(job.nodes[0].exit.is_some() && job.nodes.iter().all(|node| node.exit == job.nodes[0].exit));
    assert!(job.root_frames <= 2 * job.nodes[0].children.len());
    for rank in 0..300 {
        assert!(job.nodes.iter().all(|node| !node.is_released));
        job.give(rank, Frame::Ready(Vec::from_iter((rank % 100 == 99).then_some(rank))));
    }
    assert!(job.nodes.iter().all(|node| node.is_released));
    job.nodes[0].cut_short.sort();
    assert_eq!(job.nodes[0].cut_short, [99, 199, 299]);
}

#[test]
fn a_failure_reaches_everyone() {
    let (mut job, error) = (Job::formed(20, 15), Error::new(ErrorCode::PeerLost, "gone"));
    job.give(123, Frame::Failed(error.clone()));
    assert!(job.nodes.iter().all(|node| node.failure.as_ref() == Some(&error)));
}
