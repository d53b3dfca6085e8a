//! The messages of one class that have arrived, packed one after another until they are delivered.

use crate::base::lane::Lane;
use crate::conduits::conduit::Incoming;

/// What a message of `length` bytes takes from its class's credit: the bytes that it fills here.
pub fn cost(length: usize) -> u32 {
    8 + length.next_multiple_of(8) as u32
}

/// Each message is a word with its source, tag and length, then its bytes in whole words.
#[derive(Default)]
pub struct Inbox(Vec<u64>);

impl Inbox {
    /// The words that an empty inbox may keep allocated.
    const KEPT: usize = 64 << 10;

    #[inline]
    pub fn push(&mut self, source: usize, tag: u16, bytes: &[u8]) {
        self.0.push((source as u64) << 32 | u64::from(tag) << 16 | bytes.len() as u64);
        let start = self.0.len();
        self.0.resize(start + bytes.len().div_ceil(8), 0);
        bytemuck::cast_slice_mut(&mut self.0[start..])[..bytes.len()].copy_from_slice(bytes);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn clear(&mut self) {
        self.0.clear();
        self.0.shrink_to(Self::KEPT);
    }

    pub fn trim(&mut self) {
        self.0.shrink_to_fit();
    }

    pub fn iter(&self, lane: Lane) -> impl Iterator<Item = Incoming<'_>> {
        let mut words = &self.0[..];
        std::iter::from_fn(move || {
            let head = *words.split_off_first()?;
            let length = usize::from(head as u16);
            let bytes = &bytemuck::cast_slice(words.split_off(..length.div_ceil(8))?)[..length];
            Some(Incoming { source: (head >> 32) as usize, lane, tag: (head >> 16) as u16, bytes })
        })
    }
}
