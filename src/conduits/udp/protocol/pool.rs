//! Buffers for datagrams, shared by all of a lane's peers so that memory follows the traffic and not the size of the job.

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
    /// A batch of departures points into buffers, so those that come back are neither freed nor used again yet.
    is_withholding: bool,
    /// Oldest first. They do not count as lent, since no acknowledgement will follow their release.
    withheld: Vec<Vec<u8>>,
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
        if self.is_withholding { self.withheld.push(buffer) } else { self.keep(buffer) }
    }

    #[inline]
    fn keep(&mut self, buffer: Vec<u8>) {
        if self.spare < SPARE {
            self.spare += buffer.capacity();
            self.free[usize::from(buffer.capacity() >= LARGE)].push(buffer);
        }
    }

    #[inline]
    pub fn start_withholding(&mut self) {
        self.is_withholding = true;
    }

    #[inline]
    pub fn withheld(&self) -> usize {
        self.withheld.len()
    }

    /// Releases the oldest `count` of the buffers withheld.
    #[cold]
    pub fn release_withheld(&mut self, count: usize) {
        let rest = self.withheld.split_off(count);
        std::mem::replace(&mut self.withheld, rest).into_iter().for_each(|buffer| self.keep(buffer));
    }

    #[inline]
    pub fn stop_withholding(&mut self) {
        self.is_withholding = false;
        if !self.withheld.is_empty() {
            self.release_withheld(self.withheld.len());
        }
    }

    /// Counts datagrams that need a buffer only while they are sent, until the `refund`.
    #[inline]
    pub fn charge(&mut self, bytes: usize) {
        self.lent += bytes;
    }

    #[inline]
    pub fn refund(&mut self, bytes: usize) {
        self.lent -= bytes;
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
