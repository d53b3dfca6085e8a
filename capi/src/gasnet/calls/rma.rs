//! The puts and gets that the header cannot do inline.

use std::ffi::c_int;

use farside::Event;
use farside::raw::{Implicit, RawEvents, RawTransfer};

use crate::base::abi::{Completion, Flags, Rank, flag, require_memory};
use crate::base::error::{OrEndJob, fatal, valid};
use crate::base::job::job;
use crate::gasnet::completion::event::Handle;
use crate::gasnet::completion::implicit::{complete, track};
use crate::gasnet::objects::client::client;
use crate::gasnet::objects::team::Team;
use crate::gasnet::objects::windows;

/// The `lc_opt` of a call: when its source is to be free again. Above these values, it is where to put an event.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Release(pub *mut Handle);

impl Release {
    const NOW: Release = Release(std::ptr::without_provenance_mut(1));
    const GROUP: Release = Release(std::ptr::without_provenance_mut(3));

    /// Gives the event to a caller who asked for it.
    ///
    /// # Safety
    /// It is one of the constants, null, or valid to write.
    pub unsafe fn report(self, event: Handle) {
        if self.0 > Release::GROUP.0 {
            // SAFETY: the caller's promise.
            unsafe { self.0.write(event) };
        }
    }
}

/// `None` if the flags let it give up, and it did.
///
/// # Safety
/// As for [`farside::raw::RawJob::start`].
#[inline(always)]
unsafe fn start(team: &Team, transfer: RawTransfer, flags: Flags, how: Completion) -> Option<RawEvents> {
    let transfer = if how == Completion::Blocking { transfer.awaited() } else { transfer };
    windows::reopen(how == Completion::Blocking && flags & flag::IMMEDIATE == 0);
    let _on_lane = team.endpoint.enter();
    // SAFETY: the caller's promise.
    unsafe {
        match flags & flag::IMMEDIATE {
            0 => Some(team.job.raw().start(transfer).or_end_job()),
            _ => team.job.raw().try_start(transfer).or_end_job(),
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn farside_put(
    team: Option<&Team>,
    rank: Rank,
    address: usize,
    source: *const u8,
    length: usize,
    release: Release,
    flags: Flags,
    how: Completion,
) -> Handle {
    let team = valid(team);
    if length == 0 {
        // SAFETY: the caller gives a valid `lc_opt`.
        unsafe { release.report(Handle::COMPLETE) };
        return Handle::COMPLETE;
    }
    require_memory(source, length);
    let put = RawTransfer::put(team.locate(rank, address, length, flags), source);
    let put = if release == Release::NOW && how != Completion::Blocking { put.copied() } else { put };
    // SAFETY: the caller leaves the source alone for as long as `release` says.
    let Some(RawEvents { released, done, .. }) = (unsafe { start(team, put, flags, how) }) else {
        return Handle::NO_OP;
    };
    match release {
        Release::NOW if released != Event::COMPLETE => team.job.raw().wait_polling(&[released]).or_end_job(),
        Release::GROUP => track(Implicit::SourceReuse, released),
        // SAFETY: the caller gives a valid `lc_opt`. The event is the one that `gex_Event_QueryLeaf` would give.
        _ => unsafe { release.report(if released == Event::COMPLETE { released } else { done }.into()) },
    }
    let event = complete(how, Implicit::Puts, done);
    if released == Event::COMPLETE { event } else { event.holding_source() }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn farside_get(
    team: Option<&Team>,
    rank: Rank,
    target: *mut u8,
    address: usize,
    length: usize,
    flags: Flags,
    how: Completion,
) -> Handle {
    let team = valid(team);
    if length == 0 {
        return Handle::COMPLETE;
    }
    require_memory(target, length);
    let get = RawTransfer::get(team.locate(rank, address, length, flags), target);
    // SAFETY: the caller leaves the target alone until the get is complete.
    unsafe { start(team, get, flags, how) }.map_or(Handle::NO_OP, |events| complete(how, Implicit::Gets, events.done))
}

/// The `length` least significant bytes of a value.
fn low_bytes(value: *mut u64, length: usize) -> *mut u8 {
    let Some(rest) = size_of::<u64>().checked_sub(length) else {
        fatal!(BadArgument, "a value has at most 8 bytes, not {length}")
    };
    value.cast::<u8>().wrapping_add(if cfg!(target_endian = "big") { rest } else { 0 })
}

#[unsafe(no_mangle)]
extern "C" fn farside_put_value(
    team: Option<&Team>,
    rank: Rank,
    address: usize,
    mut value: u64,
    length: usize,
    flags: Flags,
    how: Completion,
) -> Handle {
    // SAFETY: the source is free again on return.
    unsafe { farside_put(team, rank, address, low_bytes(&mut value, length), length, Release::NOW, flags, how) }
}

#[unsafe(no_mangle)]
extern "C" fn farside_get_value(team: Option<&Team>, rank: Rank, address: usize, length: usize, flags: Flags) -> u64 {
    // It has no way to say that it gave up.
    let (mut value, flags) = (0, flags & !flag::IMMEDIATE);
    // SAFETY: the get is complete on return.
    unsafe { farside_get(team, rank, low_bytes(&mut value, length), address, length, flags, Completion::Blocking) };
    value
}

/// What a `gasnet_valget_handle_t` points at.
struct ValueGet {
    value: u64,
    done: Event,
}

#[unsafe(no_mangle)]
extern "C" fn gasnet_get_nb_val(rank: Rank, address: usize, length: usize) -> *mut ValueGet {
    let get = Box::into_raw(Box::new(ValueGet { value: 0, done: Event::COMPLETE }));
    // SAFETY: the box is ours, and is freed only once the get is complete.
    unsafe {
        let target = low_bytes(&raw mut (*get).value, length);
        let transfer = RawTransfer::get(client().world.locate(rank, address, length, 0), target);
        (*get).done = job().raw().start(transfer).or_end_job().done;
    }
    get
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gasnet_wait_syncnb_valget(get: *mut ValueGet) -> u64 {
    let get = valid(std::ptr::NonNull::new(get)).as_ptr();
    // SAFETY: the caller gives a handle from `gasnet_get_nb_val`, once.
    unsafe {
        job().raw().wait_polling(&[(*get).done]).or_end_job();
        Box::from_raw(get).value
    }
}

#[unsafe(no_mangle)]
extern "C" fn farside_memset(rank: Rank, address: usize, byte: c_int, length: usize, how: Completion) -> Handle {
    const PIECE: usize = 64 << 10;
    if length == 0 {
        return Handle::COMPLETE;
    }
    let (memory, bytes) = (client().world.locate(rank, address, length, 0), vec![byte as u8; length.min(PIECE)]);
    // The puts to one rank complete in order, so the last one's event stands for all.
    let mut done = Event::COMPLETE;
    for skip in (0..length).step_by(PIECE) {
        done = job().start_put(memory.slice(skip..), &bytes[..PIECE.min(length - skip)]).or_end_job();
    }
    complete(how, Implicit::Puts, done)
}
