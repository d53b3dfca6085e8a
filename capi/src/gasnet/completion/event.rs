//! Events as C holds them, tests them and waits for them.

use std::ffi::c_int;

use farside::{Event, Pending};

use super::region::{ALL_CATEGORIES, Region, SOURCE_REUSE};
use crate::base::abi::{Flags, NOT_READY, OK, array_mut};
use crate::base::error::{OrEndJob, fatal};
use crate::base::job::job;
use crate::base::site::Site;

/// `gex_Event_t`. An odd word is farside's own event, which owns nothing. An even one is the address of a [`Root`],
/// which completing it frees; or for a leaf of a region, that address with the leaf's number in its low bits.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Handle(usize);

/// Set in the event of a put that keeps its source until it is complete.
const HOLDS_SOURCE: usize = 1 << 63;

/// The `GEX_EC_*` of each leaf, which are numbered from 1.
const LEAVES: [u32; 4] = [1 | SOURCE_REUSE, SOURCE_REUSE, 1 << 2, 1 << 3];

/// What one of farside's events cannot stand for. A greater alignment would take the allocator off its fast path.
#[repr(align(16))]
pub enum Root {
    /// Those of one team that one call has started, in order. It is never empty.
    Collectives(Vec<Pending<'static, ()>>),
    Region(Region),
}

enum Meaning {
    Event(Event),
    Root(*mut Root),
    Leaf(*const Root, u32),
}

impl From<Event> for Handle {
    #[inline]
    fn from(event: Event) -> Handle {
        Handle(event.to_bits() as usize)
    }
}

impl From<Root> for Handle {
    fn from(root: Root) -> Handle {
        Handle(Box::into_raw(Box::new(root)) as usize)
    }
}

impl Handle {
    pub const COMPLETE: Handle = Handle(0);
    pub const NO_OP: Handle = Handle(1);

    /// The same event, of a put whose source is still in use.
    pub fn holding_source(self) -> Handle {
        if self == Handle::COMPLETE { self } else { Handle(self.0 | HOLDS_SOURCE) }
    }

    fn meaning(self) -> Meaning {
        match self.0 {
            1 => {
                fatal!(BadArgument, "GEX_EVENT_NO_OP says that nothing was started, and cannot be tested or waited for")
            }
            word if word == 0 || word % 2 == 1 => Meaning::Event(Event::from_bits((word & !HOLDS_SOURCE) as u64)),
            word if word % align_of::<Root>() == 0 => Meaning::Root(word as *mut Root),
            word => Meaning::Leaf(self.root(), LEAVES[word % align_of::<Root>() / 2 - 1]),
        }
    }

    fn root(self) -> *mut Root {
        (self.0 & !(align_of::<Root>() - 1)) as *mut Root
    }

    /// Whether it has happened. It consumes nothing, and runs no handler.
    ///
    /// # Safety
    /// The handle has not been consumed, and nor has its root. If it is a root, no other thread is using it.
    unsafe fn has_happened(self) -> bool {
        // SAFETY: the caller's promise. Regions, whose leaves other threads may hold, are only read.
        unsafe {
            match self.meaning() {
                Meaning::Event(event) => job().raw().has_happened(event).or_end_job(),
                Meaning::Leaf(root, categories) => region(&*root).has_happened(categories),
                Meaning::Root(root) => match *root {
                    Root::Region(ref region) => region.has_happened(ALL_CATEGORIES),
                    Root::Collectives(ref mut steps) => {
                        let _deferred = job().defer_handlers();
                        steps.iter_mut().all(|step| step.test().or_end_job())
                    }
                },
            }
        }
    }

    /// Waits for it, and consumes it.
    ///
    /// # Safety
    /// As for `has_happened`.
    unsafe fn wait(self) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.meaning() {
                Meaning::Event(event) => job().raw().wait_polling(&[event]).or_end_job(),
                Meaning::Leaf(root, categories) => region(&*root).wait(categories),
                Meaning::Root(root) => {
                    if let Root::Region(region) = &*root {
                        region.wait(ALL_CATEGORIES);
                    }
                    if let Root::Collectives(steps) = *Box::from_raw(root) {
                        steps.into_iter().for_each(|step| step.wait().or_end_job());
                    }
                }
            }
        }
    }
}

fn region(root: &Root) -> &Region {
    let Root::Region(region) = root else { fatal!(BadArgument, "a collective's event has no leaves") };
    region
}

/// Consumes and clears the handles that have happened. Says whether it found one, and whether any is left.
///
/// # Safety
/// As for [`Handle::has_happened`], for each.
unsafe fn sweep(handles: &mut [Handle]) -> (bool, bool) {
    let (mut found, mut regions) = (false, Vec::new());
    for place in handles.iter_mut() {
        // SAFETY: the caller's promise. No region is freed before its leaves have been looked at.
        if *place == Handle::COMPLETE || !unsafe { place.has_happened() } {
            continue;
        }
        found = true;
        let Meaning::Root(root) = std::mem::replace(place, Handle::COMPLETE).meaning() else { continue };
        // SAFETY: as above.
        match unsafe { &*root } {
            Root::Region(_) => regions.push(root),
            // SAFETY: as above, and a collective has no leaves.
            Root::Collectives(_) => drop(unsafe { Box::from_raw(root) }),
        }
    }
    // A leaf may have been looked at just before its region completed.
    if !regions.is_empty() {
        regions.sort_unstable();
        let is_theirs = |leaf: &&mut Handle| leaf.0.is_multiple_of(2) && regions.binary_search(&leaf.root()).is_ok();
        handles.iter_mut().filter(is_theirs).for_each(|leaf| *leaf = Handle::COMPLETE);
        // SAFETY: the caller's promise, and the handles of these and of their leaves are cleared.
        regions.into_iter().for_each(|root| drop(unsafe { Box::from_raw(root) }));
    }
    (found, handles.iter().any(|&handle| handle != Handle::COMPLETE))
}

/// A sweep and, unless that leaves nothing, another after a poll that runs no handler.
///
/// # Safety
/// As for `sweep`.
unsafe fn test(handles: &mut [Handle]) -> (bool, bool) {
    // SAFETY: the caller's promise.
    let (found, true) = (unsafe { sweep(handles) }) else { return (true, false) };
    job().raw().advance().or_end_job();
    // SAFETY: as above.
    let (found_more, is_left) = unsafe { sweep(handles) };
    (found || found_more, is_left)
}

pub fn readiness(is_ready: bool) -> c_int {
    if is_ready { OK } else { NOT_READY }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn farside_event_test(handle: Handle) -> c_int {
    // SAFETY: the caller gives a live event.
    readiness(unsafe { test(&mut [handle]) }.0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gex_Event_TestSome(handles: *mut Handle, count: usize, _: Flags) -> c_int {
    // SAFETY: the caller gives `count` live events.
    readiness(unsafe { test(array_mut(handles, count)) }.0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gex_Event_TestAll(handles: *mut Handle, count: usize, _: Flags) -> c_int {
    // SAFETY: the caller gives `count` live events.
    readiness(!unsafe { test(array_mut(handles, count)) }.1)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn farside_event_wait(handle: Handle, site: Site) {
    // SAFETY: the caller gives a live event.
    site.during(|| unsafe { handle.wait() });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn farside_wait_some(handles: *mut Handle, count: usize, _: Flags, site: Site) {
    // SAFETY: the caller gives `count` live events.
    let has_some = || matches!(unsafe { sweep(array_mut(handles, count)) }, (true, _) | (_, false));
    if !has_some() {
        site.during(|| job().wait_until(has_some)).or_end_job();
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn farside_wait_all(handles: *mut Handle, count: usize, _: Flags, site: Site) {
    // SAFETY: the caller gives `count` live events. Leaves are waited for before any root is freed.
    unsafe {
        let handles = array_mut(handles, count);
        // This also asks every peer for its acknowledgement, so that the round trips overlap.
        if !sweep(handles).1 {
            return;
        }
        for roots in [false, true] {
            for handle in handles.iter_mut().filter(|handle| matches!(handle.meaning(), Meaning::Root(_)) == roots) {
                site.during(|| std::mem::replace(handle, Handle::COMPLETE).wait());
            }
        }
    }
}

/// A transfer's event is its own leaf, unless that is the release of a source that is free already.
#[unsafe(no_mangle)]
unsafe extern "C" fn gex_Event_QueryLeaf(handle: Handle, category: u32) -> Handle {
    let Some(leaf) = LEAVES.iter().position(|&known| known == category) else {
        fatal!(BadArgument, "gex_Event_QueryLeaf takes one GEX_EC_* category, not {category:#x}")
    };
    match handle.meaning() {
        Meaning::Event(_) if category == SOURCE_REUSE && handle.0 & HOLDS_SOURCE == 0 => Handle::COMPLETE,
        Meaning::Event(event) => event.into(),
        Meaning::Leaf(..) => fatal!(BadArgument, "gex_Event_QueryLeaf takes a root event, not a leaf"),
        Meaning::Root(root) => {
            // SAFETY: the caller gives a live event.
            region(unsafe { &*root });
            Handle(handle.0 | (2 * (leaf + 1)))
        }
    }
}
