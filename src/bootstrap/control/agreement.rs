//! The step that init and attach are made of: an all-gather in which each rank gives a value or an error.

use std::os::fd::BorrowedFd;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Control;
use super::steps::SideWork;
use crate::base::error::{Error, ErrorCode, Result, merge};
use crate::bootstrap::arrivals::Arrivals;
use crate::bootstrap::link::encode;

impl Control {
    /// Collective: gives every rank all the values by rank or, if any rank failed, the same merged error.
    pub fn agree<T: Serialize + DeserializeOwned>(&self, mine: Result<T>) -> Result<Vec<T>> {
        self.agree_with(mine, None)
    }

    /// Like [`agree`](Control::agree), and calls `idle` about every millisecond while it waits.
    pub fn agree_while<T: Serialize + DeserializeOwned>(
        &self,
        mine: Result<T>,
        idle: &mut dyn FnMut(),
    ) -> Result<Vec<T>> {
        self.agree_with(mine, Some(SideWork { work: idle, socket: None }))
    }

    /// Like [`agree`](Control::agree), and calls `answer` whenever `socket` is readable. Where every rank has such work,
    /// polling for it would make the cost of the step grow with the square of the ranks that share a CPU.
    pub fn agree_answering<T: Serialize + DeserializeOwned>(
        &self,
        mine: Result<T>,
        socket: BorrowedFd<'_>,
        answer: &mut dyn FnMut(),
    ) -> Result<Vec<T>> {
        self.agree_with(mine, Some(SideWork { work: answer, socket: Some(socket) }))
    }

    fn agree_with<T: Serialize + DeserializeOwned>(
        &self,
        mine: Result<T>,
        idle: Option<SideWork<'_>>,
    ) -> Result<Vec<T>> {
        let parts = self.gather(encode(&mine), idle)?;
        let garbled = |_| Error::new(ErrorCode::CollectiveMismatch, "ranks are in different steps of init or attach");
        let (mut values, mut failures) = (Vec::with_capacity(self.size()), Vec::new());
        for (rank, part) in parts.iter().enumerate() {
            match postcard::from_bytes::<Result<T>>(part).map_err(garbled)? {
                Ok(value) => values.push(value),
                Err(error) => failures.push((rank, self.host_of(rank), error)),
            }
        }
        let mut state = self.state.lock();
        state.admission.agreements += 1;
        state.admission.arrivals.iter_mut().for_each(Arrivals::close);
        drop(state);
        merge(failures).map_or(Ok(values), |error| Err(self.confirm(error)))
    }

    /// Collective: `error`, unless a rank has died. One that dies after giving its part makes others fail in ways that
    /// do not name it, and cannot take part in this further gather.
    pub(in crate::bootstrap) fn confirm(&self, error: Error) -> Error {
        self.gather(Vec::new(), None).err().unwrap_or(error)
    }
}
