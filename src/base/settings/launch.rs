//! The part of the table of settings that concerns `farside run`.

use super::Entry;

pub(super) const ALL: &[&dyn Entry] = &[];
