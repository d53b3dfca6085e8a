//! Buffers for datagrams, shared by all peers so that memory follows the traffic and not the size of the job.

/// The most bytes kept for reuse.
const SPARE: usize = 4 << 20;
/// Buffers for trains are kept apart from those for single datagrams, so that neither is used for the other.
const LARGE: usize = 16 << 10;

#[derive(Default)]
pub struct Pool {
    /// The last one returned is the first one taken: it is the likeliest to be in the cache.
    free: [Vec<Vec<u8>>; 2],
    spare: usize,
    lent: usize,
}

impl Pool {
    /// An empty buffer that holds `capacity` bytes, and must not be grown.
    #[inline]
    pub fn take(&mut self, capacity: usize) -> Vec<u8> {
        let mut buffer = self.free[usize::from(capacity >= LARGE)].pop().unwrap_or_default();
        self.spare -= buffer.capacity();
        buffer.clear();
        buffer.reserve_exact(capacity);
        self.lent += buffer.capacity();
        buffer
    }

    #[inline]
    pub fn give(&mut self, buffer: Vec<u8>) {
        self.lent -= buffer.capacity();
        if self.spare < SPARE {
            self.spare += buffer.capacity();
            self.free[usize::from(buffer.capacity() >= LARGE)].push(buffer);
        }
    }

    /// The bytes of the buffers in use.
    pub fn lent(&self) -> usize {
        self.lent
    }

    /// Frees the spare buffers.
    pub fn trim(&mut self) {
        (self.free, self.spare) = Default::default();
    }
}
