//! Completing an operation in the way that its caller chose, the implicit groups of a thread, and access regions.

use std::cell::RefCell;
use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering;

use farside::Event;
use farside::raw::Implicit;

use super::event::{Handle, Root, readiness};
use super::region::{KINDS, Region, among};
use crate::base::abi::{Completion, Flags};
use crate::base::error::{OrEndJob, fatal};
use crate::base::job::job;
use crate::base::process::PROCESS;
use crate::base::site::Site;

thread_local! {
    /// The region that the thread is in. It has no destructor, since a client's exit handlers run after those.
    static OPEN: RefCell<ManuallyDrop<Option<Region>>> = const { RefCell::new(ManuallyDrop::new(None)) };
}

/// Waits for an operation, tracks it, or gives its event.
#[inline]
pub fn complete(how: Completion, kind: Implicit, done: Event) -> Handle {
    match how {
        _ if done == Event::COMPLETE => {}
        Completion::Blocking => job().raw().wait_polling(&[done]).or_end_job(),
        Completion::Explicit => return done.into(),
        Completion::Implicit => track(kind, done),
    }
    Handle::COMPLETE
}

pub fn track(kind: Implicit, event: Event) {
    if event == Event::COMPLETE {
        return;
    }
    OPEN.with_borrow_mut(|open| match (open.as_mut(), KINDS.iter().position(|&other| other == kind)) {
        (Some(region), Some(index)) => region.0[index].add(event),
        _ => {
            // A store each time would take the line from every thread that reads it.
            if PROCESS.tracking.load(Ordering::Relaxed) == 0 {
                PROCESS.tracking.store(1, Ordering::Relaxed);
            }
            job().raw().track(kind, event);
        }
    });
}

#[unsafe(no_mangle)]
extern "C" fn farside_implicit_test(categories: u32) -> c_int {
    readiness(among(&KINDS, categories).all(|&kind| job().raw().test_implicit(kind).or_end_job()))
}

#[unsafe(no_mangle)]
extern "C" fn farside_implicit_wait(categories: u32, site: Site) {
    for &kind in among(&KINDS, categories) {
        let group = job().raw().take_implicit(kind);
        if !group.events().is_empty() {
            site.during(|| job().raw().wait_polling(group.events())).or_end_job();
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn gex_NBI_BeginAccessRegion(_: Flags) {
    if OPEN.with_borrow_mut(|open| open.replace(Region::default())).is_some() {
        fatal!(BadArgument, "access regions do not nest");
    }
}

#[unsafe(no_mangle)]
extern "C" fn gex_NBI_EndAccessRegion(_: Flags) -> Handle {
    match OPEN.with_borrow_mut(|open| open.take()) {
        None => fatal!(BadArgument, "this thread has not begun an access region"),
        Some(region) if region.0.iter().all(|group| group.events().is_empty()) => Handle::COMPLETE,
        Some(region) => Root::Region(region).into(),
    }
}
