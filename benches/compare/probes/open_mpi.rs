//! Probes for Open MPI, through `mpi.c`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;
use std::time::Instant;

use tempfile::TempDir;

use super::{Conduit, SECONDS, build};
use crate::common::{Failure, OPEN_MPI, Outcome, Place, Probe, number, output};

/// A way to run Open MPI.
#[derive(Clone, Copy)]
pub struct Setup {
    /// The component that it is about, as a framework and a name. Not every version or build has each.
    component: (&'static str, &'static str),
    settings: &'static [(&'static str, &'static str)],
}

/// Its shared-memory components, which also spare it the search for networks at start-up. The transport is `vader` up
/// to version 4, and version 5 keeps that name as an alias.
pub const SHARED_MEMORY: Setup = Setup { component: ("osc", "sm"), settings: &[("btl", "self,vader"), ("osc", "sm")] };
/// The same with its collectives for shared memory, which are off by default.
pub const COLL_SM: Setup =
    Setup { component: ("coll", "sm"), settings: &[("btl", "self,vader"), ("osc", "sm"), ("coll_sm_priority", "100")] };
/// The same, copying through shared memory instead of asking the kernel to, which can be slower.
pub const TWO_COPIES: Setup = Setup {
    component: ("osc", "sm"),
    settings: &[("btl", "self,vader"), ("btl_vader_single_copy_mechanism", "none"), ("smsc", "^cma,xpmem,knem")],
};
/// The same, sending a batch of RandomAccess without asking its receiver first.
pub const EAGER: Setup = Setup {
    component: ("osc", "sm"),
    settings: &[("btl", "self,vader"), ("osc", "sm"), ("btl_vader_eager_limit", "16384")],
};
/// Messages and collectives over TCP.
pub const TCP: Setup = Setup { component: ("btl", "tcp"), settings: &[("btl", "self,tcp"), ("osc", "^sm,ucx")] };
/// One-sided calls as messages over TCP, up to version 4.
pub const TCP_PT2PT: Setup = Setup { component: ("osc", "pt2pt"), settings: &[("btl", "self,tcp"), ("osc", "pt2pt")] };
/// One-sided calls through UCX, which the place's `UCX_TLS` keeps to TCP. Unasked, it takes only RDMA devices.
pub const TCP_UCX: Setup = Setup {
    component: ("osc", "ucx"),
    settings: &[
        ("btl", "self,tcp"),
        ("osc", "ucx"),
        ("opal_common_ucx_tls", "any"),
        ("opal_common_ucx_devices", "any"),
    ],
};

const ALWAYS: [(&str, &str); 4] =
    [("pml", "ob1"), ("oob_tcp_if_include", "lo"), ("btl_tcp_if_include", "lo"), ("mpi_param_check", "0")];

const NOBODY: u32 = 65534;

/// A figure of `mpi.c` from two ranks, which pin themselves to the place's CPUs.
pub fn probe(place: &Place, setup: Setup, label: &str, name: &'static str) -> Probe {
    let place = place.clone();
    Probe::new(format!("{OPEN_MPI} {label}").trim_end(), move || {
        place.pair()?;
        let (mut command, _home) = job(&place, setup, 2)?;
        require(setup)?;
        number(&output(command.args([name, SECONDS]))?)
    })
}

fn require(Setup { component: (framework, name), .. }: Setup) -> Outcome<()> {
    static INFO: OnceLock<Outcome<String>> = OnceLock::new();
    let info = INFO.get_or_init(|| output(&mut Place::default().command("ompi_info")?)).clone()?;
    match info.contains(&format!("MCA {framework}: {name} ")) {
        true => Ok(()),
        false => Err(Failure::Absent(format!("this Open MPI has no {framework} {name}"))),
    }
}

/// The nanoseconds to start `ranks` ranks, meet at a barrier and end.
pub fn start_probe(ranks: usize) -> Probe {
    Probe::new(OPEN_MPI, move || {
        let (mut command, _home) = job(&Place::default(), SHARED_MEMORY, ranks)?;
        let start = Instant::now();
        output(&mut command)?;
        Ok(start.elapsed().as_nanos() as f64)
    })
}

/// The command, and the directory that it runs in.
fn job(place: &Place, setup: Setup, ranks: usize) -> Outcome<(Command, TempDir)> {
    static VERSION: OnceLock<Outcome<String>> = OnceLock::new();
    let version = VERSION.get_or_init(|| output(Place::default().command("mpirun")?.arg("--version"))).clone()?;
    if !version.contains("Open MPI") {
        return Err(Failure::Absent("mpirun belongs to another MPI".into()));
    }
    launch(place.command("mpirun")?, &build::plain("mpicc", "mpi")?, setup, ranks)
}

/// The same for two ranks of an OpenSHMEM program.
pub(super) fn shmem_job(place: &Place, conduit: Conduit, program: &Path) -> Outcome<(Command, TempDir)> {
    let (mut command, home) = launch(place.command("oshrun")?, program, SHARED_MEMORY, 2)?;
    match conduit {
        Conduit::Smp => command.env("UCX_TLS", "sm,self"),
        Conduit::Udp => command.env("UCX_TLS", "tcp,self").env("UCX_NET_DEVICES", "lo"),
    };
    Ok((command, home))
}

fn launch(mut command: Command, original: &Path, setup: Setup, ranks: usize) -> Outcome<(Command, TempDir)> {
    let home = tempfile::tempdir()?;
    let program = home.path().join("program");
    fs::copy(original, &program)?;
    // Open MPI is not to be run by root, who may be the only user of a container.
    if rustix::process::geteuid().is_root() {
        fs::set_permissions(&program, Permissions::from_mode(0o755))?;
        std::os::unix::fs::chown(&home, Some(NOBODY), Some(NOBODY))?;
        command.uid(NOBODY).gid(NOBODY).env("HOME", home.path()).env("TMPDIR", home.path());
    }
    command.current_dir(&home).args(["-n", &ranks.to_string(), "--oversubscribe", "--bind-to", "none"]);
    command
        .envs(ALWAYS.iter().chain(setup.settings).map(|(name, value)| (format!("OMPI_MCA_{name}"), value)))
        .arg(program);
    Ok((command, home))
}
