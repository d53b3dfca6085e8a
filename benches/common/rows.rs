//! A row: our figures for one piece of work, those they are compared with, and the targets.

use serde::{Deserialize, Serialize};

use super::probe::Probe;
use super::report::Figure;
use super::samples::Unit;

/// A bound on our figure, or on its ratio to another.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
    /// A ratio of 1 or better, as far as it can be measured.
    NoSlower,
}

/// It holds probes while it is measured, and their figures afterwards.
#[derive(Serialize, Deserialize)]
pub struct Row<P = Probe> {
    pub name: String,
    pub unit: Unit,
    /// Each with a bound on the figure itself.
    pub(super) ours: Vec<(P, Option<Target>)>,
    pub(super) others: Vec<Other<P>>,
    /// A latency of the bare machine's, and the share of it that this work needs at least.
    pub(super) floor: Option<(P, f64)>,
    #[serde(skip)]
    pub(super) most_rounds: usize,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Other<P> {
    pub figure: P,
    /// Bounds ours divided by this, for each label in `binds`.
    pub target: Option<Target>,
    pub binds: Vec<String>,
}

impl Row {
    pub fn new(name: impl Into<String>, unit: Unit, ours: Probe) -> Row {
        let (name, ours) = (name.into(), vec![(ours, None)]);
        Row { name, unit, ours, others: vec![], floor: None, most_rounds: usize::MAX }
    }

    /// Adds another figure of ours. Only the targets that follow apply to it.
    pub fn also(mut self, ours: Probe) -> Row {
        self.ours.push((ours, None));
        self
    }

    /// Bounds our latest figure, in the row's unit.
    pub fn target(mut self, target: Target) -> Row {
        self.ours.last_mut().expect("a row starts with a figure").1 = Some(target);
        self
    }

    /// Compares with `other`, and bounds ours divided by theirs.
    pub fn against(mut self, other: Probe, target: Target) -> Row {
        let binds = self.ours.iter().map(|(probe, _)| probe.label.clone()).collect();
        self.others.push(Other { figure: other, target: Some(target), binds });
        self
    }

    /// Compares with `other`, without a target.
    pub fn beside(mut self, other: Probe) -> Row {
        self.others.push(Other { figure: other, target: None, binds: vec![] });
        self
    }

    /// Says that nobody can do this work in less than `share` of the time of `bare`.
    pub fn floor(self, bare: Probe, share: f64) -> Row {
        Row { floor: Some((bare, share)), ..self }
    }

    /// Limits the rounds of a row that is slow, or gives the same figure every time.
    pub fn rounds(self, most_rounds: usize) -> Row {
        Row { most_rounds, ..self }
    }

    /// Reads every probe once. Odd rounds go backwards: none always runs in another's wake, and neighbours stay so.
    pub fn read(&self, round: usize) {
        // Ours stand in the middle, to be near as many others as they can.
        let mut others = self.others.iter().map(|other| &other.figure);
        let mut probes: Vec<&Probe> = others.next().into_iter().collect();
        probes.extend(self.ours.iter().map(|(probe, _)| probe).chain(others));
        probes.extend(self.floor.iter().map(|(probe, _)| probe));
        if !round.is_multiple_of(2) {
            probes.reverse();
        }
        probes.iter().for_each(|probe| probe.read(round));
    }

    pub fn measured(self) -> Row<Figure> {
        let other = |Other { figure, target, binds }: Other<Probe>| Other { figure: figure.figure(), target, binds };
        Row {
            name: self.name,
            unit: self.unit,
            ours: self.ours.into_iter().map(|(probe, target)| (probe.figure(), target)).collect(),
            others: self.others.into_iter().map(other).collect(),
            floor: self.floor.map(|(probe, share)| (probe.figure(), share)),
            most_rounds: self.most_rounds,
        }
    }
}

impl<P: Labelled> Row<P> {
    /// Takes out the figures whose labels start with `name`.
    pub(super) fn leave_out(&mut self, name: &str) {
        let stays = |figure: &P| !figure.label().starts_with(name);
        self.ours.retain(|(figure, _)| stays(figure));
        self.others.retain(|other| stays(&other.figure));
        self.floor.take_if(|(figure, _)| !stays(figure));
    }
}

impl Row<Figure> {
    /// Ours, and then the others.
    pub fn figures(&self) -> impl Iterator<Item = &Figure> {
        self.ours.iter().map(|(figure, _)| figure).chain(self.others.iter().map(|other| &other.figure))
    }

    /// The same, and those that only a verdict uses.
    pub(super) fn all_figures(&self) -> impl Iterator<Item = &Figure> {
        self.figures().chain(self.floor.iter().map(|(figure, _)| figure))
    }
}

pub trait Labelled {
    fn label(&self) -> &str;
}

impl Labelled for Probe {
    fn label(&self) -> &str {
        &self.label
    }
}

impl Labelled for Figure {
    fn label(&self) -> &str {
        &self.label
    }
}
