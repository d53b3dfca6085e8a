//! An access region: the implicit operations that a thread started between its two ends, by category.

use farside::Group;
use farside::raw::Implicit;

use crate::base::error::OrEndJob;
use crate::base::job::job;

/// In the order of their bits in `gex_EC_t`.
pub const KINDS: [Implicit; 4] = [Implicit::Puts, Implicit::SourceReuse, Implicit::Gets, Implicit::Atomics];
pub const SOURCE_REUSE: u32 = 1 << 1;
pub const ALL_CATEGORIES: u32 = (1 << KINDS.len()) - 1;

/// A group for each of [`KINDS`].
#[derive(Default)]
pub struct Region(pub [Group; KINDS.len()]);

impl Region {
    pub fn has_happened(&self, categories: u32) -> bool {
        let mut events = among(&self.0, categories).flat_map(Group::events);
        events.all(|&event| job().raw().has_happened(event).or_end_job())
    }

    pub fn wait(&self, categories: u32) {
        among(&self.0, categories).for_each(|group| job().raw().wait_polling(group.events()).or_end_job());
    }
}

pub fn among<T>(each: &[T; KINDS.len()], categories: u32) -> impl Iterator<Item = &T> {
    each.iter().enumerate().filter(move |(bit, _)| categories >> bit & 1 == 1).map(|(_, item)| item)
}
