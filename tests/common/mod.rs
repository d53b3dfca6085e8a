//! Starts real processes for the end-to-end tests, and collects what they did.

#![allow(dead_code, reason = "each test binary uses a part")]

pub mod version;

use std::ffi::OsString;
use std::io::Read;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};

pub const FARSIDE: &str = env!("CARGO_BIN_EXE_farside");
/// Runs a command inside a real Slurm cluster.
pub const SLURM: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/system/slurm");
/// Long enough for a loaded machine. It only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(60);
const AS_RANK: &str = "FARSIDE_TEST_AS_RANK";

/// A command with no input, piped output, and none of the `FARSIDE_*` variables of whoever runs the tests.
pub fn command(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("FARSIDE_")) {
        command.env_remove(name);
    }
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// `farside` with these words as its arguments.
pub fn farside(words: &str) -> Command {
    let mut command = command(FARSIDE);
    command.args(words.split_whitespace());
    command
}

/// `farside run` with these options, on a shell script.
pub fn script(options: &str, script: &str) -> Command {
    let mut command = farside(&format!("run {options} sh -c"));
    command.arg(script);
    command
}

/// A command line that runs `body` in a new process, as if it were `main`.
///
/// That process runs the calling test again, as far as this call, which must therefore come first.
pub fn program(body: impl FnOnce() -> farside::Result<()>) -> Vec<OsString> {
    if std::env::var_os(AS_RANK).is_some() {
        std::process::exit(body().map_err(|error| eprintln!("Error: {error:?}")).map_or(1, |()| 0));
    }
    let test = std::thread::current().name().expect("a test's thread has its name").into();
    let start = ["env".into(), format!("{AS_RANK}=1").into(), std::env::current_exe().unwrap().into(), test];
    start.into_iter().chain(["--exact", "--nocapture", "--quiet"].map(Into::into)).collect()
}

/// Builds the example or the test called `name`, in the profile of this test, and gives its program. `kind` is `--example`
/// or `--test`.
pub fn build(kind: &str, name: &str) -> String {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(env!("CARGO_MANIFEST_DIR")).args(["build", "--message-format=json", kind, name]);
    let built = cargo.args((!cfg!(debug_assertions)).then_some("--release")).output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    let messages = serde_json::Deserializer::from_slice(&built.stdout).into_iter::<serde_json::Value>();
    let mut programs = messages.map(Result::unwrap).filter(|message| message["target"]["name"] == name);
    programs.find_map(|message| Some(message["executable"].as_str()?.to_owned())).unwrap()
}

/// Prints this rank's process id, then meets the others in barriers, with a `pause` before each, until that fails.
pub fn endless_barriers(pause: Duration) -> farside::Result<()> {
    let job = farside::init()?;
    job.barrier()?;
    println!("rank {} is process {}", job.rank(), std::process::id());
    loop {
        std::thread::sleep(pause);
        job.barrier()?;
    }
}

/// The process ids that [`endless_barriers`] printed, by rank.
pub fn processes(job: &mut Running, ranks: usize) -> Vec<Pid> {
    let mut found = vec![];
    while found.len() < ranks {
        read_until(job.child.stdout.as_mut().unwrap(), "rank ");
        let line = job.line();
        let (rank, id) = line.split_once(" is process ").unwrap();
        found.push((rank.parse::<usize>().unwrap(), Pid::from_raw(id.parse().unwrap()).unwrap()));
    }
    found.sort_by_key(|&(rank, _)| rank);
    found.into_iter().map(|(_, id)| id).collect()
}

/// A process that has ended.
#[derive(Debug)]
pub struct Outcome {
    /// Its exit status, or minus the signal that killed it.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// Checks the status and the whole of standard error.
    #[track_caller]
    pub fn expect(&self, status: i32, stderr: &str) -> &Outcome {
        assert_eq!((self.status, self.stderr.trim_end()), (status, stderr));
        self
    }

    pub fn sorted_lines(&self) -> Vec<&str> {
        let mut lines: Vec<&str> = self.stdout.lines().collect();
        lines.sort();
        lines
    }
}

/// A process that is killed if its test ends first.
pub struct Running {
    pub child: Child,
}

pub fn start(command: &mut Command) -> Running {
    Running { child: command.spawn().expect("the command starts") }
}

pub fn run(command: &mut Command) -> Outcome {
    start(command).finish()
}

impl Running {
    pub fn id(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(self.id(), signal).unwrap();
    }

    /// The next line of standard output. What follows it stays in the pipe.
    pub fn line(&mut self) -> String {
        read_until(self.child.stdout.as_mut().unwrap(), "\n").trim_end().to_owned()
    }

    /// The process ids on the next `lines` lines.
    pub fn ids(&mut self, lines: usize) -> Vec<Pid> {
        let text = (0..lines).map(|_| self.line()).collect::<Vec<_>>().join(" ");
        text.split_whitespace().map(|id| Pid::from_raw(id.parse().unwrap()).unwrap()).collect()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn finish(mut self) -> Outcome {
        let (stdout, stderr) = (collect(self.child.stdout.take()), collect(self.child.stderr.take()));
        eventually("the process ends", || self.has_ended() && stdout.is_finished() && stderr.is_finished());
        let status = self.child.wait().unwrap();
        let status = status.code().unwrap_or_else(|| -status.signal().unwrap());
        Outcome { status, stdout: stdout.join().unwrap(), stderr: stderr.join().unwrap() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Reads to the end. Each byte becomes the character of that number, so none is lost to a bad encoding.
fn collect(stream: Option<impl Read + Send + 'static>) -> JoinHandle<String> {
    std::thread::spawn(move || {
        let mut bytes = vec![];
        stream.into_iter().for_each(|mut stream| _ = stream.read_to_end(&mut bytes).unwrap());
        if bytes.is_ascii() { String::from_utf8(bytes).unwrap() } else { bytes.into_iter().map(char::from).collect() }
    })
}

/// Reads up to and including `end`, and no further.
#[track_caller]
pub fn read_until(stream: &mut (impl Read + std::os::fd::AsFd), end: &str) -> String {
    let mut text = String::new();
    while !text.ends_with(end) {
        let mut polled = [rustix::event::PollFd::new(stream, rustix::event::PollFlags::IN)];
        let ready = rustix::event::poll(&mut polled, Some(&PATIENCE.try_into().unwrap())).unwrap();
        let mut byte = [0];
        assert!(ready == 1 && stream.read_exact(&mut byte).is_ok(), "no {end:?} came after {text:?}");
        text.push(byte[0].into());
    }
    text
}

#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// The value of a line in a process's `status` file, if the process exists.
pub fn process_status(id: Pid, field: &str) -> Option<String> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", id.as_raw_pid())).ok()?;
    status.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.trim().to_owned()))
}

pub fn is_alive(id: Pid) -> bool {
    process_status(id, "State").is_some_and(|state| !state.starts_with(['Z', 'X']))
}

/// A program whose rank 1 returns an error of its own, which is printed only after a slow destructor.
pub fn fail_slowly() -> farside::Result<()> {
    let job = farside::init()?;
    job.barrier()?;
    if job.rank() == 1 {
        drop(job);
        std::thread::sleep(Duration::from_secs(3));
        eprintln!("Error: no input");
        std::process::exit(9);
    }
    job.barrier()
}
