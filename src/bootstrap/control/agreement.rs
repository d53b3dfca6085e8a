//! The step that init and attach are made of: an all-gather in which each rank gives a value or an error.

use std::marker::PhantomData;
use std::os::fd::BorrowedFd;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Control;
use super::steps::SideWork;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::framing::to_bytes;
use crate::bootstrap::table::Table;

/// Every rank's value, in a table that the host's ranks share. Each is decoded only when it is asked for.
pub(crate) struct Gathered<T>(Table, PhantomData<T>);

impl<T: DeserializeOwned> Gathered<T> {
    pub fn get(&self, rank: usize) -> Result<T> {
        self.0.get(rank).ok_or_else(out_of_step)
    }

    /// Each value once, in the order of the lowest ranks that gave them.
    pub fn distinct(&self) -> Result<Vec<T>> {
        (0..self.0.count()).map(|number| self.0.value(number).ok_or_else(out_of_step)).collect()
    }

    /// The place of `rank`'s value among the [`distinct`](Gathered::distinct) ones.
    pub fn number_of(&self, rank: usize) -> usize {
        self.0.number_of(rank)
    }

    fn by_rank(&self) -> Result<Vec<T>> {
        (0..self.0.size()).map(|rank| self.get(rank)).collect()
    }
}

impl Control {
    /// Collective: gives every rank all the values or, if any rank failed, the same merged error. What it costs follows
    /// the number of distinct values, so with `()` it is a plain reduction.
    pub fn gather<T: Serialize>(&self, mine: Result<T>) -> Result<Gathered<T>> {
        self.gather_with(mine, None)
    }

    /// Like [`gather`](Control::gather), and calls `answer` whenever `socket` is readable. Where every rank has such work,
    /// polling for it would make the cost of the step grow with the square of the ranks that share a CPU.
    pub fn gather_answering<T: Serialize>(
        &self,
        mine: Result<T>,
        socket: BorrowedFd<'_>,
        answer: &mut dyn FnMut(),
    ) -> Result<Gathered<T>> {
        self.gather_with(mine, Some(SideWork { work: answer, socket: Some(socket) }))
    }

    /// Like [`gather`](Control::gather), for a caller that needs every value, by rank.
    pub fn agree<T: Serialize + DeserializeOwned>(&self, mine: Result<T>) -> Result<Vec<T>> {
        self.gather(mine)?.by_rank()
    }

    /// Like [`agree`](Control::agree), and calls `idle` about every millisecond while it waits.
    pub fn agree_while<T: Serialize + DeserializeOwned>(
        &self,
        mine: Result<T>,
        idle: &mut dyn FnMut(),
    ) -> Result<Vec<T>> {
        self.gather_with(mine, Some(SideWork { work: idle, socket: None }))?.by_rank()
    }

    fn gather_with<T: Serialize>(&self, mine: Result<T>, idle: Option<SideWork<'_>>) -> Result<Gathered<T>> {
        match self.exchange(mine.map(|value| to_bytes(&value)), idle)? {
            Ok(table) => Ok(Gathered(table, PhantomData)),
            Err(merged) => Err(self.confirm(merged)),
        }
    }

    /// Collective: `error`, unless a rank has died. One that dies after giving its part makes others fail in ways that
    /// do not name it, and cannot take part in this further gather.
    pub(in crate::bootstrap) fn confirm(&self, error: Error) -> Error {
        self.exchange(Ok(Vec::new()), None).err().unwrap_or(error)
    }
}

fn out_of_step() -> Error {
    Error::new(ErrorCode::CollectiveMismatch, "ranks are in different steps of init or attach")
}
