//! Teams, and the numbers that are their handles. No number is used twice, so a stale handle is an error.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use farside::Job;
use parking_lot::{Mutex, RwLock};

use super::memory::{SymmetricMemory, Windows};
use crate::base::error::{Fault, Result, fault};

/// `shmem_team_t`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub struct Handle(usize);

impl Handle {
    pub const INVALID: Handle = Handle(0);
    pub const WORLD: Handle = Handle(1);
    pub const SHARED: Handle = Handle(2);
}

pub struct Team {
    pub handle: Handle,
    pub members: farside::Team<'static>,
    /// The `num_contexts` that the program asked for. Any number can be made.
    pub contexts: c_int,
    windows: OnceLock<Vec<Windows>>,
}

impl Team {
    /// The rank in the job of the member `pe`.
    #[inline(always)]
    pub fn rank_of(&self, pe: c_int) -> Result<usize> {
        match pe as usize {
            member if member >= self.members.size() => Err(self.no_such_pe(pe)),
            member if self.handle == Handle::WORLD => Ok(member),
            member => Ok(self.members.job_rank(member)?),
        }
    }

    #[cold]
    fn no_such_pe(&self, pe: c_int) -> Fault {
        let whose = if self.handle == Handle::WORLD { "job" } else { "team" };
        fault!(NoSuchRank, "there is no PE {pe}: the {whose} has PEs 0 to {}", self.members.size() - 1)
    }

    /// By member. Only a neighbour's entry is written, so the fresh pages of the others cost nothing.
    pub fn windows(&self, job: &Job, memory: &SymmetricMemory) -> &[Windows] {
        self.windows.get_or_init(|| {
            let mut windows = vec![[[0; 2]; 2]; self.members.size()];
            let neighbours = job.host_ranks().iter().filter_map(|&rank| Some((self.members.team_rank(rank)?, rank)));
            neighbours.for_each(|(pe, rank)| windows[pe] = memory.windows(rank));
            windows
        })
    }
}

/// The first PE, the step and the number of an active set, and what tells concurrent calls on it apart.
pub type ActiveSet = [u64; 4];

pub struct Teams {
    pub world: Arc<Team>,
    all: RwLock<BTreeMap<Handle, Arc<Team>>>,
    latest: AtomicUsize,
    pub active_sets: Mutex<BTreeMap<ActiveSet, Handle>>,
}

impl Teams {
    /// Collective.
    pub fn predefined(job: &'static Job, memory: &SymmetricMemory) -> Result<Teams> {
        let world =
            Arc::new(Team { handle: Handle::WORLD, members: job.world(), contexts: 0, windows: OnceLock::new() });
        let (all, latest) = (RwLock::new([(Handle::WORLD, world.clone())].into()), AtomicUsize::new(Handle::WORLD.0));
        let teams = Teams { world, all, latest, active_sets: Mutex::default() };
        let first_mapped = job.host_ranks().iter().find(|&&rank| memory.windows(rank)[0][1] != 0);
        teams.add(job.world().split(*first_mapped.unwrap_or(&job.rank()) as u64, 0)?, 0);
        Ok(teams)
    }

    pub fn add(&self, members: farside::Team<'static>, contexts: c_int) -> Handle {
        let handle = Handle(self.latest.fetch_add(1, Ordering::Relaxed) + 1);
        self.all.write().insert(handle, Arc::new(Team { handle, members, contexts, windows: OnceLock::new() }));
        handle
    }

    pub fn remove(&self, handle: Handle) {
        self.all.write().remove(&handle);
    }

    /// `None` for `SHMEM_TEAM_INVALID`, which many calls accept.
    pub fn find(&self, handle: Handle) -> Result<Option<Arc<Team>>> {
        match self.all.read().get(&handle) {
            None if handle != Handle::INVALID => {
                Err(fault!(TeamDestroyed, "the team has been destroyed, or was never made"))
            }
            team => Ok(team.cloned()),
        }
    }

    /// For a call that only members make.
    #[inline(always)]
    pub fn with<T>(&self, handle: Handle, call: impl FnOnce(&farside::Team<'static>) -> Result<T>) -> Result<T> {
        let found;
        let team = if handle == Handle::WORLD {
            &self.world
        } else {
            found = self.find(handle)?.ok_or_else(|| fault!(BadArgument, "the team is SHMEM_TEAM_INVALID"))?;
            &found
        };
        call(&team.members)
    }
}
