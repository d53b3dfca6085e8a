//! The calls that somebody still waits for, by number, and their outcomes once they have come.

use std::task::Waker;

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::base::error::Result;

/// The call number of a message that wants no reply.
pub(crate) const NO_REPLY: u32 = 0;

#[derive(Default)]
pub(crate) struct Calls(Mutex<Table>);

#[derive(Default)]
struct Table {
    outcomes: HashMap<u32, Option<Result<Vec<u8>>>>,
    /// Those of the calls that tasks await.
    wakers: HashMap<u32, Waker>,
    /// How many of those have been completed.
    woken: u64,
    last_number: u32,
}

/// Wakers are woken and dropped outside the lock, since either may end a task and so close its call.
impl Calls {
    pub fn open(&self) -> u32 {
        let mut table = self.0.lock();
        loop {
            let number = table.last_number.wrapping_add(1);
            table.last_number = number;
            if number != NO_REPLY && !table.outcomes.contains_key(&number) {
                table.outcomes.insert(number, None);
                return number;
            }
        }
    }

    pub fn has_outcome(&self, number: u32) -> bool {
        self.0.lock().outcomes.get(&number).is_some_and(Option::is_some)
    }

    pub fn is_awaited(&self, number: u32) -> bool {
        self.0.lock().wakers.contains_key(&number)
    }

    /// Forgets a call, and gives its outcome if that has come.
    pub fn close(&self, number: u32) -> Option<Result<Vec<u8>>> {
        let mut table = self.0.lock();
        let (outcome, _waker) = (table.outcomes.remove(&number), table.wakers.remove(&number));
        drop(table);
        outcome.flatten()
    }

    /// Says whether it woke a task. It gives back an error that nobody waits for, since that is still news.
    pub fn complete(&self, number: u32, outcome: Result<Vec<u8>>) -> Result<bool> {
        let mut table = self.0.lock();
        let Some(slot) = table.outcomes.get_mut(&number) else { return outcome.map(|_| false) };
        *slot = Some(outcome);
        let Some(waker) = table.wakers.remove(&number) else { return Ok(false) };
        table.woken += 1;
        drop(table);
        waker.wake();
        Ok(true)
    }

    /// The caller looks for the outcome afterwards.
    pub fn wake_on_reply(&self, number: u32, waker: Waker) {
        let before = self.0.lock().wakers.insert(number, waker);
        drop(before);
    }

    /// If any call is awaited, a number that changes whenever one is completed.
    pub fn awaited(&self) -> Option<u64> {
        let table = self.0.lock();
        (!table.wakers.is_empty()).then_some(table.woken)
    }

    pub fn take_wakers(&self) -> impl Iterator<Item = Waker> + use<> {
        std::mem::take(&mut self.0.lock().wakers).into_values()
    }
}
