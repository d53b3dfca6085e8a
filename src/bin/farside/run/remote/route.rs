//! The way to a host, and the command that starts a relay there.
//!
//! That command is the same for every job. All that is particular to one, its key above all, follows as data.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::process::Command;

use farside::Result;
use farside::tools::launch::{HostList, LaunchSettings};
use rustix::process::{self, Resource, Rlimit, Signal};

use crate::run::{Host, Placement, signals};

/// One task with all that the job has on the node, beside any other step, and with its bytes passed on untouched.
const SRUN_OPTIONS: [&str; 12] = [
    "--nodes=1",
    "--ntasks=1",
    "--ntasks-per-node=1",
    "--overlap",
    "--whole",
    "--cpu-bind=none",
    "--mpi=none",
    "--unbuffered",
    "--quiet",
    "--input=all",
    "--export=ALL",
    "--job-name=farside",
];
/// Variables by which `srun` would take options that are meant for the job's own tasks.
const SRUN_VARIABLES: [&str; 11] = [
    "SLURM_CPUS_PER_TASK",
    "SRUN_CPUS_PER_TASK",
    "SLURM_TRES_PER_TASK",
    "SLURM_GPUS_PER_TASK",
    "SLURM_EXACT",
    "SLURM_EXCLUSIVE",
    "SLURM_DISTRIBUTION",
    "SLURM_HOSTFILE",
    "SLURM_LABELIO",
    "SLURM_STDOUTMODE",
    "SLURM_STDERRMODE",
];

#[derive(Clone)]
pub enum Route {
    Here,
    /// Each with the user's shell command.
    Ssh(String),
    /// And with the node's group, in a heterogeneous job.
    Srun(String, Option<usize>),
}

impl Route {
    /// The way to each host.
    pub fn choose(placement: &Placement, settings: &LaunchSettings) -> Result<Vec<Route>> {
        // A task of a step that starts a job on its own node keeps the CPUs that Slurm gave it.
        let in_step = std::env::var_os("SLURM_STEP_NODELIST").is_some();
        let stays = in_step && matches!(&placement.hosts[..], [host] if host.is_here);
        let srun = settings.srun.as_ref().filter(|_| placement.ssh.is_none() && !stays);
        let nodes = if srun.is_some() { HostList::slurm_nodes()? } else { HashMap::new() };
        let route = |host: &Host| match srun.zip(nodes.get(&host.name)) {
            Some((srun, &group)) if host.user.is_none() => Route::Srun(srun.clone(), group),
            _ if host.is_here => Route::Here,
            _ => Route::Ssh(placement.ssh.as_ref().unwrap_or(&settings.ssh).clone()),
        };
        Ok(placement.hosts.iter().map(route).collect())
    }

    /// The command as the user would call it.
    pub fn name(&self) -> &str {
        match self {
            Route::Here => "the relay",
            Route::Ssh(command) | Route::Srun(command, _) => command.split_whitespace().next().unwrap_or_default(),
        }
    }

    /// `farside` is the command's path on that host.
    pub fn command(&self, host: &Host, farside: &OsStr, open_files: Rlimit) -> Command {
        let mut command;
        match self {
            Route::Here => {
                command = crate::own_program::command();
                command.args(["run", "--relay"]);
            }
            Route::Ssh(ssh) => {
                let login = host.user.as_ref().map_or(host.name.clone(), |user| format!("{user}@{}", host.name));
                command = with_arguments(ssh);
                command.arg(login).arg(relay_line(farside));
            }
            Route::Srun(srun, group) => {
                command = with_arguments(srun);
                command.args(SRUN_OPTIONS).arg(format!("--nodelist={}", host.name));
                command.args(group.map(|group| format!("--het-group={group}")));
                command.args(["/bin/sh", "-c"]).arg(relay_line(farside));
                for name in SRUN_VARIABLES {
                    command.env_remove(name);
                    if let Some(group) = group {
                        command
                            .env_remove(format!("{name}_HET_GROUP_{group}"))
                            .env_remove(format!("{name}_PACK_GROUP_{group}"));
                    }
                }
            }
        }
        // The end of its input stops a relay, but not an ssh that is still calling.
        let death_signal = matches!(self, Route::Ssh(_)).then_some(Signal::TERM);
        let prepare = move || -> io::Result<()> {
            // Without a terminal, it neither takes Ctrl-C for itself nor waits unseen for a password.
            process::setsid()?;
            process::set_parent_process_death_signal(death_signal)?;
            process::setrlimit(Resource::Nofile, open_files)?;
            signals::set_mask(&signals::set(&[]));
            Ok(())
        };
        // SAFETY: the closure only makes system calls.
        unsafe { command.pre_exec(prepare) };
        command
    }
}

/// A shell reads the user's command, but not the arguments that are added to it.
fn with_arguments(line: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.arg("-c").arg(format!("exec {line} \"$@\"")).arg("sh");
    command
}

/// A line that means the same to sh, csh and fish.
fn relay_line(farside: &OsStr) -> OsString {
    let quoted = farside.as_bytes().split(|&byte| byte == b'\'').collect::<Vec<_>>().join(&b"'\\''"[..]);
    OsString::from_vec([b"exec '", &quoted[..], b"' run --relay"].concat())
}
