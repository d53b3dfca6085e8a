//! Local memory that the conduit has registered.

use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use bytemuck::Pod;

use super::Memory;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::memory::Mapping;
use crate::core::engine::Engine;

/// Zeroed private memory that RDMA reads and writes without a copy. It is an ordinary slice on every conduit.
///
/// ```
/// let job = farside::init()?;
/// let mut buffer = job.buffer::<u64>(1024)?;
/// buffer.fill(7);
/// job.put(job.alloc(1024)?.on(0), &buffer)?;
/// drop(buffer);
/// # job.finalize()?;
/// # Ok::<(), farside::Error>(())
/// ```
pub struct Buffer<'job, T> {
    engine: &'job Engine,
    memory: Mapping,
    values: NonNull<[T]>,
}

// SAFETY: a buffer owns its values as a `Vec` does.
unsafe impl<T: Send> Send for Buffer<'_, T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for Buffer<'_, T> {}

impl Memory {
    pub fn buffer<T: Pod>(&self, count: usize) -> Result<Buffer<'_, T>> {
        let layout = std::alloc::Layout::array::<T>(count).ok().filter(|layout| layout.align() <= 4096);
        let layout = layout
            .ok_or_else(|| Error::new(ErrorCode::BadArgument, format!("no buffer can hold {count} such elements")))?;
        let length = layout.size().max(1);
        let memory = Mapping::private(length)?;
        if let Some(rdma) = self.engine.routes.rdma() {
            // SAFETY: the buffer unregisters the memory before it unmaps it, or leaks both.
            unsafe { rdma.register_buffer(memory.at(0), length) }?;
        }
        let values = NonNull::slice_from_raw_parts(memory.base().cast(), count);
        Ok(Buffer { engine: &self.engine, memory, values })
    }
}

impl<T> Deref for Buffer<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the mapping is private, aligned and large enough, and any bytes are a valid `Pod`.
        unsafe { self.values.as_ref() }
    }
}

impl<T> DerefMut for Buffer<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`.
        unsafe { self.values.as_mut() }
    }
}

impl<T> Drop for Buffer<'_, T> {
    fn drop(&mut self) {
        if let Some(rdma) = self.engine.routes.rdma().filter(|_| !self.engine.is_forked()) {
            rdma.unregister(self.memory.at(0));
        }
    }
}
