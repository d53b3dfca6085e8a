//! Runs jobs on the stand-in verbs library.

use std::io::{Read, Seek};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use farside::ErrorCode;
use rustix::thread::{CapabilitySet, capabilities};

use crate::stand_in::{on_stand_in, unique};

/// A job on the stand-in, with shared memory off. Each rank has addresses of its own, as if on its own host.
pub struct Job {
    program: &'static str,
    /// Each rank's stand-in options and variables.
    ranks: Vec<(String, Vec<(String, String)>)>,
    /// The rank that is killed, and so says nothing.
    lost: Option<usize>,
}

impl Job {
    pub fn new(program: &'static str, ranks: usize) -> Job {
        Job { program, ranks: vec![Default::default(); ranks], lost: None }
    }

    pub fn device(self, options: &str) -> Job {
        (0..self.ranks.len()).fold(self, |job, rank| job.device_of(rank, options))
    }

    pub fn device_of(mut self, rank: usize, options: &str) -> Job {
        self.ranks[rank].0.insert_str(0, &format!("{options} "));
        self
    }

    pub fn set(self, name: &str, value: &str) -> Job {
        (0..self.ranks.len()).fold(self, |job, rank| job.set_on(rank, name, value))
    }

    pub fn set_on(mut self, rank: usize, name: &str, value: &str) -> Job {
        self.ranks[rank].1.push((name.into(), value.into()));
        self
    }

    pub fn losing(self, rank: usize) -> Job {
        Job { lost: Some(rank), ..self }
    }

    /// Gives blocks of ranks the same devices, as if each block had a host.
    pub fn hosts(self, count: usize) -> Job {
        let block = self.ranks.len() / count;
        (0..self.ranks.len()).fold(self, |job, rank| job.device_of(rank, &format!("host={}", rank / block)))
    }

    /// Makes lost packets fail at once.
    pub fn impatient(self) -> Job {
        self.set("FARSIDE_IBV_TIMEOUT", "11")
    }

    /// Makes a connection that cannot be repaired fail the job soon.
    pub fn unforgiving(self) -> Job {
        self.impatient().set("FARSIDE_LINK_TIMEOUT", "2")
    }

    /// Fails the test on a hang, a crash, a leak, or a breach of the rules of verbs.
    pub fn run(self) -> Ended {
        let (name, size) = (unique(), self.ranks.len());
        // Under a limit on locked memory, `auto` is one rail. The stand-in locks nothing, so any user can test several.
        let is_limited = !capabilities(None).unwrap().effective.contains(CapabilitySet::IPC_LOCK);
        let start = |(rank, (options, variables)): (usize, &(String, Vec<_>))| {
            let (mut command, log) = (Command::new(std::env::current_exe().unwrap()), tempfile::tempfile().unwrap());
            on_stand_in(&mut command, &format!("{options} host={rank} report=1 fabric={name}"))
                .args(["--exact", "rank", "--nocapture"])
                .envs([
                    ("FARSIDE_TEST_IBV", self.program),
                    ("FARSIDE_CONDUIT", "ibv"),
                    ("FARSIDE_SHARED_MEMORY", "off"),
                ])
                .envs([("FARSIDE_RANK", rank.to_string()), ("FARSIDE_SIZE", size.to_string())])
                .envs([("FARSIDE_ROOT", format!("@{name}")), ("FARSIDE_JOB_KEY", name.clone())])
                .env("FARSIDE_SEGMENT_SIZE", format!("{}K", 1024 + 640 * size.min(24)))
                .envs(is_limited.then_some(("FARSIDE_IBV_RAILS", "8")))
                .envs(variables.iter().cloned());
            (command.stdout(Stdio::null()).stderr(log.try_clone().unwrap()).spawn().unwrap(), log)
        };
        let mut ranks: Vec<_> = self.ranks.iter().enumerate().map(start).collect();
        let deadline = Instant::now() + Duration::from_secs(120);
        while Instant::now() < deadline && ranks.iter_mut().any(|(child, _)| child.try_wait().unwrap().is_none()) {
            std::thread::sleep(Duration::from_millis(2));
        }
        let end = |(mut child, mut log): (std::process::Child, std::fs::File)| {
            let mut text = String::new();
            child.kill().and_then(|()| child.wait()).and_then(|_| log.rewind()).unwrap();
            log.read_to_string(&mut text).unwrap();
            text
        };
        let ended = Ended { logs: ranks.into_iter().map(end).collect() };
        let orderly =
            |log: &String| log.contains("outcome: ") && !log.contains("stand-in: leak") && !log.contains("violation");
        let mut survivors = ended.logs.iter().enumerate().filter(|&(rank, _)| Some(rank) != self.lost);
        assert!(survivors.all(|(_, log)| orderly(log)), "{:?}\n{}", self.ranks, ended.text());
        ended
    }

    pub fn passes(self) -> Ended {
        let ended = self.run();
        assert!(ended.outcomes().all(|outcome| outcome == "ok"), "{}", ended.text());
        ended
    }

    /// Every rank gets the error, and the job prints one diagnosis of it, with all the `phrases` and a fix.
    pub fn fails(self, code: ErrorCode, phrases: &[&str]) -> Ended {
        let ended = self.run();
        let (printed, heading) = (ended.printed(), format!("farside: error {code}: "));
        assert!(ended.outcomes().all(|outcome| outcome.starts_with(code.name())), "{}", ended.text());
        assert_eq!(printed.matches(&heading).count(), 1, "{printed}");
        phrases
            .iter()
            .chain(&["fix: "])
            .for_each(|phrase| assert!(printed.contains(phrase), "no {phrase:?} in\n{printed}"));
        ended
    }
}

/// What each rank wrote to standard error.
pub struct Ended {
    logs: Vec<String>,
}

impl Ended {
    pub fn outcomes(&self) -> impl Iterator<Item = &str> {
        self.logs.iter().filter_map(|log| log.lines().find_map(|line| line.strip_prefix("outcome: ")))
    }

    /// What the library printed.
    pub fn printed(&self) -> String {
        let lines = self.logs.iter().flat_map(|log| log.lines());
        lines
            .filter(|line| !line.starts_with("outcome: ") && !line.starts_with("stand-in: "))
            .collect::<Vec<_>>()
            .join("\n")
    }

    /// How often a rank made each verbs call and each kind of request, and the attributes of its last path.
    pub fn counts(&self, rank: usize) -> impl Iterator<Item = (&str, u64)> {
        let lines = self.logs[rank].lines().filter_map(|line| line.strip_prefix("stand-in: count ")?.split_once(' '));
        lines.map(|(name, count)| (name, count.parse().unwrap()))
    }

    pub fn count(&self, rank: usize, name: &str) -> u64 {
        self.counts(rank).find(|(found, _)| *found == name).map_or(0, |(_, count)| count)
    }

    fn text(&self) -> String {
        let lines = self
            .logs
            .iter()
            .enumerate()
            .flat_map(|(rank, log)| log.lines().map(move |line| format!("[{rank}] {line}\n")));
        lines.filter(|line| !line.contains("stand-in: count")).collect()
    }
}
