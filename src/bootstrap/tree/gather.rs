//! The all-gather: values and errors are merged on the way up, and one table or one error comes down.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Frame, Tree};
use crate::base::error::{Error, Result, merge};
use crate::bootstrap::directory::Directory;
use crate::bootstrap::table::{Table, Values};

/// What the ranks of a subtree give to one gather.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(in crate::bootstrap) struct Contribution {
    values: Values,
    /// For each cause, the error of its lowest rank, and all its ranks with that one first.
    failures: Vec<(Error, Vec<usize>)>,
}

impl Contribution {
    pub fn new(rank: usize, part: Result<Vec<u8>>) -> Contribution {
        let mut own = Contribution::default();
        match part {
            Ok(value) => own.values.insert(rank, value),
            Err(error) => own.failures.push((error, vec![rank])),
        }
        own
    }

    fn merge(&mut self, other: Contribution) {
        self.values.merge(other.values);
        for mut cause in other.failures {
            let is_alike = |error: &Error| (error.code(), error.summary()) == (cause.0.code(), cause.0.summary());
            let Some(known) = self.failures.iter_mut().find(|(error, _)| is_alike(error)) else {
                self.failures.push(cause);
                continue;
            };
            if cause.1[0] < known.1[0] {
                std::mem::swap(known, &mut cause);
            }
            known.1.extend(cause.1);
        }
    }
}

impl Tree {
    /// A child starts the next gather only after this one's outcome, so gathers need no numbers.
    pub(super) fn collect(&mut self, contribution: Contribution) {
        self.collected.merge(contribution);
        self.contributors += 1;
        if self.contributors <= self.children.len() {
            return;
        }
        self.contributors = 0;
        let all = std::mem::take(&mut self.collected);
        if let Some(parent) = self.parent {
            return self.transmits.push_back((parent, Frame::Gather(all)));
        }
        let host = |rank| self.layout.as_ref().map_or("", |layout| Directory::host_in(layout, rank));
        let mut failures = Vec::new();
        for (error, ranks) in all.failures {
            failures.extend(ranks.into_iter().map(|rank| (rank, host(rank), error.clone())));
        }
        failures.sort_by_key(|&(rank, ..)| rank);
        let outcome =
            merge(failures).map_or_else(|| Frame::Tables(vec![all.values.into_table(self.size)]), Frame::Rejected);
        self.handle(self.rank, outcome);
    }

    /// Takes an outcome and passes it down. `places` says where its tables are in the host's store, if they are there.
    pub(super) fn distribute(&mut self, mut tables: Vec<Table>, mut places: Option<Vec<Range<usize>>>) {
        if let Some(store) = self.store.as_mut().filter(|_| self.is_leader && !self.store_readers.is_empty()) {
            places = tables.iter().map(|table| store.put(table)).collect();
            tables = places.clone().map_or(tables, |places| places.into_iter().map(|at| store.at(at)).collect());
        }
        for &child in &self.children {
            let shared = places.clone().filter(|_| self.store_readers.contains(&child));
            self.transmits.push_back((child, shared.map_or_else(|| Frame::Tables(tables.clone()), Frame::TablesAt)));
        }
        match self.layout {
            None => self.finish_forming(tables),
            Some(_) => self.gathered = tables.pop().map(Ok),
        }
    }
}
