//! The windows that follow each team in memory, through which inline code reaches the segments that are mapped here.

use std::alloc::Layout;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use super::directory::DIRECTORY;
use super::team::Team;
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

/// The teams that were made before the segment was attached. `None` afterwards.
static WAITING: Mutex<Option<Vec<&'static Team>>> = Mutex::new(Some(Vec::new()));

fn layout(team: &Team) -> Layout {
    let bytes = TEAM_BYTES + team.reach as usize * size_of::<Window>();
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
    match &mut *WAITING.lock() {
        Some(teams) => teams.push(team),
        None => open(team),
    }
    team
}

/// Opens the windows of every team, now that the directory has the attached segments.
pub fn open_all() {
    WAITING.lock().take().into_iter().flatten().for_each(open);
}

fn open(team: &'static Team) {
    let windows = std::ptr::with_exposed_provenance::<Window>(std::ptr::from_ref(team).addr() + TEAM_BYTES);
    for rank in 0..team.reach {
        let owner = team.job_rank(rank);
        let Some(memory) = job().raw().window(owner) else { continue };
        let base = DIRECTORY.require(owner, 0).base;
        // SAFETY: the team is one that `make_handle` has put in front of `reach` windows.
        let window = unsafe { &*windows.add(rank as usize) };
        window.first.store(base, Ordering::Relaxed);
        window.shift.store(memory.expose_provenance().wrapping_sub(base), Ordering::Relaxed);
        window.word_end.store(base + memory.len().saturating_sub(7), Ordering::Release);
    }
}

/// # Safety
/// The team came from [`make_handle`], and nothing uses it again.
pub unsafe fn free_handle(team: *const Team) {
    if let Some(teams) = &mut *WAITING.lock() {
        teams.retain(|&other| !std::ptr::eq(other, team));
    }
    let team = std::ptr::with_exposed_provenance_mut::<Team>(team.addr());
    // SAFETY: the caller's promise, and the layout is the one that it was allocated with.
    unsafe { std::alloc::dealloc(team.cast(), layout(&team.read())) }
}
