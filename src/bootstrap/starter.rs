//! Which launcher started this process.
//!
//! Launchers nest, as with `mpirun` under `srun`, and a process inherits the variables of them all. The innermost is the
//! one whose variables the fewest of its ancestors have.

use std::fs;

use crate::base::error::{Error, ErrorCode};
use crate::base::process::{Status, listed_parent_id};
use crate::base::slurm::is_slurm_shell;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Starter {
    FarsideRun,
    /// PMI-1, over an inherited socket.
    PmiSocket,
    /// PMI-1, at Hydra's port.
    PmiPort,
    Pmix,
    Numbering(&'static Numbering),
}

/// A launcher that numbers its tasks, and gives them no service that we speak.
#[derive(Debug, PartialEq)]
pub(super) struct Numbering {
    name: &'static str,
    rank: &'static str,
    size: &'static str,
    remedy: &'static str,
}

const SRUN: Numbering = Numbering {
    name: "srun",
    rank: "SLURM_PROCID",
    size: "SLURM_STEP_NUM_TASKS",
    remedy: "add --mpi=pmi2 or --mpi=pmix",
};

/// How to recognise a launcher.
struct Sign {
    starter: Starter,
    /// The variables that it sets. The first shows that it was there.
    variables: &'static [&'static str],
    /// The names of its processes that start tasks.
    daemons: &'static [&'static str],
}

macro_rules! numbering {
    ($name:literal, $rank:literal, $size:literal, $remedy:literal) => {
        Sign {
            starter: Starter::Numbering(&Numbering { name: $name, rank: $rank, size: $size, remedy: $remedy }),
            variables: &[$rank, $size],
            daemons: &[],
        }
    };
}

const HYDRA: &[&str] = &["hydra_pmi_proxy", "pmi_proxy"];

/// Where nothing else decides, the first of these counts.
const SIGNS: &[Sign] = &[
    Sign { starter: Starter::FarsideRun, variables: &["FARSIDE_LAUNCHER"], daemons: &[] },
    Sign { starter: Starter::PmiSocket, variables: &["PMI_FD", "PMI_RANK", "PMI_SIZE"], daemons: HYDRA },
    Sign { starter: Starter::PmiPort, variables: &["PMI_PORT", "PMI_ID"], daemons: HYDRA },
    Sign { starter: Starter::Pmix, variables: &["PMIX_NAMESPACE", "PMIX_RANK"], daemons: &["orted", "prted"] },
    Sign {
        starter: Starter::Numbering(&SRUN),
        variables: &[SRUN.size, SRUN.rank, "SLURM_JOB_ID", "SLURM_STEP_ID"],
        daemons: &[],
    },
    numbering!("mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "let its PMIX_* variables reach the program"),
    numbering!("flux", "FLUX_TASK_RANK", "FLUX_JOB_SIZE", "add -o pmi=simple"),
    numbering!("jsrun", "JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE", "let its PMIX_* variables reach the program"),
    numbering!("mpirun_rsh", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "use mpiexec.hydra or `farside run`"),
    numbering!("Cray's mpiexec", "PALS_RANKID", "PMI_SIZE", "add --pmi=pmix"),
    numbering!("aprun", "ALPS_APP_PE", "PMI_SIZE", "use `farside run`"),
    numbering!("an MPI launcher", "PMI_RANK", "PMI_SIZE", "let PMI_FD and its descriptor reach the program"),
];

/// The launcher nearest to this process, unless it started this process alone and offers nothing.
pub(super) fn innermost() -> Option<Starter> {
    choose(&|name| variable(name), ancestors, &|| super::manager::inherited_socket().is_ok())
}

#[cfg(any(feature = "cli", fuzzing))]
impl std::fmt::Display for Starter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Starter::FarsideRun => f.write_str("farside run"),
            Starter::PmiSocket | Starter::PmiPort => f.write_str("PMI-1"),
            Starter::Pmix => f.write_str("PMIx"),
            Starter::Numbering(Numbering { name, remedy, .. }) => write!(f, "{name}, without PMI or PMIx: {remedy}"),
        }
    }
}

/// Whether `farside run` is among the launchers, near or far.
pub(super) fn has_farside_run() -> bool {
    variable("FARSIDE_LAUNCHER").is_some()
}

pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

impl Numbering {
    /// This task's rank and the number of tasks, as far as the launcher says.
    pub fn place(&self) -> [Option<usize>; 2] {
        [self.rank, self.size].map(|name| variable(name)?.parse().ok())
    }

    pub fn refusal(&self) -> Error {
        let (Numbering { name, remedy, .. }, [_, size]) = (self, self.place());
        let tasks = size.map_or("its tasks".into(), |size| format!("{size} tasks"));
        Error::new(ErrorCode::NoProcessManager, format!("{name} started {tasks} without PMI or PMIx: {remedy}"))
            .fix(format!("{remedy}, or give every task FARSIDE_ROOT and FARSIDE_JOB_KEY"))
            .fix("for separate jobs of one rank, set FARSIDE_RANK=0 and FARSIDE_SIZE=1")
    }
}

struct Ancestor {
    name: String,
    /// `NAME=VALUE` entries. There are none if the process belongs to another user.
    environment: Vec<u8>,
}

impl Ancestor {
    fn has(&self, name: &str, value: Option<String>) -> bool {
        let mut entries = self.environment.split(|&byte| byte == 0);
        let theirs = entries.find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="));
        theirs.filter(|value| !value.is_empty()) == value.as_ref().map(String::as_bytes)
    }
}

fn choose(
    variable: &dyn Fn(&str) -> Option<String>,
    ancestors: impl FnOnce() -> Vec<Ancestor>,
    has_pmi_socket: &dyn Fn() -> bool,
) -> Option<Starter> {
    let mut signs: Vec<&Sign> = SIGNS.iter().filter(|sign| variable(sign.variables[0]).is_some()).collect();
    signs.retain(|sign| sign.starter != Starter::Numbering(&SRUN) || !is_slurm_shell(variable));
    let is_one = |name| variable(name).is_some_and(|size| size == "1");
    if signs.len() > 1 {
        let ancestors = ancestors();
        let depth = |sign: &Sign| {
            let shares = |ancestor: &&Ancestor| sign.variables.iter().all(|name| ancestor.has(name, variable(name)));
            ancestors.iter().take_while(shares).count()
        };
        let least = signs.iter().map(|sign| depth(sign)).min()?;
        signs.retain(|sign| depth(sign) == least);
        // Across hosts a launcher's daemon hands on the variables of outer launchers, and does not have them itself.
        let daemon = ancestors.get(least).map_or("", |ancestor| ancestor.name.as_str());
        if daemon == "slurmstepd" && signs.iter().any(|sign| sign.starter == Starter::Numbering(&SRUN)) {
            // Such a step is often a shell, in which one program after another runs.
            if is_one(SRUN.size) && variable("SLURM_HET_SIZE").is_none() {
                return None;
            }
            let step = format!(".{}", variable("SLURM_STEP_ID").unwrap_or_default());
            let is_this_steps = |space: String| space.starts_with("slurm.") && space.ends_with(&step);
            signs.retain(|sign| match sign.starter {
                Starter::PmiSocket => variable("PMI_RANK") == variable(SRUN.rank) && has_pmi_socket(),
                Starter::Pmix => variable("PMIX_NAMESPACE").is_some_and(is_this_steps),
                starter => starter == Starter::Numbering(&SRUN),
            });
        }
        signs.sort_by_key(|sign| {
            let is_closed = sign.starter == Starter::PmiSocket && !has_pmi_socket();
            (!sign.daemons.contains(&daemon), matches!(sign.starter, Starter::Numbering(_)), is_closed)
        });
    }
    signs.first().map(|sign| sign.starter).filter(|starter| match starter {
        Starter::PmiSocket => !is_one("PMI_SIZE"),
        Starter::Numbering(numbering) => !is_one(numbering.size),
        _ => true,
    })
}

/// The parent first.
fn ancestors() -> Vec<Ancestor> {
    let mut id = listed_parent_id().unwrap_or(0);
    let next = || {
        let status = Status::read(format!("/proc/{id}"))?;
        let environment = fs::read(format!("/proc/{id}/environ")).unwrap_or_default();
        id = status.field("PPid:")?.parse().ok()?;
        Some(Ancestor { name: status.field("Name:")?.to_owned(), environment })
    };
    std::iter::from_fn(next).take(64).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const STEP: &str = "SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=0 SLURM_JOB_ID=7 SLURM_STEP_ID=1";
    const PMI: &str = "PMI_FD=5 PMI_RANK=0 PMI_SIZE=4";
    const MPIRUN: &str = "PMIX_NAMESPACE=123 PMIX_RANK=0 OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=2";
    const RUN: &str = "FARSIDE_LAUNCHER=@x";

    /// The starter of a process with these groups of variables, and with ancestors that have theirs.
    fn starter(own: &[&str], ancestors: &[(&str, &[&str])]) -> Option<Starter> {
        let own = own.join(" ");
        let variable =
            |name: &str| own.split(' ').find_map(|entry| Some(entry.strip_prefix(name)?.strip_prefix('=')?.into()));
        let ancestor = |&(name, groups): &(&str, &[&str])| Ancestor {
            name: name.into(),
            environment: groups.join(" ").replace(' ', "\0").into(),
        };
        choose(&variable, || ancestors.iter().map(ancestor).collect(), &|| true)
    }

    #[test]
    fn a_batch_script_and_a_step_of_one_task_have_no_launcher() {
        assert_eq!(starter(&["SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_JOB_ID=7"], &[]), None);
        let step = STEP.replace("=4", "=1");
        assert_eq!(starter(&[&step], &[]), None);
        assert_eq!(starter(&[&step, "PMIX_NAMESPACE=slurm.pmix.7.1"], &[("slurmstepd", &[])]), None);
    }

    #[test]
    fn the_nearest_launcher_wins_in_either_order() {
        assert_eq!(starter(&[RUN, MPIRUN], &[("mpirun", &[RUN]), ("farside", &[])]), Some(Starter::Pmix));
        assert_eq!(starter(&[RUN, MPIRUN], &[("farside", &[MPIRUN]), ("mpirun", &[])]), Some(Starter::FarsideRun));
        let all: &[&str] = &[STEP, PMI, MPIRUN];
        assert_eq!(starter(all, &[("sh", all), ("mpirun", &[STEP, PMI]), ("slurmstepd", &[])]), Some(Starter::Pmix));
    }

    #[test]
    fn variables_that_a_daemon_only_hands_on_do_not_count() {
        let stepd = [("slurmstepd", &[][..])];
        assert_eq!(starter(&[RUN, STEP, PMI], &stepd), Some(Starter::PmiSocket));
        assert_eq!(starter(&[MPIRUN, STEP], &stepd), Some(Starter::Numbering(&SRUN)));
        assert_eq!(starter(&[STEP, "PMIX_NAMESPACE=slurm.pmix.7.0"], &stepd), Some(Starter::Numbering(&SRUN)));
        assert_eq!(starter(&[STEP, "PMIX_NAMESPACE=slurm.pmix.7.1"], &stepd), Some(Starter::Pmix));
        assert_eq!(starter(&[RUN, PMI], &[("hydra_pmi_proxy", &[])]), Some(Starter::PmiSocket));
    }
}
