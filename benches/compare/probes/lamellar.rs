//! Probes for Lamellar's own benchmarks on its shared-memory backend, found in the folder `LAMELLAR_BENCHMARKS`.

use crate::common::{FARSIDE, Failure, Place, Probe, number, output};
use crate::ranks::irregular::OPERATIONS;

/// The operations a second of each of two ranks. Their tables have a million entries each.
pub fn probe(place: &Place, program: &'static str) -> Probe {
    let (place, mut jobs) = (place.clone(), 0);
    Probe::new("Lamellar", move || {
        place.pair()?;
        jobs += 1;
        let (program, folder) = (super::installed("LAMELLAR_BENCHMARKS", program)?, tempfile::tempdir()?);
        let mut command = place.command(FARSIDE)?;
        command.args(["run", "-n", "2", "sh", "-c", r#"LAMELLAR_PE_ID=$FARSIDE_RANK exec "$0" "$1""#]);
        command.arg(program).arg(OPERATIONS.to_string()).current_dir(&folder);
        command.envs([("LAMELLAR_BACKEND", "shmem"), ("LAMELLAR_NUM_PES", "2"), ("LAMELLAR_THREADS", "1")]);
        let text = output(command.env("LAMELLAR_JOB_ID", (std::process::id() * 16 + jobs).to_string()))?;
        let after = text.split_once("MUPS").ok_or_else(|| Failure::Broken(text.clone()))?.1;
        Ok(number(&after.replace(['"', ':', ','], " "))? * 1e6 / 2.0)
    })
}
