//! The words of the checker's findings.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use super::event::{Bytes, Verb};
use super::operation::Operation;
use super::shadow::Access;
use crate::base::address_space::ADDRESS_SPACE;
use crate::base::error::{Error, ErrorCode};

/// A collective allocation, as one rank knows it.
pub(super) struct Block {
    pub range: Range<u64>,
    pub made: Arc<str>,
    pub freed: Option<Arc<str>>,
}

/// Lets each pair of lines be reported once.
#[derive(Default)]
pub(super) struct Findings(HashSet<[Arc<str>; 2]>);

impl Findings {
    pub fn count(&self) -> u64 {
        self.0.len() as u64
    }

    pub fn is_new(&mut self, first: &Arc<str>, second: &Arc<str>) -> bool {
        self.0.insert([first.min(second).clone(), first.max(second).clone()])
    }
}

fn name(Operation { rank, verb, site, .. }: &Operation) -> String {
    let verb = match verb {
        Verb::Put => "put",
        Verb::Get => "get",
        Verb::Atomic => "atomic",
        Verb::Signal => "signal",
        Verb::Load => "load",
        Verb::Store => "store",
    };
    format!("rank {rank}'s {verb} at {site}")
}

fn place(Bytes { rank, segment, start, length }: Bytes, block: Option<&Block>) -> String {
    let within = match block {
        Some(block) => format!("offset {} of the allocation made at {}", start - block.range.start, block.made),
        None if segment == ADDRESS_SPACE => format!("the address {start:#x}"),
        None => format!("offset {start} of segment {segment}"),
    };
    let plural = if length == 1 { "" } else { "s" };
    format!("{length} byte{plural} on rank {rank}, at {within}")
}

pub(super) fn race(old: &Access, new: &Access, bytes: Bytes, block: Option<&Block>) -> Error {
    let (first, second) = (name(&old.operation), name(&new.operation));
    let late = [old, new].into_iter().find_map(|it| Some((name(&it.operation), it.operation.missed.get()?)));
    let is_own = old.operation.rank == new.operation.rank && old.operation.stream.is_some();
    let fix = match late {
        _ if !old.mode.covers(super::Mode::Read) && !new.mode.covers(super::Mode::Read) => {
            "give all atomics on a word the same type and domain, or order them".into()
        }
        _ if is_own && old.is_lent => format!("{first} still had this buffer; wait for it, or flush, first"),
        Some((operation, call)) => format!("{operation} was not complete at {call}; flush before it"),
        None if is_own => format!("{first} was not complete; wait for it, or flush, before the second"),
        None => "complete the one, and order the other after it with a barrier, a lock or a signal".into(),
    };
    Error::new(ErrorCode::DataRace, format!("nothing orders {first} and {second}"))
        .evidence(place(bytes, block))
        .fix(fix)
}

pub(super) fn use_of_freed(operation: &Operation, bytes: Bytes, block: &Block, freed: &str) -> Error {
    let inside = Bytes { start: bytes.start.max(block.range.start), ..bytes };
    Error::new(ErrorCode::DataRace, format!("{} uses memory that was freed at {freed}", name(operation)))
        .evidence(place(inside, Some(block)))
        .fix("free it only after its last use")
}

/// Each member is its rank, its type and its site.
pub(super) fn other_elements(members: [&(u32, Arc<str>, Arc<str>); 2]) -> Error {
    let [first, second] = members.map(|(rank, element, site)| format!("rank {rank} has `{element}` at {site}"));
    Error::new(ErrorCode::DataRace, format!("the elements of a collective differ: {first}, and {second}"))
        .fix("give every member's call the same type")
}

pub(super) fn unsent(rank: u32, items: u64, site: &str, is_read: bool) -> Error {
    let summary = match is_read {
        true => format!("rank {rank} reads its part of a map at {site}, with {items} of its changes still unsent"),
        false => format!(
            "{items} items of rank {rank}'s aggregator, made at {site}, were unsent when it was dropped, and no quiesce followed"
        ),
    };
    Error::new(ErrorCode::DataRace, summary).fix("call `quiesce` after the last push; a barrier sends nothing")
}
