//! A job of this program that prints several figures, and the probes that share its runs.

use std::cell::RefCell;
use std::rc::Rc;

use crate::common::{FARSIDE, Failure, Outcome, Place, Probe, output};
use crate::gauges;

/// The argument that makes this program a rank. The next ones name the part to play.
pub const AS_RANK: &str = "--as-rank";

#[derive(Clone)]
pub struct Trial {
    label: String,
    conduit: &'static str,
    ranks: usize,
    part: String,
    bind: &'static str,
    /// What the job printed in each round so far.
    runs: Rc<RefCell<Vec<Outcome<String>>>>,
}

impl Trial {
    pub fn new(label: impl Into<String>, conduit: &'static str, ranks: usize, part: impl Into<String>) -> Trial {
        Trial { label: label.into(), conduit, ranks, part: part.into(), bind: "auto", runs: Rc::default() }
    }

    /// Lets every rank's threads use every CPU.
    pub fn unbound(self) -> Trial {
        Trial { bind: "none", ..self }
    }

    /// Reads the line `figure VALUE`. The first probe to ask in a round runs the job.
    pub fn probe(&self, figure: &'static str) -> Probe {
        let (trial, mut round) = (self.clone(), 0);
        Probe::new(&self.label, move || {
            let mut runs = trial.runs.borrow_mut();
            if runs.len() == round {
                runs.push(trial.run());
            }
            let text = runs[round].clone()?;
            round += 1;
            let value = text.lines().find_map(|line| line.strip_prefix(figure)?.strip_prefix(' ')?.parse().ok());
            value.ok_or_else(|| Failure::Broken(format!("there is no {figure} in {text:?}")))
        })
    }

    fn run(&self) -> Outcome<String> {
        let mut command = Place::default().command(FARSIDE)?;
        command.args(["run", "-n", &self.ranks.to_string(), "--conduit", self.conduit, "--bind", self.bind, "--"]);
        command.arg(std::env::current_exe()?).arg(AS_RANK).args(self.part.split(' '));
        command.env("FARSIDE_SHARED_MEMORY", if self.conduit == "smp" { "on" } else { "off" });
        output(command.env(gauges::LAUNCHED_AT, gauges::now().to_string()))
    }
}
