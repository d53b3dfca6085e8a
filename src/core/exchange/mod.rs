//! What the collectives need from core.

#![allow(dead_code, reason = "their callers are on their way")]

use std::sync::Arc;

use super::runtime::Runtime;
use crate::base::memory::Mapping;
use crate::bootstrap::{Hosts, Neighbourhood};
use crate::conduits::conduit::Polled;

#[derive(Default)]
pub(crate) struct Exchange {}

impl Exchange {
    pub(super) fn footprint(_neighbours: usize) -> usize {
        0
    }

    pub(super) fn new(_: Arc<Mapping>, _offset: usize, _: &Neighbourhood, _leaders: &[usize], _: &Hosts) -> Exchange {
        Exchange {}
    }
}

impl Runtime {
    pub(super) fn has_tasks(&self) -> bool {
        false
    }

    pub(super) fn advance_tasks(&self) -> Polled {
        Polled::Idle
    }

    /// Takes an internal message whose tag is in `tag::EXCHANGE`. `None` if it makes no sense.
    pub(super) fn handle_exchange(&self, _source: usize, _tag: u16, _bytes: &[u8]) -> Option<()> {
        None
    }
}
