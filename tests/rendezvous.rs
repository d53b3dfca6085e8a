//! Forming a job without a launcher, by `FARSIDE_ROOT` on the loopback address.

#![cfg(feature = "cli")]

mod common;

use std::ffi::OsString;
use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::process::Stdio;

use common::{Outcome, Running, command, eventually, program, read_until, start};
use rustix::process::Signal;
use socket2::{Domain, Socket, Type};

/// Checks that a put reaches the next rank, and keeps the job open until standard input ends.
fn ring() -> farside::Result<()> {
    let job = farside::init()?;
    let inbox = job.alloc::<usize>(1)?;
    job.store(inbox.on((job.rank() + 1) % job.size()).at(0), job.rank())?;
    job.barrier()?;
    assert_eq!((job.load(inbox.on(job.rank()).at(0))? + 1) % job.size(), job.rank());
    println!("joined as {} of {}", job.rank(), job.size());
    std::io::read_to_string(std::io::stdin()).unwrap();
    job.finalize()
}

/// A job of [`ring`] processes that the test starts one by one.
struct Job {
    program: Vec<OsString>,
    size: usize,
    root: SocketAddr,
    /// Bound but not listening: rank 0 can have the port, and nothing else is given it.
    _reservation: Socket,
}

impl Job {
    fn new(size: usize) -> Job {
        let program = program(ring);
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        socket.set_reuse_address(true).unwrap();
        Job { program, size, root: socket.local_addr().unwrap().as_socket().unwrap(), _reservation: socket }
    }

    fn start(&self, rank: usize, changes: &[(&str, &str)]) -> Running {
        self.start_program(&self.program, rank, changes)
    }

    fn start_program(&self, program: &[OsString], rank: usize, changes: &[(&str, &str)]) -> Running {
        let mut command = command(&program[0]);
        command.args(&program[1..]).stdin(Stdio::piped());
        command.env("FARSIDE_RANK", rank.to_string()).env("FARSIDE_SIZE", self.size.to_string());
        command.env("FARSIDE_ROOT", self.root.to_string()).env("FARSIDE_JOB_KEY", "sesame");
        start(command.envs(changes.iter().copied()))
    }

    /// Connects to rank 0 as a stranger, as soon as it listens.
    fn connect(&self) -> TcpStream {
        let mut stream = None;
        eventually("rank 0 listens", || {
            stream = TcpStream::connect(self.root).ok();
            stream.is_some()
        });
        stream.unwrap()
    }
}

/// Jobs with too many ranks for all to call rank 0.
impl Job {
    const LARGE: usize = 20;

    /// Starts `leader` before any other, which makes it the host's leader.
    fn start_leader(&self, leader: usize, changes: &[(&str, &str)]) -> Running {
        let running = self.start(leader, changes);
        eventually("it leads", || sockets_of(&running).iter().any(|name| name.starts_with("@farside-leader-")));
        running
    }

    /// Starts all ranks but these.
    fn start_others(&self, except: &[usize], changes: &[(&str, &str)]) -> Vec<Running> {
        (0..self.size).filter(|rank| !except.contains(rank)).map(|rank| self.start(rank, changes)).collect()
    }
}

/// The name of each Unix socket that a rank holds, which is empty if it has none.
fn sockets_of(rank: &Running) -> Vec<String> {
    let held = std::fs::read_dir(format!("/proc/{}/fd", rank.child.id())).unwrap().flatten();
    let held: Vec<_> = held.filter_map(|entry| std::fs::read_link(entry.path()).ok()).collect();
    let all = std::fs::read_to_string("/proc/net/unix").unwrap();
    let name = |line: &str| {
        let mut words = line.split_whitespace().skip(6);
        held.contains(&format!("socket:[{}]", words.next()?).into()).then(|| words.next().unwrap_or("").to_owned())
    };
    all.lines().filter_map(name).collect()
}

#[track_caller]
fn assert_printed_once(outcomes: &[Outcome]) {
    let printed: usize = outcomes.iter().map(|outcome| outcome.stderr.matches("farside: error").count()).sum();
    assert_eq!(printed, 1, "{outcomes:#?}");
}

fn finish(ranks: impl IntoIterator<Item = Running>) -> Vec<Outcome> {
    let mut ranks: Vec<Running> = ranks.into_iter().collect();
    ranks.iter_mut().for_each(|rank| drop(rank.child.stdin.take()));
    ranks.into_iter().map(Running::finish).collect()
}

fn await_joined(ranks: &mut [Running]) {
    ranks.iter_mut().for_each(|rank| drop(read_until(rank.child.stdout.as_mut().unwrap(), "joined")));
}

#[track_caller]
fn assert_formed(outcomes: &[Outcome]) {
    for (rank, outcome) in outcomes.iter().enumerate() {
        assert!(outcome.expect(0, "").stdout.contains(&format!("as {rank} of {}", outcomes.len())), "{outcome:?}");
    }
}

/// Every rank's init returned an error with this code and text.
#[track_caller]
fn assert_failed(outcomes: &[Outcome], code: &str, text: &str) {
    for outcome in outcomes {
        let last_line = outcome.stderr.lines().last().unwrap_or_default();
        assert!(last_line.starts_with(&format!("Error: {code}: ")) && last_line.contains(text), "{outcomes:#?}");
    }
}

#[test]
fn ranks_may_start_in_any_order() {
    let job = Job::new(20);
    let ranks: Vec<Running> = (0..20).rev().map(|rank| job.start(rank, &[])).collect();
    assert_formed(&finish(ranks.into_iter().rev()));
}

#[test]
fn a_wrong_job_key_is_refused_and_the_job_still_forms() {
    let job = Job::new(2);
    let root = job.start(0, &[]);
    assert_failed(&finish([job.start(1, &[("FARSIDE_JOB_KEY", "barley")])]), "WRONG_JOB_KEY", "");
    assert_formed(&finish([root, job.start(1, &[])]));
}

#[test]
fn a_rank_claimed_twice_fails_everyone() {
    let job = Job::new(3);
    assert_failed(&finish([0, 1, 1].map(|rank| job.start(rank, &[]))), "RANK_TAKEN", "rank 1");
}

#[test]
fn rank_0_claimed_twice_fails_both() {
    let job = Job::new(2);
    let first = job.start(0, &[]);
    job.connect();
    assert_failed(&finish([first, job.start(0, &[])]), "RANK_TAKEN", "rank 0");
}

#[test]
fn a_rank_that_never_arrives_is_named() {
    let job = Job::new(4);
    let ranks = [job.start(1, &[]), job.start(3, &[]), job.start(0, &[("FARSIDE_JOIN_TIMEOUT", "3")])];
    assert_failed(&finish(ranks), "RANK_MISSING", "rank 2 ");
}

#[test]
fn a_root_that_never_arrives_is_named() {
    let job = Job::new(2);
    let outcomes = finish([job.start(1, &[("FARSIDE_JOIN_TIMEOUT", "0.2")])]);
    assert_failed(&outcomes, "ROOT_UNREACHABLE", &job.root.to_string());
}

#[test]
fn ranks_that_disagree_on_the_size_both_fail() {
    let job = Job::new(2);
    let ranks = [job.start(0, &[]), job.start(1, &[("FARSIDE_SIZE", "3")])];
    assert_failed(&finish(ranks), "BAD_SETTING", "FARSIDE_SIZE");
}

#[test]
fn a_rank_without_its_whole_place_is_never_a_job_of_one() {
    let job = Job::new(2);
    for name in ["FARSIDE_RANK", "FARSIDE_SIZE", "FARSIDE_ROOT", "FARSIDE_JOB_KEY"] {
        assert_failed(&finish([job.start(1, &[(name, "")])]), "BAD_SETTING", name);
    }
    assert_failed(&finish([job.start(2, &[])]), "BAD_SETTING", "FARSIDE_RANK");
}

#[test]
fn a_bad_setting_on_one_rank_fails_every_rank_with_one_diagnosis() {
    let job = Job::new(3);
    let ranks = [job.start(0, &[]), job.start(1, &[]), job.start(2, &[("FARSIDE_SEGMENT_SIZE", "lots")])];
    let outcomes = finish(ranks);
    assert_failed(&outcomes, "BAD_SETTING", "on rank 2");
    assert_printed_once(&outcomes);
}

#[test]
fn strangers_who_are_silent_or_send_rubbish_do_not_stop_the_job() {
    let job = Job::new(3);
    let root = job.start(0, &[]);
    let mut random = fastrand::Rng::with_seed(1);
    let noise: Vec<u8> = std::iter::repeat_with(|| random.u8(..)).take(20_000).collect();
    let _strangers = [&b""[..], b"\x01", b"GET / HTTP/1.1\r\n\r\n", &[0; 100], &[0xff; 100], &noise].map(|rubbish| {
        let mut stream = job.connect();
        // Rank 0 may hang up before all of it is written.
        let _ = stream.write_all(rubbish);
        stream
    });
    assert_formed(&finish([root, job.start(1, &[]), job.start(2, &[])]));
}

#[test]
fn a_killed_rank_is_an_error_on_the_others() {
    let job = Job::new(3);
    let mut ranks = Vec::from([0, 1, 2].map(|rank| job.start(rank, &[])));
    await_joined(&mut ranks);
    drop(ranks.remove(1));
    assert_failed(&finish(ranks), "PEER_LOST", "rank 1");
}

#[test]
fn shared_memory_has_no_name_in_dev_shm() {
    let job = Job::new(2);
    let mut ranks = [0, 1].map(|rank| job.start(rank, &[]));
    await_joined(&mut ranks);
    for rank in &ranks {
        let maps = std::fs::read_to_string(format!("/proc/{}/maps", rank.child.id())).unwrap();
        assert!(maps.contains("/memfd:") && !maps.contains("/dev/shm"), "{maps}");
    }
    assert_formed(&finish(ranks));
}

#[test]
fn a_rank_of_another_version_fails_the_job_at_once_and_its_host_is_named() {
    let job = Job::new(3);
    let (other, mut program) = (common::version::of_another_version(&job.program[2]), job.program.clone());
    program[2] = other.to_path_buf().into();
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let outcomes = finish([job.start(0, &[]), job.start_program(&program, 2, &[])]);
    assert_failed(&outcomes, "VERSION_MISMATCH", &format!("rank 2 ({host}) speaks farside protocol 0"));
}

#[test]
fn more_silent_strangers_than_rank_0_has_descriptors_do_not_stop_the_job() {
    let job = Job::new(2);
    let limited = ["sh", "-c", r#"ulimit -n 100; exec "$@""#, "sh"].map(OsString::from);
    let root = job.start_program(&[&limited[..], &job.program].concat(), 0, &[]);
    let _strangers: Vec<TcpStream> = (0..200).map(|_| job.connect()).collect();
    assert_formed(&finish([root, job.start(1, &[])]));
}

#[test]
fn a_stranger_or_a_second_claim_leaves_a_running_job_alone() {
    let job = Job::new(2);
    let mut ranks = [0, 1].map(|rank| job.start(rank, &[]));
    await_joined(&mut ranks);
    job.connect().write_all(&[0xff; 100]).unwrap();
    assert_failed(&finish([job.start(1, &[])]), "RANK_TAKEN", "rank 1");
    assert_formed(&finish(ranks));
}

#[test]
fn addresses_that_refuse_or_never_answer_do_not_hide_the_one_that_works() {
    let job = Job::new(2);
    let port = job.root.port();
    let _silent = std::net::TcpListener::bind(("127.0.0.3", port)).unwrap();
    let list = format!("127.0.0.2,127.0.0.3,127.0.0.1:{port}");
    assert_formed(&finish([job.start(0, &[]), job.start(1, &[("FARSIDE_ROOT", &list)])]));
}

#[test]
fn the_ranks_of_a_large_job_share_their_leaders_tables_and_all_name_it_when_it_dies() {
    let job = Job::new(Job::LARGE);
    let leader = job.start_leader(7, &[]);
    let mut ranks = job.start_others(&[7], &[]);
    await_joined(&mut ranks);
    let tables = |rank: &Running| {
        let maps = std::fs::read_to_string(format!("/proc/{}/maps", rank.child.id())).unwrap();
        maps.lines().find(|line| line.contains("farside-tables"))?.split_whitespace().nth(4).map(String::from)
    };
    assert!(tables(&leader).is_some() && ranks[1..].iter().all(|rank| tables(rank) == tables(&leader)));
    drop(leader);
    let outcomes = finish(ranks);
    assert_failed(&outcomes, "PEER_LOST", "rank 7 ");
    assert_printed_once(&outcomes);
}

#[test]
fn a_leader_that_dies_before_rank_0_starts_is_replaced() {
    let job = Job::new(Job::LARGE);
    let leader = job.start_leader(19, &[]);
    let others = job.start_others(&[0, 19], &[]);
    eventually("the others wait for it", || others.iter().all(|rank| !sockets_of(rank).is_empty()));
    drop(leader);
    assert_formed(&finish([job.start(0, &[])].into_iter().chain(others).chain([job.start(19, &[])])));
}

#[test]
fn a_rank_that_is_missing_or_claimed_twice_behind_a_leader_is_named_to_all() {
    let job = Job::new(Job::LARGE);
    let mut ranks = job.start_others(&[0, 5], &[]);
    eventually("all have started", || ranks.iter().all(|rank| !sockets_of(rank).is_empty()));
    ranks.push(job.start(0, &[("FARSIDE_JOIN_TIMEOUT", "3")]));
    let outcomes = finish(ranks);
    assert_failed(&outcomes, "RANK_MISSING", ": rank 5 did not arrive");
    assert_printed_once(&outcomes);

    let mut ranks = job.start_others(&[0, 5], &[]);
    ranks.push(job.start(6, &[]));
    eventually("all have started", || ranks.iter().all(|rank| !sockets_of(rank).is_empty()));
    ranks.push(job.start(0, &[]));
    let outcomes = finish(ranks);
    assert_failed(&outcomes, "RANK_TAKEN", "rank 6 ");
}

#[test]
fn a_leader_that_is_stopped_is_named_and_the_ranks_that_wait_for_it_are_not() {
    let (job, patience) = (Job::new(Job::LARGE), [("FARSIDE_JOIN_TIMEOUT", "6")]);
    let leader = job.start_leader(7, &[]);
    leader.signal(Signal::STOP);
    let mut ranks = job.start_others(&[0, 7], &patience);
    eventually("all have started", || ranks.iter().all(|rank| !sockets_of(rank).is_empty()));
    ranks.push(job.start(0, &patience));
    assert_failed(&finish(ranks), "RANK_MISSING", ": rank 7 did not arrive");
}

#[test]
fn a_rank_that_differs_from_its_hosts_leader_is_told_how_by_rank_0() {
    let job = Job::new(Job::LARGE);
    let ranks = [job.start_leader(1, &[]), job.start(0, &[])];
    assert_failed(&finish([job.start(2, &[("FARSIDE_JOB_KEY", "barley")])]), "WRONG_JOB_KEY", "");
    eventually("the leader has joined", || {
        std::fs::read_to_string(format!("/proc/{}/maps", ranks[0].child.id())).unwrap().contains("farside-tables")
    });
    let ranks = ranks.into_iter().chain([job.start(2, &[("FARSIDE_SIZE", "21")])]);
    assert_failed(&finish(ranks), "BAD_SETTING", "FARSIDE_SIZE is 20 on rank 0 but 21 on rank 2");
}

#[test]
fn a_leader_or_a_follower_with_too_few_descriptors_fails_every_rank_at_once_or_none() {
    for (limit, leads) in [5, 6, 8, 11, 16, 26].into_iter().flat_map(|limit| [(limit, true), (limit, false)]) {
        let job = Job::new(Job::LARGE);
        let script = format!(r#"ulimit -n {limit}; exec "$@""#);
        let limited = [&["sh", "-c", &script, "sh"].map(OsString::from)[..], &job.program].concat();
        let mut ranks = Vec::from_iter((!leads).then(|| job.start_leader(2, &[])));
        ranks.push(job.start_program(&limited, 1, &[]));
        ranks.extend(job.start_others(if leads { &[0, 1] } else { &[0, 1, 2] }, &[]));
        eventually("all have started", || ranks[2..].iter().all(|rank| !sockets_of(rank).is_empty()));
        ranks.push(job.start(0, &[]));
        let outcomes = finish(ranks);
        if outcomes.iter().any(|outcome| outcome.status != 0) {
            assert_failed(&outcomes, "SYSTEM", "rank 1 ");
        }
    }
}
