//! Probes for farside from Rust: `farside bench`, and this program as the ranks of a job.

use std::process::Command;
use std::time::Instant;

use super::callgrind::Counts;
use super::{Conduit, SECONDS};
use crate::common::{FARSIDE, Failure, Outcome, Place, Probe, RUST, number, output};
use crate::ranks;

#[derive(Clone)]
pub struct Rust {
    pub place: Place,
    pub conduit: Conduit,
}

impl Rust {
    /// The median of `farside bench NAME` at one size, in ns, op/s or B/s.
    pub fn bench(&self, name: &'static str, bytes: usize) -> Probe {
        let Rust { place, conduit } = self.clone();
        Probe::new(RUST, move || {
            place.pair()?;
            let mut command = place.command(FARSIDE)?;
            command.args(["bench", name, "--sizes", &bytes.to_string(), "--conduit", conduit.name()]);
            let text = output(command.args(["--format", "json", "--seconds", SECONDS]))?;
            let point: Option<serde_json::Value> = serde_json::from_str(&text).ok();
            point.and_then(|point| point["value"].as_f64()).ok_or(Failure::Broken(format!("no figure in {text:?}")))
        })
    }

    /// The figure of one of the parts in [`ranks`].
    pub fn part(&self, ranks: usize, part: &'static str) -> Probe {
        let rust = self.clone();
        Probe::new(RUST, move || rust.read(ranks, part))
    }

    /// What each further rank adds to a part's figure.
    pub fn per_peer(&self, part: &'static str) -> Probe {
        let rust = self.clone();
        Probe::new(RUST, move || Ok((rust.read(128, part)? - rust.read(64, part)?) / 64.0))
    }

    /// The nanoseconds to start `ranks` ranks, meet at a barrier and end.
    pub fn start(&self, ranks: usize) -> Probe {
        let rust = self.clone();
        Probe::new(RUST, move || {
            let mut command = rust.job(ranks, &[], "start")?;
            let start = Instant::now();
            output(&mut command).map(|_| start.elapsed().as_nanos() as f64)
        })
    }

    pub fn counts(&self) -> Counts {
        let rust = self.clone();
        Counts::new(RUST, move |callgrind| output(&mut rust.job(2, callgrind, "counts")?))
    }

    pub fn read(&self, ranks: usize, part: &str) -> Outcome<f64> {
        number(&output(&mut self.job(ranks, &[], part)?)?)
    }

    fn job(&self, ranks: usize, wrapper: &[&str], part: &str) -> Outcome<Command> {
        let mut command = self.place.command(FARSIDE)?;
        command.args(["run", "-n", &ranks.to_string(), "--conduit", self.conduit.name()]);
        if self.conduit == Conduit::Udp {
            command.args(["--env", "FARSIDE_SHARED_MEMORY=off"]);
        }
        command.arg("--").args(wrapper).arg(std::env::current_exe()?).args([ranks::FLAG, part]);
        Ok(command)
    }
}
