//! Lets a rank that has dropped its job say why, under a launcher that kills all ranks when one fails.
//!
//! A program prints its error only after its destructors, and by then the other ranks have `PEER_LOST`. So their exits
//! wait for its process to end. It keeps its status server's socket open until then, which tells them.

use std::io::{self, Read};
use std::sync::Once;
use std::time::Duration;

use parking_lot::Mutex;
use socket2::{Socket, Type};

use super::directory::{Contact, Token};
use crate::base::clock::Moment;
use crate::base::descriptors::Guarded;

/// How long a rank that has dropped its job has to end by itself.
pub const DROPPED_PATIENCE: Duration = Duration::from_secs(30);
const INTERVAL: Duration = Duration::from_millis(50);

static DROPPED: Mutex<Option<DroppedRank>> = Mutex::new(None);

enum DroppedRank {
    ThisProcess { _listener: Option<Guarded<Socket>> },
    Other { token: Token, contact: Contact, awaited_by: u32 },
}

/// This rank has dropped its job. It waits for no other, since that one might wait in turn.
pub(super) fn keep_listening(listener: Option<Guarded<Socket>>) {
    *DROPPED.lock() = Some(DroppedRank::ThisProcess { _listener: listener });
}

/// The rank at `contact` has dropped its job.
pub(super) fn await_at_exit(token: Token, contact: Contact) {
    extern "C" fn hook() {
        await_dropped_rank();
    }
    static AT_EXIT: Once = Once::new();
    // SAFETY: the function stays valid for as long as the library is loaded, and does not unwind.
    AT_EXIT.call_once(|| _ = unsafe { libc::atexit(hook) });
    DROPPED.lock().get_or_insert(DroppedRank::Other { token, contact, awaited_by: std::process::id() });
}

/// The process goes on to another job.
pub(super) fn forget() {
    *DROPPED.lock() = None;
}

/// For a process that is about to end.
pub(super) fn await_dropped_rank() {
    let is_awaited =
        |dropped: &mut _| matches!(*dropped, DroppedRank::Other { awaited_by, .. } if awaited_by == std::process::id());
    let dropped = DROPPED.try_lock().and_then(|mut dropped| dropped.take_if(is_awaited));
    let Some(DroppedRank::Other { token, contact, .. }) = dropped else { return };
    let deadline = Moment::now() + DROPPED_PATIENCE;
    // Nobody accepts the connection, so it is reset when that process ends, and the next one is refused.
    let hold_connection = |patience| {
        let address = token.address(contact)?;
        let socket = Socket::new(address.domain(), Type::STREAM, None)?;
        socket.connect_timeout(&address, patience)?;
        socket.set_read_timeout(Some(patience.max(INTERVAL)))?;
        (&socket).read(&mut [0])
    };
    while let Some(patience) = deadline.rest() {
        if hold_connection(patience).is_err_and(|cause| cause.kind() == io::ErrorKind::ConnectionRefused) {
            return;
        }
        std::thread::sleep(INTERVAL);
    }
}
