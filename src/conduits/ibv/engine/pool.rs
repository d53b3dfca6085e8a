//! Registered buffers of one size, for receives and for bouncing.

use super::regions::Keys;

/// A pool grows by about this much.
pub const CHUNK_BYTES: usize = 256 << 10;

#[derive(Clone, Copy)]
pub struct PoolBuffer {
    pub address: usize,
    pub index: u32,
    chunk: u32,
}

/// Memory for a pool, registered on every rail. It stays so as long as the conduit lives.
pub struct Chunk {
    pub base: usize,
    pub keys: Keys,
    pub buffers: usize,
}

pub struct Pool {
    /// The bytes in a buffer: whole cache lines.
    pub size: usize,
    all: Vec<PoolBuffer>,
    /// A stack, so that the buffer used last, and still in the cache, is used next.
    free: Vec<PoolBuffer>,
    chunks: Vec<Keys>,
}

impl Pool {
    pub fn new(size: usize) -> Pool {
        Pool { size, all: Vec::new(), free: Vec::new(), chunks: Vec::new() }
    }

    pub fn add(&mut self, Chunk { base, keys, buffers }: Chunk) {
        let (first, chunk) = (self.all.len(), self.chunks.len() as u32);
        let buffer = |place| PoolBuffer { address: base + place * self.size, index: (first + place) as u32, chunk };
        self.all.extend((0..buffers).map(buffer));
        self.free.extend(self.all[first..].iter().rev());
        self.chunks.push(keys);
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.free.is_empty()
    }

    #[inline]
    pub fn take(&mut self) -> Option<PoolBuffer> {
        self.free.pop()
    }

    #[inline]
    pub fn give(&mut self, buffer: PoolBuffer) {
        self.free.push(buffer);
    }

    #[inline]
    pub fn buffer(&self, index: u32) -> PoolBuffer {
        self.all[index as usize]
    }

    #[inline]
    pub fn keys(&self, buffer: PoolBuffer) -> &Keys {
        &self.chunks[buffer.chunk as usize]
    }
}
