//! Probes that run one C source on GASNet itself and on farside's GASNet interface, as their users would.

use std::cell::RefCell;
use std::rc::Rc;

use super::build::Installation;
use super::callgrind::Counts;
use super::{Conduit, SECONDS};
use crate::common::{C, Failure, GASNET, Outcome, Place, Probe, number, output};

/// These keep udp on loopback and off shared memory.
const LOOPBACK: [(&str, &str); 4] = [
    ("GASNET_SPAWNFN", "L"),
    ("GASNET_MASTERIP", "127.0.0.1"),
    ("GASNET_WORKERIP", "127.0.0.0"),
    ("GASNET_SUPERNODE_MAXSIZE", "1"),
];

/// One conduit of one of the two libraries.
#[derive(Clone)]
pub struct Library {
    label: &'static str,
    installation: fn() -> Outcome<Installation>,
    conduit: Conduit,
    place: Place,
}

impl Library {
    pub fn farside(conduit: Conduit, place: &Place) -> Library {
        Library { label: C, installation: Installation::farside, conduit, place: place.clone() }
    }

    pub fn gasnet(conduit: Conduit, place: &Place) -> Library {
        Library { label: GASNET, installation: Installation::gasnet, conduit, place: place.clone() }
    }

    /// The same with a setting, unless the environment has one, so that others can be tried.
    pub fn tuned(&self, name: &str, value: &str) -> Library {
        let place = self.place.clone().env(name, &std::env::var(name).unwrap_or(value.into()));
        Library { place, ..self.clone() }
    }

    /// The nanoseconds of one of `operations.c`.
    pub fn time(&self, operation: &'static str) -> Probe {
        self.probe("operations", 2, operation, |time| time)
    }

    /// How much of it is done in a second, if one operation does `amount`.
    pub fn rate(&self, operation: &'static str, amount: usize) -> Probe {
        self.probe("operations", 2, operation, move |time| 1e9 * amount as f64 / time)
    }

    /// The figure of one of `programs.c`.
    pub fn program(&self, ranks: usize, name: &'static str) -> Probe {
        self.probe("programs", ranks, name, |figure| figure)
    }

    /// A probe for each size of one of `sweep.c`'s operations, from the smallest. One run reads all sizes for a round.
    pub fn sweep(&self, operation: &'static str) -> impl Iterator<Item = Probe> + use<> {
        let (library, runs) = (self.clone(), Rc::new(RefCell::new(Vec::<Outcome<String>>::new())));
        (0..).map(move |line| {
            let (library, runs, mut rounds) = (library.clone(), runs.clone(), 0);
            Probe::new(library.label, move || {
                let mut runs = runs.borrow_mut();
                if runs.len() == rounds {
                    runs.push(library.run(&[], "sweep", 2, operation));
                }
                rounds += 1;
                let too_slow = Failure::Absent("a smaller size already took over 20 ms".into());
                number(runs[rounds - 1].clone()?.split_whitespace().nth(line).ok_or(too_slow)?)
            })
        })
    }

    pub fn counts(&self) -> Counts {
        let library = self.clone();
        Counts::new(self.label, move |callgrind| library.run(callgrind, "counts", 2, "all"))
    }

    fn probe(
        &self,
        program: &'static str,
        ranks: usize,
        name: &'static str,
        convert: impl Fn(f64) -> f64 + 'static,
    ) -> Probe {
        let library = self.clone();
        Probe::new(self.label, move || number(&library.run(&[], program, ranks, name)?).map(&convert))
    }

    fn run(&self, wrapper: &[&str], program: &str, ranks: usize, name: &str) -> Outcome<String> {
        let cpus = self.place.pair()?.map(|cpu| cpu.to_string());
        let installation = (self.installation)()?;
        let program = installation.client(self.conduit, program)?;
        let mut command;
        if self.conduit == Conduit::Smp {
            command = self.place.command("env")?;
            command.env("GASNET_PSHM_NODES", ranks.to_string()).env_remove("GASNET_SUPERNODE_MAXSIZE");
        } else {
            command = self.place.command(installation.prefix.join("bin/amudprun"))?;
            command.args(["-np", &ranks.to_string()]).envs(LOOPBACK);
        }
        command.env("GASNET_MAX_SEGSIZE", if ranks > 2 { "16MB/P" } else { "128MB/P" });
        output(command.args(wrapper).arg(program).args([name, SECONDS]).args(cpus))
    }
}
