//! Every read and write of segment memory.
//!
//! A peer or a NIC may write a segment at any moment. A racing `ptr::copy` is undefined behaviour, and so is a racing
//! volatile access. Here each access is inline assembly, or a call whose target the compiler cannot see. It must then
//! assume that they could be relaxed atomic accesses, byte by byte, which is how the hardware behaves. A race gives a
//! mixture of old and new bytes, and any mixture is a valid `Pod` value.
//!
//! A write starts with a release fence and a read ends with an acquire fence; neither is an instruction on x86-64. So on
//! weaker machines too, whoever sees a flag also sees the data written before it. A get may still overtake an earlier
//! put to another address, unless a flush or a barrier stands between them.

#[cfg(target_arch = "x86_64")]
mod bulk;

use std::arch::asm;
use std::sync::atomic::{Ordering, fence};

/// Copies private bytes into a segment.
///
/// # Safety
/// `to` is writable for `from.len()` bytes.
#[inline(always)]
pub(crate) unsafe fn write(to: *mut u8, from: &[u8]) {
    fence(Ordering::Release);
    // SAFETY: each arm writes exactly `from.len()` bytes.
    unsafe {
        if let Ok(bytes) = from.try_into() {
            word::store64(to, u64::from_ne_bytes(bytes));
        } else if let Ok(bytes) = from.try_into() {
            seldom();
            word::store32(to, u32::from_ne_bytes(bytes));
        } else {
            opaque_move(to, from.as_ptr(), from.len());
        }
    }
}

/// Copies from a segment into private bytes.
///
/// # Safety
/// `from` is readable for `to.len()` bytes.
#[inline(always)]
pub(crate) unsafe fn read(to: &mut [u8], from: *const u8) {
    // SAFETY: each arm reads exactly `to.len()` bytes.
    unsafe {
        match to.len() {
            8 => to.copy_from_slice(&word::load64(from).to_ne_bytes()),
            4 => {
                seldom();
                to.copy_from_slice(&word::load32(from).to_ne_bytes());
            }
            length => opaque_move(to.as_mut_ptr(), from, length),
        }
    }
    fence(Ordering::Acquire);
}

/// Copies between ranges that may overlap, and may both lie in segments.
///
/// # Safety
/// `from` is readable and `to` is writable for `length` bytes.
#[inline(always)]
pub(crate) unsafe fn copy(to: *mut u8, from: *const u8, length: usize) {
    fence(Ordering::Release);
    // SAFETY: each arm moves exactly `length` bytes.
    unsafe {
        match length {
            8 => word::store64(to, word::load64(from)),
            4 => {
                seldom();
                word::store32(to, word::load32(from));
            }
            _ => opaque_move(to, from, length),
        }
    }
    fence(Ordering::Acquire);
}

/// A private copy of 64 bytes of a segment. It moves in vector registers, where the compiler can go on working on it.
#[derive(Clone, Copy)]
pub(crate) struct Line(pub [word::Vector; 4]);

impl Line {
    /// # Safety
    /// `from` is readable for 64 bytes.
    #[inline(always)]
    pub unsafe fn read(from: *const u8) -> Line {
        // SAFETY: the caller's promise.
        let line = Line([0, 16, 32, 48].map(|skip| unsafe { word::load128(from.add(skip)) }));
        fence(Ordering::Acquire);
        line
    }

    /// # Safety
    /// `to` is writable for 64 bytes.
    #[inline(always)]
    pub unsafe fn write(self, to: *mut u8) {
        fence(Ordering::Release);
        for (index, vector) in self.0.into_iter().enumerate() {
            // SAFETY: the caller's promise.
            unsafe { word::store128(to.add(16 * index), vector) };
        }
    }
}

/// Sets bytes of a segment to zero.
///
/// # Safety
/// `to` is writable for `length` bytes.
pub(crate) unsafe fn zero(to: *mut u8, length: usize) {
    // SAFETY: the caller's promise is `memset`'s requirement.
    unsafe { hide(libc::memset as unsafe extern "C" fn(_, _, _) -> _)(to.cast(), 0, length) };
}

/// Starts to fetch a cache line that is about to be written.
#[inline(always)]
#[allow(unused_variables, reason = "other machines have no hint")]
pub(crate) fn prefetch_for_writing<T>(address: *const T) {
    // SAFETY: a prefetch changes no memory and cannot fault.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        asm!("prefetchw [{0}]", in(reg) address, options(readonly, nostack, preserves_flags));
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        asm!("prfm pstl1keep, [{0}]", in(reg) address, options(readonly, nostack, preserves_flags));
    }
}

/// Starts to fetch a cache line that is about to be read.
#[inline(always)]
#[allow(unused_variables, reason = "other machines have no hint")]
pub(crate) fn prefetch<T>(address: *const T) {
    // SAFETY: a prefetch changes no memory and cannot fault.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        asm!("prefetcht0 [{0}]", in(reg) address, options(readonly, nostack, preserves_flags));
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        asm!("prfm pldl1keep, [{0}]", in(reg) address, options(readonly, nostack, preserves_flags));
    }
}

/// Lays a branch out of line, so that the smallest operations run straight through. Others lose only a jump.
#[cold]
#[inline]
pub(crate) fn seldom() {}

#[inline(always)]
unsafe fn opaque_move(to: *mut u8, from: *const u8, length: usize) {
    seldom();
    // SAFETY: the callers' promises are `memmove`'s requirements.
    unsafe { move_bytes(to, from, length) };
}

/// `memmove`, or something faster. It serves private memory too.
///
/// # Safety
/// `from` is readable and `to` is writable for `length` bytes.
#[inline(always)]
pub(crate) unsafe fn move_bytes(to: *mut u8, from: *const u8, length: usize) {
    let function = match length {
        #[cfg(target_arch = "x86_64")]
        bulk::LEAST.. => bulk::memmove,
        _ => libc::memmove as unsafe extern "C" fn(_, _, _) -> _,
    };
    // SAFETY: the caller's promise.
    unsafe { hide(function)(to.cast(), from.cast(), length) };
}

/// The same function, which the compiler can no longer recognise.
#[inline(always)]
#[allow(clippy::pointers_in_nomem_asm_block, reason = "nothing is read through it here")]
fn hide<A, B, C, R>(mut function: unsafe extern "C" fn(A, B, C) -> R) -> unsafe extern "C" fn(A, B, C) -> R {
    // SAFETY: the template is only a comment, so the register keeps its value.
    unsafe { asm!("/* {0} */", inout(reg) function, options(pure, nomem, nostack, preserves_flags)) };
    function
}

/// Single loads and stores at any alignment. An aligned one of 4 or 8 bytes is never torn.
mod word {
    #[cfg(target_arch = "x86_64")]
    pub type Vector = std::arch::x86_64::__m128i;
    #[cfg(target_arch = "aarch64")]
    pub type Vector = std::arch::aarch64::uint64x2_t;
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    pub type Vector = u128;

    macro_rules! accessors {
        ($load:ident, $store:ident, $word:ty, x86_64: $x86:tt $mov:literal $name:literal, aarch64: $arm:tt $view:literal) => {
            #[inline(always)]
            pub unsafe fn $load(from: *const u8) -> $word {
                let value: $word;
                // SAFETY: the caller vouches for one word at `from`.
                unsafe {
                    #[cfg(target_arch = "x86_64")]
                    std::arch::asm!(concat!($mov, " {0:", $name, "}, [{1}]"), lateout($x86) value, in(reg) from, options(nostack, preserves_flags));
                    #[cfg(target_arch = "aarch64")]
                    std::arch::asm!(concat!("ldr {0:", $view, "}, [{1}]"), lateout($arm) value, in(reg) from, options(nostack, preserves_flags));
                    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
                    {
                        let mut bytes = [0; size_of::<$word>()];
                        super::opaque_move(bytes.as_mut_ptr(), from, bytes.len());
                        value = <$word>::from_ne_bytes(bytes);
                    }
                }
                value
            }

            #[inline(always)]
            pub unsafe fn $store(to: *mut u8, value: $word) {
                // SAFETY: the caller vouches for one word at `to`.
                unsafe {
                    #[cfg(target_arch = "x86_64")]
                    std::arch::asm!(concat!($mov, " [{1}], {0:", $name, "}"), in($x86) value, in(reg) to, options(nostack, preserves_flags));
                    #[cfg(target_arch = "aarch64")]
                    std::arch::asm!(concat!("str {0:", $view, "}, [{1}]"), in($arm) value, in(reg) to, options(nostack, preserves_flags));
                    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
                    super::opaque_move(to, value.to_ne_bytes().as_ptr(), size_of::<$word>());
                }
            }
        };
    }

    accessors!(load128, store128, Vector, x86_64: xmm_reg "movups" "x", aarch64: vreg "q");
    accessors!(load64, store64, u64, x86_64: reg "mov" "r", aarch64: reg "x");
    accessors!(load32, store32, u32, x86_64: reg "mov" "e", aarch64: reg "w");
}
