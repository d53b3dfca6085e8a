//! Runs the programs that probes measure, on chosen CPUs and within a time limit.

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::probe::{Failure, Outcome};

/// The `farside` command that cargo built with this benchmark.
pub const FARSIDE: &str = env!("CARGO_BIN_EXE_farside");

const TIME_LIMIT: Duration = Duration::from_secs(45);

/// Where and how a probe's programs run. The default is any CPU, with this process's environment.
#[derive(Clone, Default)]
pub struct Place {
    /// Empty for any.
    pub cpus: Vec<usize>,
    wrapper: Vec<String>,
    /// Whether this machine can run the wrapper, once that has been tried.
    trial: Arc<OnceLock<Outcome<()>>>,
    environment: Vec<(String, String)>,
}

impl Place {
    /// The first allowed CPU and the next one on another core. Each of two ranks then takes one.
    pub fn pinned() -> Place {
        let allowed = sched_getaffinity(None).expect("a process can read its own affinity");
        let allowed: Vec<usize> = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect();
        let core = |cpu| fs::read(format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")).ok();
        let second = allowed.iter().find(|&&cpu| core(cpu) != core(allowed[0])).or(allowed.get(1));
        Place { cpus: [allowed[0]].into_iter().chain(second.copied()).collect(), ..Place::default() }
    }

    pub fn env(mut self, name: &str, value: &str) -> Place {
        self.environment.push((name.into(), value.into()));
        self
    }

    /// Runs programs through another, such as `ip netns exec NAME`.
    pub fn wrapped(self, wrapper: &[&str]) -> Place {
        Place { wrapper: wrapper.iter().map(|&word| word.into()).collect(), trial: Arc::default(), ..self }
    }

    /// The two CPUs of a measurement that spins on both.
    pub fn pair(&self) -> Outcome<[usize; 2]> {
        self.cpus.as_slice().try_into().map_err(|_| Failure::Absent("it needs two CPUs".into()))
    }

    /// A command that runs `program` here, or `Absent` if that is not installed or the wrapper fails.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Outcome<Command> {
        if let Some(wrapper) = self.wrapper.first() {
            let refused = |(Failure::Absent(why) | Failure::Broken(why))| {
                Failure::Absent(format!("{wrapper} does not work here: {}", why.trim_end()))
            };
            let attempt = || output(&mut self.prepare(Path::new("true"))).map(drop).map_err(refused);
            self.trial.get_or_init(attempt).clone()?;
        }
        Ok(self.prepare(&find(Path::new(&program))?))
    }

    fn prepare(&self, program: &Path) -> Command {
        let mut words = self.wrapper.iter().map(OsStr::new).chain([program.as_os_str()]);
        let mut command = Command::new(words.next().expect("the program is a word"));
        command.args(words).envs(self.environment.iter().cloned());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        if !self.cpus.is_empty() {
            let mut cpus = CpuSet::new();
            self.cpus.iter().for_each(|&cpu| cpus.set(cpu));
            // SAFETY: the closure makes one system call and allocates nothing.
            unsafe { command.pre_exec(move || Ok(sched_setaffinity(None, &cpus)?)) };
        }
        command
    }
}

fn find(program: &Path) -> Outcome<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut candidates = std::env::split_paths(&path).map(|directory| directory.join(program));
    candidates.find(|file| file.is_file()).ok_or(Failure::Absent(format!("{} is not installed", program.display())))
}

/// Runs a command from [`Place::command`] and returns its standard output.
pub fn output(command: &mut Command) -> Outcome<String> {
    let name = command.get_program().to_string_lossy().into_owned();
    match command.spawn() {
        Ok(child) => finish(&name, child),
        Err(cause) if cause.kind() == ErrorKind::NotFound => Err(Failure::Absent(format!("{name} is not installed"))),
        Err(cause) => Err(Failure::Broken(format!("cannot start {name}: {cause}"))),
    }
}

fn finish(name: &str, child: Child) -> Outcome<String> {
    let pid = Pid::from_child(&child);
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || sender.send(child.wait_with_output()));
    let Ok(output) = receiver.recv_timeout(TIME_LIMIT) else {
        // A launcher ends its ranks on the first signal, unless it is the one that is stuck.
        let _ = kill_process(pid, Signal::TERM);
        if receiver.recv_timeout(Duration::from_secs(5)).is_err() {
            let _ = kill_process(pid, Signal::KILL);
        }
        return Err(Failure::Broken(format!("{name} did not end within {TIME_LIMIT:?}")));
    };
    let output = output?;
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    match output.status.success() {
        true => Ok(stdout),
        false => Err(Failure::Broken(format!("{name} ended with {}\n{stdout}{stderr}", output.status))),
    }
}

/// The first word of a program's output.
pub fn number(text: &str) -> Outcome<f64> {
    let figure = text.split_whitespace().next().and_then(|word| word.parse().ok());
    figure.filter(|figure: &f64| figure.is_finite()).ok_or(Failure::Broken(format!("there is no figure in {text:?}")))
}
