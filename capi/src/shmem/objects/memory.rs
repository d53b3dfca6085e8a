//! Symmetric memory: which segment a local address lies in, and where that is on another PE.

use std::ops::Range;

use farside::raw::Shareable;
use farside::{GlobalPtr, GlobalSlice, Job, Segment};

use super::globals::Image;
use crate::base::error::{Fault, Result, fault};

/// `struct farside_shmem_window`, for the heap and for the global variables: the bytes that are mapped, and the first.
pub type Windows = [[usize; 2]; 2];

pub struct SymmetricMemory {
    job: &'static Job,
    /// This PE's addresses in each segment. The heap is first.
    regions: Vec<(Range<usize>, Segment)>,
    constants: Vec<Range<usize>>,
}

impl SymmetricMemory {
    /// Collective. The job's first segment is the heap.
    pub fn attach(job: &'static Job, variables: &'static [Shareable]) -> Result<SymmetricMemory> {
        let mut memory = SymmetricMemory { job, regions: Vec::new(), constants: Image::find().constants };
        // SAFETY: the executable's variables last as long as the process, and the program has asked for this.
        let attached = variables.iter().map(|pages| unsafe { job.raw().attach_shareable(pages) });
        for segment in [Ok(Segment::FIRST)].into_iter().chain(attached) {
            let segment = segment?;
            let [bytes, first] = memory.window(segment, job.rank());
            memory.regions.push((first..first + bytes, segment));
        }
        Ok(memory)
    }

    pub fn heap(&self) -> Range<usize> {
        self.regions[0].0.clone()
    }

    /// This PE's own addresses of what [`windows`](SymmetricMemory::windows) describes.
    pub fn own_addresses(&self) -> [usize; 2] {
        self.windows(self.job.rank()).map(|[_, first]| first)
    }

    pub fn windows(&self, rank: usize) -> Windows {
        [0, 1].map(|index| self.regions.get(index).map_or([0; 2], |&(_, segment)| self.window(segment, rank)))
    }

    /// Whether this PE has all the symmetric memory of all PEs mapped.
    pub fn is_all_here(&self) -> bool {
        (0..self.job.size()).all(|rank| self.regions.iter().all(|&(_, segment)| self.window(segment, rank)[1] != 0))
    }

    fn window(&self, segment: Segment, rank: usize) -> [usize; 2] {
        let mapped = self.job.segment::<u8>(segment, rank).and_then(|whole| self.job.local_address(whole));
        mapped.ok().flatten().map_or([0; 2], |bytes| [bytes.len(), bytes.expose_provenance()])
    }

    /// What `length` bytes at this PE's `address` are on the PE with this rank.
    #[inline(always)]
    pub fn locate(&self, address: usize, length: usize, rank: usize) -> Result<GlobalSlice<u8>> {
        let Some((own, segment)) = self.regions.iter().find(|(own, _)| own.contains(&address)) else {
            return Err(not_symmetric(address));
        };
        let (whole, offset) = (self.job.segment::<u8>(*segment, rank)?, address - own.start);
        match offset.checked_add(length).filter(|&end| end <= whole.len()) {
            Some(end) => Ok(whole.slice(offset..end)),
            None => Err(past_the_end(address, length, *segment, rank)),
        }
    }

    #[inline(always)]
    pub fn word<T>(&self, address: usize, rank: usize) -> Result<GlobalPtr<T>> {
        Ok(self.locate(address, size_of::<T>(), rank)?.cast().at(0))
    }

    /// A number for a symmetric address that is the same on every PE.
    pub fn symmetric_name(&self, address: usize) -> Result<u64> {
        let index =
            self.regions.iter().position(|(own, _)| own.contains(&address)).ok_or_else(|| not_symmetric(address))?;
        Ok((index as u64) << 56 | (address - self.regions[index].0.start) as u64)
    }

    /// Whether these bytes are constants of the executable's, and so are the same on every PE.
    #[inline]
    pub fn is_constant(&self, address: usize, length: usize) -> bool {
        self.constants.iter().any(|part| part.contains(&address) && length <= part.end - address)
    }
}

#[cold]
fn not_symmetric(address: usize) -> Fault {
    fault!(OutOfBounds, "the address {address:#x} is not symmetric").with_fix(
        "use memory from shmem_malloc, or a writable global or static variable of the executable; the stack, malloc and \
         shared libraries' variables are private",
    )
}

#[cold]
fn past_the_end(address: usize, length: usize, segment: Segment, rank: usize) -> Fault {
    let what = if segment == Segment::FIRST { "symmetric heap" } else { "global variables" };
    fault!(OutOfBounds, "{length} bytes at {address:#x} reach past the end of the {what} of PE {rank}")
}
