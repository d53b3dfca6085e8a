//! Probes for bale's histogram and index-gather, built for Open MPI's OpenSHMEM and found through `BALE_PREFIX`.

use super::open_mpi;
use crate::common::{Failure, Place, Probe, number};
use crate::ranks::irregular::{ENTRIES, OPERATIONS};

/// Each model's name in the output, and its bit in the mask. AGP makes one OpenSHMEM call for each element.
pub const MODELS: [(&str, u32); 3] = [("AGP", 1), ("Exstack", 2), ("Conveyor", 8)];

/// The operations a second of each of two ranks.
pub fn probe(place: &Place, program: &'static str, (model, bit): (&'static str, u32)) -> Probe {
    let place = place.clone();
    Probe::new(format!("bale {model}"), move || {
        place.pair()?;
        let program = super::installed("BALE_PREFIX", &format!("bin/{program}"))?;
        let (mut command, _home) = open_mpi::shmem_job(&place, &program)?;
        command.args(["-n", &OPERATIONS.to_string(), "-T", &ENTRIES.to_string(), "-M", &bit.to_string()]);
        // Debian's OpenSHMEM crashes as it ends, so the status says nothing.
        let output = command.output()?;
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        let seconds = text.split_once(&format!("{model}:")).filter(|_| !text.contains("FAILED"));
        Ok(OPERATIONS as f64 / number(seconds.ok_or_else(|| Failure::Broken(text.clone()))?.1)?)
    })
}
