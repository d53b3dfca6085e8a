//! The limits of one process that bound its shared memory, apart from the memory itself.

use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};

use super::memory;

/// All in bytes. `None` is no limit.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Limits {
    /// What `ulimit -v` leaves.
    pub address_space: Option<u64>,
    /// `ulimit -f`, which also applies to a file in memory.
    pub file_size: Option<u64>,
    /// The free space in `/dev/shm`, if shared memory has to come from there.
    pub dev_shm: Option<u64>,
    /// The address space in use, or 0 without `/proc`.
    pub mapped: u64,
}

impl Limits {
    pub fn probe() -> Limits {
        let mapped = mapped_bytes();
        Limits {
            address_space: getrlimit(Resource::As).current.map(|limit| limit.saturating_sub(mapped)),
            file_size: getrlimit(Resource::Fsize).current,
            dev_shm: memory::room_without_memfd(),
            mapped,
        }
    }

    /// These limits as they would be now, if the process had grown since as this one has since it had `own`.
    pub fn grown_like(self, own: Limits) -> Limits {
        let growth = mapped_bytes() as i64 - own.mapped as i64;
        Limits { address_space: self.address_space.map(|free| free.saturating_add_signed(-growth)), ..self }
    }
}

fn mapped_bytes() -> u64 {
    let pages = || std::fs::read_to_string("/proc/self/statm").ok()?.split(' ').next()?.parse::<u64>().ok();
    pages().unwrap_or(0) * rustix::param::page_size() as u64
}
