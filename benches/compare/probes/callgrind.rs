//! Counts instructions with callgrind, in a job that runs `ranks/counts.rs` or `c/counts.c`.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::fs;
use std::rc::Rc;

use crate::common::{Failure, Outcome, Place, Probe, Samples, number};

/// The instructions per turn in each call of each loop.
type Loops = HashMap<String, Samples>;
type Run = Box<dyn FnOnce() -> Outcome<Loops>>;

/// One job counts every loop, when the first probe asks.
#[derive(Clone)]
pub struct Counts {
    label: &'static str,
    loops: Rc<LazyCell<Outcome<Loops>, Run>>,
}

impl Counts {
    /// `job` starts its ranks through the command that it is given, and returns their output.
    pub fn new(label: &'static str, job: impl FnOnce(&[&str]) -> Outcome<String> + 'static) -> Counts {
        Counts { label, loops: Rc::new(LazyCell::new(Box::new(|| count(job)))) }
    }

    /// The instructions of one operation, and of one turn of the loop around it.
    pub fn probe(&self, name: &'static str) -> Probe {
        let counts = self.clone();
        Probe::new(self.label, move || counts.read(name))
    }

    /// The same, less the loop called `idle`.
    pub fn without(&self, name: &'static str, idle: &'static str) -> Probe {
        let counts = self.clone();
        Probe::new(self.label, move || Ok(counts.read(name)? - counts.read(idle)?))
    }

    fn read(&self, name: &str) -> Outcome<f64> {
        let calls = (**self.loops).as_ref().map_err(Failure::clone)?.get(name);
        Ok(calls.ok_or_else(|| Failure::Broken(format!("no loop is called {name}")))?.median().round())
    }
}

fn count(job: impl FnOnce(&[&str]) -> Outcome<String>) -> Outcome<Loops> {
    Place::default().command("valgrind")?;
    let folder = tempfile::tempdir()?;
    let file = format!("--callgrind-out-file={}/%p", folder.path().display());
    let clock = format!("LD_PRELOAD={}", super::build::preloaded("still_clock")?.display());
    let tool = ["env", &clock, "valgrind", "-q", "--tool=callgrind", "--fair-sched=yes", &file];
    let calls =
        job(&[tool.as_slice(), &["--toggle-collect=counted", "--dump-after=counted", "--combine-dumps=yes"]].concat())?;
    // Each process leaves a file. Only rank 0's has parts for calls, in the order in which it printed them.
    let mut totals = Vec::new();
    for entry in fs::read_dir(&folder)? {
        for part in fs::read_to_string(entry?.path())?.split("Trigger: --dump-after=").skip(1) {
            totals.push(number(part.split_once("\ntotals:").map_or("", |(_, rest)| rest))?);
        }
    }
    if totals.len() != calls.lines().count() || totals.contains(&0.0) {
        return Err(Failure::Broken(format!("callgrind counted {totals:?} for {} calls", calls.lines().count())));
    }
    let mut loops = Loops::new();
    for (call, total) in calls.lines().zip(totals) {
        let (name, turns) = call.split_once(' ').unwrap_or_default();
        loops.entry(name.into()).or_default().0.push(total / number(turns)?);
    }
    Ok(loops)
}
