//! One host's part of a job, as its keeper is told it: above all, the environment and directory that ranks get.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use farside::{ErrorCode, Result, tools};
use serde::{Deserialize, Serialize};

use super::output::Screens;
use super::{Binding, Host, Plan, random_text, system};

/// What an outer launcher told this process about its own place in another job. A final `*` stands for any ending.
const STALE: [&str; 17] = [
    "FARSIDE_RANK",
    "PMI_*",
    "PMIX_*",
    "OMPI_COMM_WORLD_*",
    "HYDI_CONTROL_FD",
    "MPI_LOCALRANKID",
    "MPI_LOCALNRANKS",
    "SLURM_PROCID",
    "SLURM_LOCALID",
    "SLURM_GTIDS",
    "SLURM_TASK_PID",
    "SLURM_STEPID",
    "SLURM_STEP_*",
    "SLURM_PMI*",
    "SLURM_CPU_BIND*",
    "SLURM_SRUN_COMM_*",
    "SLURM_LAUNCH_NODE_IPADDR",
];
/// Among those, the user's own settings.
const NOT_STALE: [&str; 1] = ["PMIX_MCA_*"];

/// What describes a host or a login to it, so that the launcher's value would be wrong elsewhere.
const OF_HOST: [&str; 12] = [
    "HOST",
    "HOSTNAME",
    "DISPLAY",
    "XAUTHORITY",
    "SSH_AUTH_SOCK",
    "SSH_CLIENT",
    "SSH_CONNECTION",
    "SSH_TTY",
    "KRB5CCNAME",
    "XDG_RUNTIME_DIR",
    "XDG_SESSION_ID",
    "DBUS_SESSION_BUS_ADDRESS",
];
const OF_USER: [&str; 4] = ["HOME", "USER", "LOGNAME", "SHELL"];
/// What Slurm sets for each node.
const OF_SLURM_NODE: [&str; 10] = [
    "SLURMD_NODENAME",
    "SLURM_NODEID",
    "SLURM_CPUS_ON_NODE",
    "SLURM_GPUS_ON_NODE",
    "SLURM_TOPOLOGY_ADDR",
    "TMPDIR",
    "CUDA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "ZE_AFFINITY_MASK",
];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Assignment {
    pub ranks: Range<usize>,
    /// `None` is the keeper's own program.
    pub program: Option<OsString>,
    pub arguments: Vec<OsString>,
    /// The launcher's variables.
    inherited: Vec<(OsString, OsString)>,
    /// The names among them whose values are the keeper's instead.
    hosts_own: Vec<String>,
    /// Variables that override both.
    added: Vec<(OsString, OsString)>,
    /// Names for the ranks' directory, best first. With none, they stay in the keeper's. (Serde refuses a
    /// `PathBuf` that is not UTF-8.)
    directories: Vec<OsString>,
    pub binding: Binding,
    pub label: bool,
    pub screens: Screens,
    /// This host has rank 0 and others must reach it, so its keeper finds an address.
    pub reserves_root: bool,
}

impl Assignment {
    /// All of a job, for a keeper that this process starts.
    pub fn whole(plan: &Plan) -> Result<Assignment> {
        let ranks = plan.placement.ranks();
        let is_stale = |name: &OsStr| is_among(name, &STALE) && !is_among(name, &NOT_STALE);
        let directory = plan.directory.as_ref().map(std::path::absolute).transpose();
        let directory = directory.map_err(|cause| system("find the ranks' directory", cause))?;
        let mut added = plan.environment.clone();
        added.extend(directory.clone().map(|directory| ("PWD".into(), directory.into())));
        added.push(("FARSIDE_SIZE".into(), ranks.to_string().into()));
        added.push(("FARSIDE_JOB_KEY".into(), random_text()?.into()));
        Ok(Assignment {
            ranks: 0..ranks,
            program: plan.program.clone(),
            arguments: plan.arguments.clone(),
            inherited: std::env::vars_os().filter(|(name, _)| !is_stale(name)).collect(),
            hosts_own: vec![],
            added,
            directories: directory.into_iter().map(OsString::from).collect(),
            binding: plan.binding,
            label: plan.label,
            screens: Screens::of_this_process(ranks),
            reserves_root: false,
        })
    }

    /// One host's part of the whole.
    pub fn part(&self, host: &Host, through_slurm: bool) -> Result<Assignment> {
        let mut part = self.clone();
        part.ranks = host.ranks.clone();
        part.reserves_root = host.ranks.start == 0 && host.ranks != self.ranks;
        let own = OF_HOST.iter().chain(OF_USER.iter().filter(|_| host.user.is_some()));
        part.hosts_own = own.chain(OF_SLURM_NODE.iter().filter(|_| through_slurm)).map(|&name| name.into()).collect();
        if part.directories.is_empty() {
            part.directories = working_directories()?;
            // The command's own ranks can work anywhere.
            part.directories.extend(self.program.is_none().then(|| "/".into()));
        }
        Ok(part)
    }

    /// Moves this process to the ranks' directory.
    pub fn enter_directory(&self) -> Result<()> {
        let Some((first, others)) = self.directories.split_first() else { return Ok(()) };
        match std::env::set_current_dir(first) {
            Err(cause) if !others.iter().any(|other| std::env::set_current_dir(other).is_ok()) => {
                let summary = format!("cannot enter the working directory {first:?}: {cause}");
                let fix = "start from a directory that every host has, or name one with --directory";
                Err(tools::error(ErrorCode::CannotStart, summary, Some(fix)))
            }
            _ => Ok(()),
        }
    }

    /// What the ranks of this process's host have in common.
    pub fn environment(&self) -> BTreeMap<OsString, OsString> {
        let inherited = self.inherited.iter().filter(|(name, _)| !is_among(name, &self.hosts_own)).cloned();
        let own = std::env::vars_os().filter(|(name, _)| is_among(name, &self.hosts_own));
        inherited.chain(own).chain(self.added.iter().cloned()).collect()
    }
}

/// An automounter gives a directory the same name on every host only by way of the links that `PWD` keeps.
fn working_directories() -> Result<Vec<OsString>> {
    let physical = std::env::current_dir().map_err(|cause| system("find the working directory", cause))?;
    let identity = |path: &Path| path.metadata().ok().map(|status| (status.dev(), status.ino()));
    let logical = std::env::var_os("PWD").map(PathBuf::from);
    let logical = logical.filter(|path| path.is_absolute() && identity(path) == identity(&physical));
    Ok(logical.into_iter().chain([physical]).map(OsString::from).collect())
}

fn is_among(name: &OsStr, patterns: &[impl AsRef<str>]) -> bool {
    patterns.iter().map(AsRef::as_ref).any(|pattern| match pattern.strip_suffix('*') {
        Some(start) => name.as_encoded_bytes().starts_with(start.as_bytes()),
        None => name == pattern,
    })
}
