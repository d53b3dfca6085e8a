//! The ibv conduit's part of the table of settings.

use super::Entry;

pub(super) const ALL: &[&dyn Entry] = &[];
