//! Probes for bale's histogram and index-gather. `BALE_PREFIX` names a build for Open MPI's OpenSHMEM, and
//! `BALE_FARSIDE_PREFIX` one for farside's.

use super::Conduit;
use super::shmem::Library;
use crate::common::{Place, Probe};
use crate::ranks::irregular::{ENTRIES, OPERATIONS};

/// Each model's name in the output, and its bit in the mask. AGP makes one OpenSHMEM call for each element.
pub const MODELS: [(&str, u32); 3] = [("AGP", 1), ("Exstack", 2), ("Conveyor", 8)];

/// The operations a second of each of two ranks.
pub fn probe(place: &Place, library: Library, program: &'static str, (model, bit): (&'static str, u32)) -> Probe {
    let place = place.clone();
    Probe::new(format!("bale {model}"), move || {
        let variable = if library == Library::Farside { "BALE_FARSIDE_PREFIX" } else { "BALE_PREFIX" };
        let program = super::installed(variable, &format!("bin/{program}"))?;
        let arguments = ["-n", &OPERATIONS.to_string(), "-T", &ENTRIES.to_string(), "-M", &bit.to_string()];
        Ok(OPERATIONS as f64 / library.figure(&place, Conduit::Smp, (&program, &arguments), &format!("{model}:"))?)
    })
}
