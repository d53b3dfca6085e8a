//! The values and small types that the library shares with its headers.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicPtr, Ordering};

pub use super::error::OK;
use super::error::{Result, fatal, fault};

pub type Rank = u32;
pub type Flags = u32;

pub const NOT_READY: c_int = farside::ErrorClass::NotReady as c_int;
pub const RANK_INVALID: Rank = Rank::MAX;
pub const PAGE_SIZE: usize = if cfg!(target_arch = "x86_64") { 4096 } else { 65536 };

/// `GEX_FLAG_*`.
pub mod flag {
    pub const IMMEDIATE: u32 = 0x1;
    pub const SEG_OFFSETS: u32 = 0x40 | 0x400;
    pub const RANK_IS_JOBRANK: u32 = 0x2000;

    pub const AM_SHORT: u32 = 0x1;
    pub const AM_MEDLONG: u32 = 0x6;
    pub const AM_REQREP: u32 = 0x18;

    pub const AD_FAVOR_NEARBY: u32 = 0x1 | 0x2;

    pub const USES_GASNET1: u32 = 0x1;
    pub const DEFER_THREADS: u32 = 0x2;

    pub const TM_SCRATCH_SIZE_QUERIES: u32 = 0x1 | 0x2;
    pub const TM_GLOBAL_SCRATCH: u32 = 0x4;
    pub const TM_NO_SCRATCH: u32 = 0x20;
    pub const SCRATCH_SEG_OFFSET: u32 = 0x40;
}

/// `GEX_DT_*`.
pub mod data_type {
    pub const I32: u32 = 0x01;
    pub const U32: u32 = 0x02;
    pub const I64: u32 = 0x04;
    pub const U64: u32 = 0x08;
    pub const FLT: u32 = 0x10;
    pub const DBL: u32 = 0x20;
    pub const USER: u32 = 0x40;
}

/// `GEX_OP_*`.
pub mod op {
    pub const AND: u32 = 0x001;
    pub const OR: u32 = 0x002;
    pub const XOR: u32 = 0x004;
    pub const ADD: u32 = 0x008;
    pub const SUB: u32 = 0x010;
    pub const MULT: u32 = 0x020;
    pub const MIN: u32 = 0x040;
    pub const MAX: u32 = 0x080;
    pub const INC: u32 = 0x100;
    pub const DEC: u32 = 0x200;
    pub const SET: u32 = 0x400;
    pub const CAS: u32 = 0x800;
    /// How far a fetching operation lies above its plain twin.
    pub const FETCHING_SHIFT: u32 = 15;
    pub const GET: u32 = 1 << 27;
    pub const USER: u32 = 1 << 30;
    pub const USER_NC: u32 = 1 << 31;
}

/// `enum farside_completion`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
#[allow(dead_code, reason = "the headers make these")]
pub enum Completion {
    Blocking,
    Explicit,
    Implicit,
}

/// `gex_Memvec_t`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Memvec {
    pub address: usize,
    pub length: usize,
}

/// Where a call leaves a result, if the caller wants it.
#[repr(transparent)]
pub struct Out<'a, T>(Option<&'a mut MaybeUninit<T>>);

impl<T> Out<'_, T> {
    pub fn is_wanted(&self) -> bool {
        self.0.is_some()
    }

    pub fn set(self, value: T) {
        if let Some(place) = self.0 {
            place.write(value);
        }
    }
}

/// The pointer that a client may keep in each of its objects.
#[derive(Default)]
pub struct ClientData(AtomicPtr<c_void>);

impl ClientData {
    pub fn get(&self) -> *mut c_void {
        self.0.load(Ordering::Acquire)
    }

    pub fn set(&self, value: *mut c_void) {
        self.0.store(value, Ordering::Release);
    }
}

/// Exports the queries that every kind of object has, for one with the fields `flags` and `data`.
macro_rules! common_queries {
    ($object:ty, $flags:ident, $query:ident, $set:ident) => {
        #[unsafe(no_mangle)]
        extern "C" fn $flags(object: Option<&$object>) -> $crate::base::abi::Flags {
            $crate::base::error::valid(object).flags
        }

        #[unsafe(no_mangle)]
        extern "C" fn $query(object: Option<&$object>) -> *mut std::ffi::c_void {
            $crate::base::error::valid(object).data.get()
        }

        #[unsafe(no_mangle)]
        extern "C" fn $set(object: Option<&$object>, value: *mut std::ffi::c_void) {
            $crate::base::error::valid(object).data.set(value);
        }
    };
}
pub(crate) use common_queries;

/// A C array, whose pointer may be anything if it is empty.
///
/// # Safety
/// Otherwise the pointer is null, which is fatal, or valid for `count` elements while the result lives.
#[inline(always)]
pub unsafe fn array<'a, T>(first: *const T, count: usize) -> &'a [T] {
    if count == 0 {
        return &[];
    }
    require_memory(first.cast(), count);
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts(first, count) }
}

/// # Safety
/// As for [`array`].
pub unsafe fn array_mut<'a, T>(first: *mut T, count: usize) -> &'a mut [T] {
    if count == 0 {
        return &mut [];
    }
    require_memory(first.cast(), count);
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts_mut(first, count) }
}

/// The same for a table of GASNet-1's, whose calls return an error for a bad one.
///
/// # Safety
/// As for [`array`].
pub unsafe fn table<'a, T>(first: *mut T, count: c_int) -> Result<&'a mut [T]> {
    let count = usize::try_from(count).ok().filter(|&count| count == 0 || !first.is_null());
    let count = count.ok_or_else(|| fault!(BadArgument, "the table is null, or its length is negative"))?;
    // SAFETY: the caller's promise.
    Ok(unsafe { array_mut(first, count) })
}

#[inline(always)]
pub fn require_memory(first: *const u8, count: usize) {
    if first.is_null() && count > 0 {
        fatal!(BadArgument, "a buffer or array that is not empty is a null pointer");
    }
}
