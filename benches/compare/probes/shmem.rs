//! Probes for one OpenSHMEM source, built for farside and for Open MPI.

use std::path::Path;
use std::process::Command;

use super::build::{self, Installation};
use super::{Conduit, SECONDS, open_mpi};
use crate::common::{C, Failure, OPEN_MPI, Outcome, Place, Probe, number};

#[derive(Clone, Copy, PartialEq)]
pub enum Library {
    Farside,
    OpenMpi,
}

impl Library {
    pub fn label(self) -> &'static str {
        if self == Library::Farside { C } else { OPEN_MPI }
    }

    /// The number after `before` in what two PEs of `program` print.
    pub fn figure(
        self,
        place: &Place,
        conduit: Conduit,
        (program, arguments): (&Path, &[&str]),
        before: &str,
    ) -> Outcome<f64> {
        place.pair()?;
        let (mut command, _home) = match self {
            Library::Farside => (farside_job(place, conduit, program)?, None),
            Library::OpenMpi => {
                open_mpi::shmem_job(place, conduit, program).map(|(command, home)| (command, Some(home)))?
            }
        };
        let output = command.env("SHMEM_SYMMETRIC_SIZE", "512M").args(arguments).output()?;
        // Debian's Open MPI crashes as it ends, so its status says nothing.
        let has_failed = self == Library::Farside && !output.status.success();
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        let rest = text.split_once(before).filter(|_| !has_failed && !text.contains("FAILED"));
        number(rest.ok_or_else(|| Failure::Broken(text.clone()))?.1)
    }

    /// A figure of `shmem.c`.
    pub fn probe(self, place: &Place, conduit: Conduit, name: &'static str) -> Probe {
        let place = place.clone();
        Probe::new(self.label(), move || {
            let program = match self {
                Library::Farside => Installation::farside()?.shmem_client("shmem")?,
                Library::OpenMpi => build::plain("oshcc", "shmem")?,
            };
            self.figure(&place, conduit, (&program, &[name, SECONDS]), "figure:")
        })
    }
}

/// As with Open MPI, the program does any binding itself.
fn farside_job(place: &Place, conduit: Conduit, program: &Path) -> Outcome<Command> {
    let mut command = place.command(Installation::farside()?.prefix.join("bin/oshrun"))?;
    command.env("FARSIDE_SHARED_MEMORY", if conduit == Conduit::Smp { "on" } else { "off" });
    command.args(["-n", "2", "--bind", "none", "--conduit", conduit.name()]).arg(program);
    Ok(command)
}
