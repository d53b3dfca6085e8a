//! The probes of each contender.

mod build;
pub mod callgrind;
pub mod gasnet;
pub mod open_mpi;
pub mod rust;
pub mod ucx;

use crate::common::{BARE, Outcome, Place, Probe, number, output};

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
