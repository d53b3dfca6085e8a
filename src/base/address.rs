//! The name of a byte in the global address space.

/// A rank, one of its segments, and an offset into that segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Address {
    pub rank: usize,
    pub segment: u32,
    pub offset: u64,
}

impl Address {
    /// The address `bytes` further on, within a range whose bounds have been checked.
    pub fn advance(self, bytes: usize) -> Address {
        Address { offset: self.offset + bytes as u64, ..self }
    }
}
