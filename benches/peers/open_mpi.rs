//! Probes for Open MPI, through `mpi.c`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Instant;

use tempfile::TempDir;

use crate::common::{Failure, Outcome, Place, Probe, SECONDS, compile, number, output};

/// Its shared-memory components, which also spare it the search for networks at start-up. The transport is `vader` up
/// to version 4, and version 5 keeps that name as an alias.
const SETTINGS: [(&str, &str); 5] =
    [("pml", "ob1"), ("btl", "self,vader"), ("osc", "sm"), ("oob_tcp_if_include", "lo"), ("mpi_param_check", "0")];

const NOBODY: u32 = 65534;

/// A figure of `mpi.c` from two ranks, which pin themselves to the place's CPUs.
pub fn probe(place: &Place, label: &str, name: &'static str) -> Probe {
    let place = place.clone();
    Probe::new(format!("Open MPI {label}"), move || {
        place.pair()?;
        let (mut command, _home) = job(&place, 2)?;
        number(&output(command.args([name, SECONDS]))?)
    })
}

/// The nanoseconds to start `ranks` ranks, meet at a barrier and end.
pub fn start_probe(ranks: usize) -> Probe {
    Probe::new("Open MPI", move || {
        let (mut command, _home) = job(&Place::default(), ranks)?;
        let start = Instant::now();
        output(&mut command)?;
        Ok(start.elapsed().as_nanos() as f64)
    })
}

/// The command, and the directory that it runs in.
fn job(place: &Place, ranks: usize) -> Outcome<(Command, TempDir)> {
    if !output(place.command("mpirun")?.arg("--version"))?.contains("Open MPI") {
        return Err(Failure::Absent("mpirun belongs to another MPI".into()));
    }
    let home = tempfile::tempdir()?;
    let program = home.path().join("mpi");
    fs::copy(compile("mpicc", "peers/mpi.c")?, &program)?;
    let mut command = place.command("mpirun")?;
    // Open MPI is not to be run by root, who may be the only user of a container.
    if rustix::process::geteuid().is_root() {
        fs::set_permissions(&program, Permissions::from_mode(0o755))?;
        std::os::unix::fs::chown(&home, Some(NOBODY), Some(NOBODY))?;
        command.uid(NOBODY).gid(NOBODY).env("HOME", home.path()).env("TMPDIR", home.path());
    }
    command.current_dir(&home).args(["-n", &ranks.to_string(), "--oversubscribe", "--bind-to", "none"]);
    command.envs(SETTINGS.map(|(name, value)| (format!("OMPI_MCA_{name}"), value))).arg(program);
    Ok((command, home))
}
