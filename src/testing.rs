//! Runs the body of a `#[test]` on several real processes.
//!
//! ```no_run
//! #[test]
//! fn ranks_meet() {
//!     farside::testing::run(4, |job| {
//!         assert_eq!(job.size(), 4);
//!         job.barrier()
//!     });
//! }
//! ```
//!
//! Each rank is the test binary again, running only this test from its start, so what comes before the call must be
//! harmless to repeat. A test may make several calls, from its own thread. If a rank panics, returns an error, dies or
//! takes too long, the test fails with that rank's message. After a time-out it also says what every rank was doing, as
//! `farside where` would.
//!
//! To spread each job over hosts, run the binary on all of them at once with `--test-threads=1` and
//! `FARSIDE_TEST_HOSTS=INDEX/COUNT@HOST:PORT`. Each starts its block of the ranks. Rank 0 listens on `HOST`, at ports
//! that count up from `PORT`. The job key is then no secret, so keep to a network of your own.
#![allow(clippy::test_attr_in_doctest, reason = "the example shows how to write a test")]

use std::cell::Cell;
use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Seek};
use std::ops::Range;
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use crate::base::clock::Moment;
use crate::base::{memory, threads};
use crate::bootstrap::DROPPED_PATIENCE;
use crate::bootstrap::random_name;
use crate::inspect::server::jobs::RunningJob;
use crate::starter::rank_command;
use crate::{Builder, ErrorCode, Job, Result};

/// Which of its test's calls a rank was started for.
const CALL: &str = "FARSIDE_TEST_CALL";
/// The last line of a rank that passed. Without it, a status of 0 means that the rank never ran the body.
const PASSED: &str = "farside-test: rank passed";
/// The status of a rank that only lost a peer, and so is not the cause.
const BYSTANDER: i32 = 102;

/// Runs `body` on `ranks` processes, between init and finalize.
#[track_caller]
pub fn run(ranks: usize, body: impl FnOnce(&Job) -> Result<()>) {
    Test::new(ranks).run(body);
}

/// A job to test in, with settings of its own.
#[derive(Clone, Debug)]
#[must_use]
pub struct Test {
    ranks: usize,
    environment: Vec<(String, String)>,
    timeout: Duration,
}

impl Test {
    /// A job of `ranks` processes, which has five minutes.
    pub fn new(ranks: usize) -> Test {
        Test { ranks, environment: Vec::new(), timeout: Duration::from_secs(300) }
    }

    /// Sets an environment variable, such as a `FARSIDE_*` setting, on every rank.
    pub fn set(mut self, name: impl Into<String>, value: impl ToString) -> Test {
        self.environment.push((name.into(), value.to_string()));
        self
    }

    /// Turns the race checker on, so that the test fails if it finds anything.
    pub fn check_races(self) -> Test {
        self.set("FARSIDE_CHECK", "on")
    }

    /// How long the job may take.
    pub fn timeout(self, timeout: Duration) -> Test {
        Test { timeout, ..self }
    }

    /// Runs `body` on every rank, between init and finalize.
    #[track_caller]
    pub fn run(self, body: impl FnOnce(&Job) -> Result<()>) {
        self.run_unjoined(|_| {
            let job = Builder::new().init()?;
            body(&job)?;
            job.finalize()
        });
    }

    /// Runs `body` on every rank with its number, and leaves init and finalize to it.
    #[track_caller]
    pub fn run_unjoined(self, body: impl FnOnce(usize) -> Result<()>) {
        thread_local!(static CALLS: Cell<usize> = const { Cell::new(0) });
        let call = CALLS.replace(CALLS.get() + 1);
        let number = |name: &str| std::env::var(name).ok()?.parse::<usize>().ok();
        match number(CALL).zip(number("FARSIDE_RANK")) {
            Some((wanted, rank)) if wanted == call => be_rank(|| body(rank)),
            Some(_) => {}
            None => {
                if let Err(failure) = self.start(call).and_then(|ranks| self.watch(ranks)) {
                    panic!("{failure}");
                }
            }
        }
    }

    fn start(&self, call: usize) -> Result<Vec<Rank>, String> {
        let thread = std::thread::current();
        let name = thread.name().filter(|&name| name != "main").ok_or("call this from the thread of a #[test]")?;
        let (ranks, root, key) = self.placement()?;
        let start = |rank: usize| {
            let output = File::from(memory::create("farside-test-output", 0).map_err(std::io::Error::other)?);
            rustix::fs::fcntl_setfl(&output, rustix::fs::OFlags::APPEND)?;
            let mut command = rank_command((rank, self.ranks), &root, &key)?;
            command.args([name, "--exact", "--include-ignored", "--nocapture", "--quiet"]);
            command.envs(self.environment.iter().cloned()).env(CALL, call.to_string()).env_remove("FARSIDE_LAUNCHER");
            command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output.try_clone()?);
            Ok(Rank { rank, process: command.spawn()?, output })
        };
        ranks.map(start).collect::<std::io::Result<_>>().map_err(|cause| format!("cannot start a rank: {cause}"))
    }

    /// The ranks to start here, the root address and the job key.
    fn placement(&self) -> Result<(Range<usize>, String, String), String> {
        static JOBS: AtomicU16 = AtomicU16::new(0);
        if self.ranks == 0 {
            return Err("a job needs at least one rank".into());
        }
        let Ok(hosts) = std::env::var("FARSIDE_TEST_HOSTS") else {
            let name = || random_name().map_err(|error| error.to_string());
            return Ok((0..self.ranks, format!("@{}", name()?), name()?));
        };
        let parse = || {
            let ((index, count), (host, port)) =
                hosts.split_once('@').and_then(|(a, b)| a.split_once('/').zip(b.rsplit_once(':')))?;
            let (index, count) = (index.parse::<usize>().ok()?, count.parse::<usize>().ok()?);
            let port = port.parse::<u16>().ok()?.checked_add(JOBS.fetch_add(1, Ordering::Relaxed))?;
            let edge = |index: usize| (index * self.ranks).div_ceil(count);
            (index < count).then(|| (edge(index)..edge(index + 1), format!("{host}:{port}"), format!("test-{port}")))
        };
        parse().ok_or_else(|| format!("FARSIDE_TEST_HOSTS accepts INDEX/COUNT@HOST:PORT, not {hosts:?}"))
    }

    fn watch(&self, mut running: Vec<Rank>) -> Result<(), String> {
        let (mut deadline, mut failures) = (Moment::now() + self.timeout, Vec::new());
        while !running.is_empty() && !deadline.has_passed() {
            std::thread::sleep(Duration::from_millis(2));
            running.retain_mut(|rank| {
                let Ok(Some(status)) = rank.process.try_wait() else { return true };
                let output = rank.output();
                if status.success() && output.contains(PASSED) {
                    print!("{}", output.replace(&format!("{PASSED}\n"), ""));
                } else {
                    let is_bystander = status.code() == Some(BYSTANDER);
                    // The real cause gets time to show itself. A rank prints its error only after its destructors.
                    let patience = if is_bystander { DROPPED_PATIENCE } else { Duration::from_secs(2) };
                    deadline = deadline.min(Moment::now() + patience);
                    failures.push(Failure { rank: rank.rank, is_bystander, how: format!("failed ({status})"), output });
                }
                false
            });
        }
        let mut report = Vec::new();
        if failures.iter().any(|failure| !failure.is_bystander) {
            failures.retain(|failure| !failure.is_bystander);
        } else if !running.is_empty() {
            let jobs = RunningJob::among(running.iter().map(|rank| rank.process.id()));
            report.extend(jobs.iter().filter_map(|job| job.survey(false).ok()).flat_map(|survey| survey.lines));
            failures.extend(running.iter_mut().map(|rank| Failure {
                rank: rank.rank,
                is_bystander: false,
                how: "did not finish in time".into(),
                output: rank.output(),
            }));
        }
        report.splice(..0, describe(failures));
        if report.is_empty() { Ok(()) } else { Err(report.join("\n")) }
    }
}

struct Failure {
    rank: usize,
    is_bystander: bool,
    /// It can follow "rank 5".
    how: String,
    output: String,
}

/// Output that several ranks have, such as a collective's error, is shown once.
fn describe(mut failures: Vec<Failure>) -> Vec<String> {
    failures.sort_by_key(|failure| failure.rank);
    let mut firsts: HashMap<String, usize> = HashMap::new();
    let line = |Failure { rank, how, output, .. }| match *firsts.entry(output.clone()).or_insert(rank) {
        _ if output.is_empty() => format!("rank {rank} {how}"),
        first if first == rank => format!("rank {rank} {how}:\n{output}"),
        first => format!("rank {rank} {how}, with the same output as rank {first}"),
    };
    failures.into_iter().map(line).collect()
}

struct Rank {
    rank: usize,
    process: Child,
    output: File,
}

impl Rank {
    fn output(&mut self) -> String {
        let mut bytes = Vec::new();
        let _ = self.output.rewind().and_then(|()| self.output.read_to_end(&mut bytes));
        String::from_utf8_lossy(&bytes).replacen("\nrunning 1 test\n", "", 1)
    }
}

impl Drop for Rank {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn be_rank(body: impl FnOnce() -> Result<()>) -> ! {
    threads::ignore_other_threads();
    let status = match std::panic::catch_unwind(std::panic::AssertUnwindSafe(body)) {
        Ok(Ok(())) => {
            println!("{PASSED}");
            0
        }
        Ok(Err(error)) => {
            eprintln!("{}", error.diagnosis());
            if error.code() == ErrorCode::PeerLost { BYSTANDER } else { 1 }
        }
        Err(_) => 101,
    };
    std::process::exit(status)
}
