//! A way to measure one figure, and why it may have none.

use std::cell::RefCell;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::report::Figure;
use super::samples::Samples;

// A label starts with one of these if `--skip` is to know it.
pub const RUST: &str = "farside Rust";
pub const C: &str = "farside C";
pub const GASNET: &str = "GASNet";
pub const UCX: &str = "UCX";
pub const OPEN_MPI: &str = "Open MPI";
pub const BARE: &str = "bare";

/// Why a probe has no figure.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Failure {
    /// What it measures is not on this machine. The table says so, and the run still succeeds.
    Absent(String),
    /// It should have worked. The run fails.
    Broken(String),
}

pub type Outcome<T> = Result<T, Failure>;

impl From<std::io::Error> for Failure {
    fn from(cause: std::io::Error) -> Failure {
        Failure::Broken(cause.to_string())
    }
}

/// Clones share their readings, so a figure that stands in several rows is measured once a round.
#[derive(Clone)]
pub struct Probe {
    pub(super) label: String,
    meter: Rc<RefCell<Meter>>,
}

struct Meter {
    measure: Box<dyn FnMut() -> Outcome<f64>>,
    samples: Outcome<Samples>,
}

impl Probe {
    pub fn new(label: impl Into<String>, measure: impl FnMut() -> Outcome<f64> + 'static) -> Probe {
        let meter = Meter { measure: Box::new(measure), samples: Ok(Samples::default()) };
        Probe { label: label.into(), meter: Rc::new(RefCell::new(meter)) }
    }

    pub fn labelled(self, label: impl Into<String>) -> Probe {
        Probe { label: label.into(), ..self }
    }

    /// Takes the reading of `round`, unless it has one or has failed.
    pub(super) fn read(&self, round: usize) {
        let meter = &mut *self.meter.borrow_mut();
        if let Ok(samples) = &mut meter.samples
            && samples.0.len() <= round
        {
            match (meter.measure)() {
                Ok(value) => samples.0.push(value),
                Err(failure) => meter.samples = Err(failure),
            }
        }
    }

    pub(super) fn figure(&self) -> Figure {
        Figure { label: self.label.clone(), samples: self.meter.borrow().samples.clone() }
    }
}
