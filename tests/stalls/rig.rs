//! A job whose ranks the test can hold up, stop and ask about.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::common::{self, Running, eventually};

const FOLDER: &str = "FARSIDE_TEST_FOLDER";

pub type Settings<'a> = &'a [(&'a str, &'a str)];
pub const UDP: Settings<'static> = &[("FARSIDE_CONDUIT", "udp"), ("FARSIDE_SHARED_MEMORY", "off")];

pub struct Rig {
    folder: TempDir,
    /// The ranks, or their launcher.
    pub processes: Vec<Running>,
}

impl Rig {
    pub fn new() -> Rig {
        Rig { folder: tempfile::tempdir().unwrap(), processes: Vec::new() }
    }

    /// Starts ranks with no launcher.
    pub fn by_hand(program: &[OsString], size: usize, settings: Settings<'_>) -> Rig {
        let mut rig = Rig::new();
        (0..size).for_each(|rank| rig.add_rank(program, rank, size, settings));
        rig
    }

    pub fn launched(program: &[OsString], size: usize, settings: Settings<'_>) -> Rig {
        let mut rig = Rig::new();
        rig.add(common::farside(&format!("run -n {size} --")).args(program), settings);
        rig
    }

    pub fn add_rank(&mut self, program: &[OsString], rank: usize, size: usize, settings: Settings<'_>) {
        let name = self.folder.path().display().to_string();
        let mut command = common::command(&program[0]);
        command.args(&program[1..]).env("FARSIDE_RANK", rank.to_string()).env("FARSIDE_SIZE", size.to_string());
        self.add(command.env("FARSIDE_ROOT", format!("@{name}")).env("FARSIDE_JOB_KEY", name), settings);
    }

    pub fn add(&mut self, command: &mut Command, settings: Settings<'_>) {
        let log = |name| File::options().create(true).append(true).open(self.path(name)).unwrap();
        command.env(FOLDER, self.folder.path()).envs(settings.iter().copied());
        let process = common::start(command.stdout(log("stdout")).stderr(log("stderr")));
        self.processes.push(process);
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// The process of a rank, once it has called [`check_in`].
    pub fn pid(&self, rank: usize) -> Pid {
        let read = || Pid::from_raw(self.read(&format!("pid{rank}")).parse().ok()?);
        eventually("the rank checks in", || read().is_some());
        read().unwrap()
    }

    pub fn signal(&self, rank: usize, signal: Signal) {
        let pid = self.pid(rank);
        kill_process(pid, signal).unwrap();
        let is_stopped =
            |thread: fs::DirEntry| fs::read_to_string(thread.path().join("stat")).is_ok_and(|it| it.contains(") T "));
        let threads = || fs::read_dir(format!("/proc/{}/task", pid.as_raw_pid())).unwrap().flatten();
        eventually("the rank stops", || signal != Signal::STOP || threads().all(is_stopped));
    }

    /// Lets ranks go on from [`hold`] and [`spin`].
    pub fn release(&self) {
        fs::write(self.path("released"), "").unwrap();
    }

    /// The first answer of `farside where` that has all the `parts`.
    #[track_caller]
    pub fn ask_until(&self, flags: &str, parts: &[&str]) -> String {
        let command = || common::farside(&format!("where {} {flags}", self.processes[0].id().as_raw_pid()));
        await_text(parts, || {
            let outcome = common::run(&mut command());
            outcome.stdout + &outcome.stderr
        })
    }

    /// Standard error, once it has all the `parts`.
    #[track_caller]
    pub fn await_errors(&self, parts: &[&str]) -> String {
        await_text(parts, || self.read("stderr"))
    }

    /// Waits for the end, and gives each process's status.
    pub fn finish(&mut self) -> Vec<i32> {
        self.processes.drain(..).map(|process| process.finish().status).collect()
    }

    /// Releases the ranks, which must then end well.
    #[track_caller]
    pub fn finish_well(&mut self) {
        self.release();
        let statuses = self.finish();
        assert!(statuses.iter().all(|&status| status == 0), "{statuses:?}\n{}", self.read("stderr"));
    }
}

#[track_caller]
pub fn await_text(parts: &[&str], mut read: impl FnMut() -> String) -> String {
    let deadline = std::time::Instant::now() + Duration::from_secs(60);
    loop {
        let text = read();
        let Some(missing) = parts.iter().find(|part| !text.contains(*part)) else {
            println!("{text}");
            return text;
        };
        assert!(std::time::Instant::now() < deadline, "no {missing:?} in:\n{text}");
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// Checks all cases at once, since each mostly waits.
pub fn side_by_side<T: Sync>(cases: &[T], check: impl Fn(&T) + Sync) {
    std::thread::scope(|scope| cases.iter().for_each(|case| drop(scope.spawn(|| check(case)))));
}

/// For a rank: a file in the rig's folder.
pub fn shared(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os(FOLDER).unwrap()).join(name)
}

/// For a rank: joins the job, and tells the rig its process id.
pub fn join() -> farside::Result<farside::Job> {
    let job = farside::init()?;
    check_in(job.rank());
    Ok(job)
}

pub fn check_in(rank: usize) {
    fs::write(shared(&format!("pid{rank}")), std::process::id().to_string()).unwrap();
}

/// For a rank: sleeps until the rig releases it.
pub fn hold() {
    while !shared("released").exists() {
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// For a rank: keeps a CPU busy until the rig releases it.
#[inline(never)]
pub fn spin() {
    while !shared("released").exists() {
        (0..100_000).for_each(|step| _ = std::hint::black_box(step));
    }
}

/// "FILE:LINE" of the line in `source` that ends with the comment `mark`.
#[track_caller]
pub fn site(source: &str, mark: &str) -> String {
    let line = source.lines().position(|line| line.ends_with(&format!("; // {mark}"))).unwrap();
    format!("{}:{}", std::panic::Location::caller().file(), line + 1)
}
