//! Starts programs under real launchers, each in a network of its own.

use std::ffi::{OsStr, OsString};
use std::process::Command;

use crate::common::{self, Outcome};

pub const HYDRA: &str = "mpiexec.hydra -launcher fork";
/// Without the last option, `mpirun` waits a second before each signal that ends a job.
pub const MPIRUN: &str =
    "mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none --mca odls_base_sigkill_timeout 0.3";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Launcher {
    Hydra,
    HydraPort,
    Mpirun,
    SrunPmi2,
    SrunPmix,
}

impl Launcher {
    /// Runs a script, in which `$LAUNCH -n N` starts a job and `"$@"` is `program`.
    ///
    /// Slurm may queue a job until the one before has given its CPUs back, and says so unless it is `--quiet`.
    pub fn script(self, script: &str, program: &[impl AsRef<OsStr>]) -> Command {
        let (mut command, launch) = match self {
            Launcher::Hydra => (isolated(script, program), HYDRA.into()),
            Launcher::HydraPort => (isolated(script, program), format!("{HYDRA} -pmi-port")),
            Launcher::Mpirun => (isolated(script, program), MPIRUN.into()),
            Launcher::SrunPmi2 => (cluster(script, program), "srun --quiet --mpi=pmi2 -N 2".into()),
            Launcher::SrunPmix => (cluster(script, program), "srun --quiet --mpi=pmix -N 2".into()),
        };
        command.env("LAUNCH", launch);
        command
    }

    pub fn run(self, ranks: usize, program: &[impl AsRef<OsStr>]) -> Outcome {
        common::run(&mut self.script(&format!(r#"$LAUNCH -n {ranks} "$@""#), program))
    }
}

/// A script on a host called `solo`, which has no link to any other.
pub fn isolated(script: &str, program: &[impl AsRef<OsStr>]) -> Command {
    let host = "hostname solo; ip link set lo up
        ip link add eth0 type veth peer name eth1; ip address add 192.0.2.1/24 dev eth0
        ip link set eth0 up; ip link set eth1 up
        mount -t tmpfs none /dev/shm; export TMPDIR=/dev/shm
        printf '127.0.0.1 localhost\\n127.0.1.1 solo\\n' > /dev/shm/hosts; mount --bind /dev/shm/hosts /etc/hosts";
    let mut command = common::command("unshare");
    command.args(["--net", "--uts", "--mount", "sh", "-c", &format!("{host}\n{script}"), "sh"]).args(program);
    command
}

/// A script on the first of two Slurm nodes.
pub fn cluster(script: &str, program: &[impl AsRef<OsStr>]) -> Command {
    let mut command = common::command(common::SLURM);
    command.args(["--nodes", "2", "sh", "-c", script, "sh"]).args(program).env("FARSIDE_CONDUIT", "udp");
    command
}

/// Like [`common::program`], for a test that may be ignored.
pub fn program(body: impl FnOnce() -> farside::Result<()>) -> Vec<OsString> {
    [common::program(body), vec!["--include-ignored".into()]].concat()
}

/// Checks that a put reaches the next rank.
pub fn pass_on(job: &farside::Job) -> farside::Result<()> {
    let inbox = job.alloc::<usize>(1)?;
    job.store(inbox.on((job.rank() + 1) % job.size()).at(0), job.rank())?;
    job.barrier()?;
    assert_eq!((job.load(inbox.on(job.rank()).at(0))? + 1) % job.size(), job.rank());
    Ok(())
}

pub fn ring() -> farside::Result<()> {
    let job = farside::init()?;
    pass_on(&job)?;
    println!("joined as {} of {}", job.rank(), job.size());
    job.finalize()
}

/// The ranks of [`ring`] formed jobs of these sizes, and no other.
#[track_caller]
pub fn assert_formed(outcome: &Outcome, sizes: &[usize]) {
    let lines = |&size: &usize| (0..size).map(move |rank| format!("joined as {rank} of {size}"));
    let mut expected: Vec<String> = sizes.iter().flat_map(lines).collect();
    expected.sort();
    let joined: Vec<&str> = outcome.sorted_lines().into_iter().filter(|line| line.starts_with("joined")).collect();
    assert!(outcome.status == 0 && joined == expected, "{outcome:#?}");
}

/// The job failed and printed one diagnosis, whose first line has all these phrases.
#[track_caller]
pub fn assert_one_error(outcome: &Outcome, phrases: &[&str]) {
    let errors: Vec<&str> = outcome.stderr.lines().filter(|line| line.contains("farside: error")).collect();
    let is_right = errors.len() == 1 && phrases.iter().all(|phrase| errors[0].contains(phrase));
    assert!(outcome.status != 0 && is_right && !outcome.stdout.contains("joined"), "{outcome:#?}");
}

/// The descriptors, threads and mappings of this process. The allocator's anonymous mappings come and go as it likes.
pub fn holdings() -> [usize; 3] {
    let count = |folder| std::fs::read_dir(folder).unwrap().count();
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    [count("/proc/self/fd"), count("/proc/self/task"), maps.lines().filter(|line| line.contains('/')).count()]
}

/// How many jobs [`cycle`] runs.
pub const JOBS: usize = 6;

/// Runs several jobs, and checks that none after the first leaves anything behind. The first may load libraries,
/// and if it `connects_to_pmix`, that library's thread and descriptors stay.
pub fn cycle(connects_to_pmix: bool, mut init: impl FnMut() -> farside::Result<farside::Job>) -> farside::Result<()> {
    let (before, mut after_first, mut place) = (holdings(), None, (0, 0));
    for _ in 0..JOBS {
        let job = init()?;
        pass_on(&job)?;
        place = (job.rank(), job.size());
        job.finalize()?;
        common::eventually("the job's threads end", || holdings()[1] == before[1] + usize::from(connects_to_pmix));
        assert_eq!(holdings(), *after_first.get_or_insert_with(holdings));
    }
    // Hydra's port can be dialled only once, so that socket stays.
    if !connects_to_pmix {
        assert_eq!(holdings()[0], before[0] + usize::from(std::env::var_os("PMI_PORT").is_some()));
    }
    println!("joined as {} of {}", place.0, place.1);
    Ok(())
}
