//! The one value that a launcher or an embedder carries from rank 0 to the others: a secret, and rank 0's addresses.
//!
//! It is text without spaces, and keeps its form in every version, so that ranks of two builds still meet and can say
//! that they differ.

use super::address::{self, LONGEST_LIST, Place};
use super::key::random_name;
use super::listener::Listener;
use super::poller::Poller;
use crate::base::error::{Error, ErrorCode, Result};

/// The most bytes in a ticket.
pub(super) const LONGEST: usize = "farside-".len() + 32 + 1 + LONGEST_LIST;
/// What rank 0 sends if it cannot make a ticket.
pub(super) const VOID: &str = "void";

/// Opens rank 0's listener, and writes the ticket to it.
pub(super) fn issue(poller: &Poller) -> Result<(Listener, String)> {
    let ips = address::offered(None)?;
    let failed = |cause| Error::system("listen for other ranks", cause);
    let (listener, root) = match ips[..] {
        // A host without a network may not even have loopback.
        [_loopback] => {
            let place = Place::Abstract(random_name()?);
            (Listener::open(&place, poller).map_err(failed)?, place.to_string())
        }
        _ => {
            let listener = address::everywhere(0, |place| Listener::open(place, poller)).map_err(failed)?;
            let root = address::list(&ips, listener.port());
            (listener, root)
        }
    };
    Ok((listener, format!("{}/{root}", random_name()?)))
}

/// The secret and the value of `FARSIDE_ROOT`.
pub(super) fn read(ticket: &str) -> Result<(&str, &str)> {
    ticket.split_once('/').ok_or_else(|| {
        Error::new(ErrorCode::RootUnreachable, "rank 0 could not listen for the other ranks")
            .fix("look at rank 0's error for the cause")
    })
}
