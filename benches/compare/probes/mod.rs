//! The probes of each contender.

pub mod bale;
mod build;
pub mod callgrind;
pub mod gasnet;
pub mod lamellar;
pub mod open_mpi;
pub mod rust;
pub mod shmem;
pub mod ucx;

use std::path::{Path, PathBuf};

use crate::common::{BARE, Failure, Outcome, Place, Probe, number, output};

/// How long one reading lasts. Short readings keep those of a round close together, on a machine whose speed drifts.
pub const SECONDS: &str = "0.1";

#[derive(Clone, Copy, PartialEq)]
pub enum Conduit {
    Smp,
    Udp,
}

impl Conduit {
    pub fn name(self) -> &'static str {
        match self {
            Conduit::Smp => "smp",
            Conduit::Udp => "udp",
        }
    }
}

/// A figure of `limits.c`, whose `main` has the names.
pub fn bare(place: &Place, name: &'static str) -> Probe {
    let place = place.clone();
    Probe::new(format!("{BARE} {name}"), move || bare_figure(&place, name))
}

pub fn bare_figure(place: &Place, name: &str) -> Outcome<f64> {
    place.pair()?;
    number(&output(place.command(build::plain("cc", "limits")?)?.args([name, SECONDS]))?)
}

/// A file in the folder that an environment variable names.
fn installed(variable: &str, file: &str) -> Outcome<PathBuf> {
    let folder = std::env::var_os(variable).ok_or_else(|| Failure::Absent(format!("{variable} is not set")))?;
    std::fs::canonicalize(Path::new(&folder).join(file))
        .map_err(|_| Failure::Absent(format!("{variable} has no {file}")))
}
