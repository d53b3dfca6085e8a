//! The windows that follow each team in memory, through which inline code reaches the segments that are mapped here.
//!
//! Inline code never polls. So that a loop of it cannot keep handlers waiting for ever, the service thread shuts every
//! team's windows about twice a second, and the next put or get takes the slow path, which opens them again.

use std::alloc::Layout;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use farside::ErrorCode;
use parking_lot::Mutex;

use super::directory::DIRECTORY;
use super::team::Team;
use crate::base::error::Fault;
use crate::base::job::job;

/// `sizeof(struct farside_team)`: how far the first window lies from the handle.
const TEAM_BYTES: usize = 256;

const _: () = assert!(size_of::<Team>() <= TEAM_BYTES && align_of::<Team>() <= align_of::<Window>());

/// `struct farside_window`. Zeros are a closed one. It opens at most once, before any thread may put or get.
#[repr(C)]
struct Window {
    first: AtomicUsize,
    word_end: AtomicUsize,
    shift: AtomicUsize,
}

/// The teams that have windows, by address.
static TEAMS: Mutex<BTreeMap<usize, &'static Team>> = Mutex::new(BTreeMap::new());
static ARE_SHUT: AtomicBool = AtomicBool::new(false);

fn layout(team: &Team) -> Layout {
    let bytes = TEAM_BYTES + team.windows as usize * size_of::<Window>();
    Layout::from_size_align(bytes, align_of::<Window>()).expect("ranks are 32-bit numbers")
}

/// Moves a team in front of its windows. Only a neighbour's window is written, so fresh pages of others cost nothing.
pub fn make_handle(team: Team) -> &'static Team {
    let layout = layout(&team);
    // SAFETY: the layout is not empty, and begins with room for a team.
    let team = unsafe {
        let place = std::alloc::alloc_zeroed(layout).cast::<Team>();
        if place.is_null() {
            std::alloc::handle_alloc_error(layout);
        }
        place.expose_provenance();
        place.write(team);
        &*place
    };
    if team.windows > 0 {
        let mut teams = TEAMS.lock();
        teams.insert(std::ptr::from_ref(team).addr(), team);
        if DIRECTORY.is_attached() {
            open(team);
        }
    }
    team
}

/// Opens the windows of every team, now that the directory has the attached segments.
pub fn open_all() {
    TEAMS.lock().values().copied().for_each(open);
    job().raw().set_periodic_hook(|| _ = try_to_set(Windows::Shut));
}

#[derive(PartialEq)]
enum Windows {
    Open,
    Shut,
}

/// Says whether it changed anything. A thread that holds the lock may be stopped, so it does not wait for that.
fn try_to_set(wanted: Windows) -> bool {
    let shuts = wanted == Windows::Shut;
    let Some(teams) = TEAMS.try_lock().filter(|_| ARE_SHUT.swap(shuts, Ordering::Relaxed) != shuts) else {
        return false;
    };
    teams.values().for_each(|team| team.reach.store(if shuts { 0 } else { team.windows }, Ordering::Relaxed));
    true
}

/// Begins every operation that inline code passes on. If the windows were shut, one that `may_poll` runs handlers.
#[inline(always)]
pub fn reopen(may_poll: bool) {
    if ARE_SHUT.load(Ordering::Relaxed) {
        reopen_now(may_poll);
    }
}

#[cold]
fn reopen_now(may_poll: bool) {
    if try_to_set(Windows::Open)
        && may_poll
        && let Err(error) = job().poll()
        && error.code() != ErrorCode::InHandler
    {
        Fault::from(error).end_job();
    }
}

fn open(team: &'static Team) {
    let windows = std::ptr::with_exposed_provenance::<Window>(std::ptr::from_ref(team).addr() + TEAM_BYTES);
    for rank in 0..team.windows {
        let owner = team.job_rank(rank);
        let Some(memory) = job().raw().window(owner) else { continue };
        let base = DIRECTORY.require(owner, 0).base;
        // SAFETY: the team is one that `make_handle` has put in front of so many windows.
        let window = unsafe { &*windows.add(rank as usize) };
        window.first.store(base, Ordering::Relaxed);
        window.shift.store(memory.expose_provenance().wrapping_sub(base), Ordering::Relaxed);
        window.word_end.store(base + memory.len().saturating_sub(7), Ordering::Release);
    }
}

/// # Safety
/// The team came from [`make_handle`], and nothing uses it again.
pub unsafe fn free_handle(team: *const Team) {
    TEAMS.lock().remove(&team.addr());
    let team = std::ptr::with_exposed_provenance_mut::<Team>(team.addr());
    // SAFETY: the caller's promise, and the layout is the one that it was allocated with.
    unsafe { std::alloc::dealloc(team.cast(), layout(&team.read())) }
}
