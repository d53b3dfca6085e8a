//! Finds the job to ask: by its ranks on this host, or else through a launcher here whose ranks are elsewhere.

use std::collections::HashMap;
use std::fs;
use std::io::{Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::process::{Command, Stdio};
use std::time::Duration;

use farside::tools::watch::RunningJob;
use farside::tools::{error, peer_user};
use farside::{Error, ErrorCode, Result};

use crate::console::ERROR;
use crate::run::WHERE_SOCKET;

/// How long an answer through a launcher may take, without and with stacks.
const PATIENCE: [Duration; 2] = [Duration::from_secs(10), Duration::from_secs(70)];

pub enum Found {
    Here(RunningJob),
    Elsewhere(Launcher),
}

/// A process here that can have `farside where` run beside its ranks.
pub enum Launcher {
    FarsideRun(u32),
    /// Its process, and the Slurm job's id.
    Srun(u32, String),
}

/// The parent of each process.
struct Family(HashMap<u32, u32>);

pub fn find(pid: Option<u32>) -> Result<Found> {
    let family = Family::read();
    if family.0.is_empty() {
        let fix = "mount /proc, or run `farside where` outside the sandbox";
        return Err(complaint("jobs are found through /proc, which lists no process here".into(), Some(fix)));
    }
    let user = rustix::process::geteuid().as_raw();
    // Root may ask any job by its process id, but its own are the only ones that it means without one.
    let candidates: Vec<u32> = match pid {
        None => family.0.keys().copied().filter(|&pid| owner(pid) == Some(user)).collect(),
        Some(pid) if owner(pid).is_none() => return Err(complaint(format!("there is no process {pid}"), None)),
        Some(pid) if user != 0 && owner(pid) != Some(user) => {
            return Err(complaint(format!("process {pid} is another user's, and only a job's owner may ask it"), None));
        }
        Some(pid) => family.0.keys().copied().filter(|&other| family.line(other).any(|it| it == pid)).collect(),
    };
    let mut jobs = RunningJob::among(candidates.iter().copied());
    // A rank may have started a job of its own.
    if let Some(job) = jobs.iter().find(|job| pid.is_some_and(|pid| job.pids().contains(&pid))) {
        let whole = RunningJob::among(family.0.keys().copied().filter(|&other| owner(other) == pid.and_then(owner)));
        return whole.into_iter().find(|other| other.id == job.id).map(Found::Here).ok_or_else(|| none(pid));
    }
    let mut found: Vec<Found> = Vec::new();
    let has_ranks_below = |pid| jobs.iter().any(|job| family.line(job.pids()[0]).any(|it| it == pid));
    for launcher in farside_runs(&candidates).filter(|&pid| !has_ranks_below(pid)).map(Launcher::FarsideRun) {
        let is_here = |id: String| jobs.iter().any(|job| id.trim() == format!("{:016x}", job.id));
        if jobs.is_empty() || !launcher.ask(&["--identify"]).is_ok_and(is_here) {
            found.push(Found::Elsewhere(launcher));
        }
    }
    if jobs.is_empty() && found.is_empty() {
        for srun in candidates.iter().copied().filter(|&pid| is_srun(pid, &family)) {
            let Some(id) = slurm_job(srun) else { continue };
            // Slurm's daemon is the parent of the ranks, also of those that are here.
            let is_task = |&pid: &u32| variable(pid, "SLURM_JOB_ID").as_ref() == Some(&id);
            jobs.extend(RunningJob::among(family.0.keys().copied().filter(is_task)));
            found.extend(jobs.is_empty().then_some(Found::Elsewhere(Launcher::Srun(srun, id))));
        }
        jobs.sort_by_key(|job| job.id);
        jobs.dedup_by_key(|job| job.id);
    }
    found.extend(jobs.into_iter().map(Found::Here));
    match found.len() {
        1 => Ok(found.remove(0)),
        0 => Err(none(pid)),
        count => {
            let choices: Vec<String> = found.iter().map(|job| job.describe(&family)).collect();
            Err(complaint(format!("there are {count} jobs to choose from"), Some(&choices.join("\n       "))))
        }
    }
}

impl Found {
    fn describe(&self, family: &Family) -> String {
        match self {
            Found::Here(job) => {
                let (pid, size) = (job.pids()[0], job.size());
                let launcher = family.line(pid).skip(1).filter(|&pid| name(pid) == "farside").last();
                let launcher = launcher.map(|pid| format!(", under farside run {pid}")).unwrap_or_default();
                format!("farside where {pid}    for {} (-n {size}){launcher}", name(pid))
            }
            Found::Elsewhere(Launcher::FarsideRun(pid)) => format!("farside where {pid}    for that farside run"),
            Found::Elsewhere(Launcher::Srun(pid, id)) => format!("farside where {pid}    for Slurm's job {id}"),
        }
    }
}

impl Launcher {
    /// What `farside where` prints with these flags, on a host that has ranks.
    pub fn ask(&self, flags: &[&str]) -> Result<String> {
        let (Launcher::FarsideRun(pid) | Launcher::Srun(pid, _)) = self;
        let answer = match self {
            Launcher::FarsideRun(pid) => ask_farside_run(*pid, flags),
            Launcher::Srun(_, id) => ask_slurm(id, flags),
        };
        let why = match answer {
            Ok(text) if !text.is_empty() && !text.starts_with(ERROR) => return Ok(text),
            Ok(text) => text.lines().next().unwrap_or("it gave no answer").trim_start_matches(ERROR).to_owned(),
            Err(cause) => cause.to_string(),
        };
        let fix = "run `farside where` on a host that has one of the ranks";
        Err(error(ErrorCode::LauncherLost, format!("cannot ask the job through process {pid}: {why}"), Some(fix)))
    }
}

fn ask_farside_run(pid: u32, flags: &[&str]) -> std::io::Result<String> {
    let mut stream = UnixStream::connect_addr(&SocketAddr::from_abstract_name(format!("{WHERE_SOCKET}{pid}"))?)?;
    // Anybody can take an abstract name.
    if peer_user(&stream).is_none_or(|user| Some(user.as_raw()) != owner(pid)) {
        return Err(std::io::ErrorKind::PermissionDenied.into());
    }
    stream.set_read_timeout(Some(PATIENCE[usize::from(flags.contains(&"--stacks"))]))?;
    writeln!(stream, "{}", flags.join(" "))?;
    let mut text = String::new();
    stream.read_to_string(&mut text).map(|_| text)
}

/// Starts one more step in the job's allocation, beside the ranks of its first node.
fn ask_slurm(id: &str, flags: &[&str]) -> std::io::Result<String> {
    let mut srun = Command::new("srun");
    srun.args(["--jobid", id, "--overlap", "--nodes=1", "--ntasks=1", "--relative=0", "--immediate=20", "--mpi=none"]);
    let output = srun.arg(std::env::current_exe()?).arg("where").args(flags).stdin(Stdio::null()).output()?;
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    if output.status.success() {
        Ok(text(&output.stdout))
    } else {
        Err(std::io::Error::other(text(&output.stderr).trim()))
    }
}

/// Those of `candidates` that listen as `farside run` does.
fn farside_runs(candidates: &[u32]) -> impl Iterator<Item = u32> {
    let sockets = String::from_utf8_lossy(&fs::read("/proc/net/unix").unwrap_or_default()).into_owned();
    let listener = |line: &str| line.rsplit_once(" @")?.1.strip_prefix(WHERE_SOCKET)?.parse().ok();
    let listeners: std::collections::BTreeSet<u32> = sockets.lines().filter_map(listener).collect();
    listeners.into_iter().filter(|pid| candidates.contains(pid))
}

/// srun has a child of the same name, which only watches it.
fn is_srun(pid: u32, family: &Family) -> bool {
    name(pid) == "srun" && family.0.get(&pid).is_none_or(|&parent| name(parent) != "srun")
}

/// The allocation that srun was started in, or else the one that it made.
fn slurm_job(srun: u32) -> Option<String> {
    variable(srun, "SLURM_JOB_ID").or_else(|| {
        // SAFETY: `getsid` has no requirements. rustix would panic on a session that is led from another PID namespace.
        let session = unsafe { libc::getsid(srun as i32) };
        let fields = ["--noheader", "--me", "--states=RUNNING", "--Format=JobID:32,AllocSID:32"];
        let listing = Command::new("squeue").args(fields).stderr(Stdio::null()).output().ok()?.stdout;
        let listing = String::from_utf8_lossy(&listing);
        let is_ours = |line: &&str| line.split_whitespace().nth(1) == Some(&session.to_string());
        match listing.lines().filter(is_ours).collect::<Vec<_>>()[..] {
            [only] => only.split_whitespace().next().map(String::from),
            _ => None,
        }
    })
}

impl Family {
    fn read() -> Family {
        let entry = |entry: fs::DirEntry| {
            let pid = entry.file_name().to_str()?.parse().ok()?;
            // The name before these fields may hold any byte.
            let stat = String::from_utf8_lossy(&fs::read(entry.path().join("stat")).ok()?).into_owned();
            Some((pid, stat.rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok()?))
        };
        Family(fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(entry).collect())
    }

    /// `pid` and its ancestors. Ids that were reused while they were read could make a cycle.
    fn line(&self, pid: u32) -> impl Iterator<Item = u32> {
        std::iter::successors(Some(pid), |pid| self.0.get(pid).copied()).take(self.0.len())
    }
}

fn owner(pid: u32) -> Option<u32> {
    fs::metadata(format!("/proc/{pid}")).ok().map(|about| about.uid())
}

fn name(pid: u32) -> String {
    fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default().trim_end().to_owned()
}

fn variable(pid: u32, name: &str) -> Option<String> {
    let environment = fs::read(format!("/proc/{pid}/environ")).ok()?;
    let value = |pair: &[u8]| Some(std::str::from_utf8(pair).ok()?.strip_prefix(name)?.strip_prefix('=')?.to_owned());
    environment.split(|&byte| byte == 0).find_map(value)
}

fn none(pid: Option<u32>) -> Error {
    let summary = pid.map_or("you have no job on this host".into(), |pid| format!("process {pid} has no job"));
    complaint(summary, Some("run `farside where` on a host that has one of the ranks, after they have called init"))
}

fn complaint(summary: String, fix: Option<&str>) -> Error {
    error(ErrorCode::NoSuchJob, summary, fix)
}
