//! Lets a rank that has dropped its job say why, under a launcher that kills all ranks when one fails.
//!
//! A program prints its error only after its destructors, and by then the other ranks have `PEER_LOST`. So their exits
//! wait for its process to end. It keeps its desk's socket open until then, which tells them.

use std::sync::Once;
use std::time::Duration;

use parking_lot::Mutex;
use socket2::Socket;

use super::desk::{Calls, Contact, Question, Silence, Token};
use crate::base::clock::Moment;
use crate::base::descriptors::Guarded;

/// How long a rank that has dropped its job has to end by itself.
pub const LEAVER_PATIENCE: Duration = Duration::from_secs(30);
const INTERVAL: Duration = Duration::from_millis(50);

static LEAVER: Mutex<Option<Leaver>> = Mutex::new(None);

enum Leaver {
    ThisProcess { _listener: Option<Guarded<Socket>> },
    Other { token: Token, contact: Contact, awaited_by: u32 },
}

/// This rank has dropped its job. It waits for no other, since that one might wait in turn.
pub(super) fn stay_visible(listener: Option<Guarded<Socket>>) {
    *LEAVER.lock() = Some(Leaver::ThisProcess { _listener: listener });
}

/// The rank at `contact` has dropped its job.
pub(super) fn await_at_exit(token: Token, contact: Contact) {
    extern "C" fn hook() {
        await_leaver();
    }
    static AT_EXIT: Once = Once::new();
    // SAFETY: the function stays valid for as long as the library is loaded, and does not unwind.
    AT_EXIT.call_once(|| _ = unsafe { libc::atexit(hook) });
    LEAVER.lock().get_or_insert(Leaver::Other { token, contact, awaited_by: std::process::id() });
}

/// The process goes on to another job.
pub(super) fn forget() {
    *LEAVER.lock() = None;
}

/// For a process that is about to end.
pub(super) fn await_leaver() {
    let is_awaited =
        |leaver: &mut _| matches!(*leaver, Leaver::Other { awaited_by, .. } if awaited_by == std::process::id());
    let leaver = LEAVER.try_lock().and_then(|mut leaver| leaver.take_if(is_awaited));
    let Some(Leaver::Other { token, contact, .. }) = leaver else { return };
    let Ok(mut calls) = Calls::new(token) else { return };
    let deadline = Moment::now() + LEAVER_PATIENCE;
    while !deadline.has_passed() {
        calls.ask(contact, Question::Directory, deadline - Moment::now());
        if calls.next().is_some_and(|(.., outcome)| matches!(outcome, Err(Silence::Refused))) {
            return;
        }
        std::thread::sleep(INTERVAL);
    }
}
