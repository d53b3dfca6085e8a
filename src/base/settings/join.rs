//! The part of the table of settings that concerns forming a job.

use super::Entry;

pub(super) const ALL: &[&dyn Entry] = &[];
