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

use std::arch::asm;
use std::ffi::c_void;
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

/// `memmove`, without its worst case. It serves private memory too.
///
/// Above [`SHORT`] bytes glibc uses `rep movsb`, which AMD's Zen 3 runs up to 20 times slower if the target lies 1 to
/// 31 bytes further into its page than the source. A large `Vec` starts 16 bytes into one.
///
/// # Safety
/// `from` is readable and `to` is writable for `length` bytes.
#[inline(always)]
pub(crate) unsafe fn move_bytes(to: *mut u8, from: *const u8, length: usize) {
    let function = if cfg!(target_arch = "x86_64") && length > SHORT { move_long } else { libc::memmove };
    // SAFETY: the caller's promise.
    unsafe { hide(function)(to.cast(), from.cast(), length) };
}

const SHORT: usize = 2048;

unsafe extern "C" fn move_long(to: *mut c_void, from: *const c_void, length: usize) -> *mut c_void {
    let distance = to.addr().wrapping_sub(from.addr());
    #[cfg(target_arch = "x86_64")]
    if length >= HUGE && distance >= length && distance.wrapping_neg() >= length {
        // SAFETY: the caller's promise, and the ranges are apart.
        unsafe { move_past_caches(to.cast(), from.cast(), length) };
        return to;
    }
    // glibc also avoids the instruction for what does not fit the second-level cache.
    let is_slow = (1..32).contains(&(distance % 4096)) && distance >= length && length <= 1 << 20;
    let step = if is_slow { SHORT } else { length };
    for skip in (0..length).step_by(step) {
        let memmove = hide(libc::memmove as unsafe extern "C" fn(_, _, _) -> _);
        // SAFETY: the piece is within both ranges, and going upwards overwrites no byte before it is read.
        unsafe { memmove(to.byte_add(skip), from.byte_add(skip), step.min(length - skip)) };
    }
    to
}

/// Above this, a copy would only wash out the caches. glibc takes its own threshold from the size of the last one, which
/// a virtual machine may report for the whole socket.
#[cfg(target_arch = "x86_64")]
const HUGE: usize = 32 << 20;

/// Copies with stores that do not read their lines first.
///
/// # Safety
/// `from` is readable and `to` is writable for `length` bytes, at least 128, and the ranges do not overlap.
#[cfg(target_arch = "x86_64")]
unsafe fn move_past_caches(to: *mut u8, from: *const u8, length: usize) {
    let skip = to.addr().wrapping_neg() % 64;
    // SAFETY: the two ends and the aligned lines between them are within both ranges. The `sfence` orders these stores
    // before later ones, as other stores are anyway.
    unsafe {
        Line::read(from).write(to);
        Line::read(from.add(length - 64)).write(to.add(length - 64));
        asm!(
            "2:",
            ".irp at, 0, 16, 32, 48",
            "movups {vector}, [{from} + \\at]",
            "movntps [{to} + \\at], {vector}",
            ".endr",
            "add {from}, 64",
            "add {to}, 64",
            "dec {lines}",
            "jnz 2b",
            "sfence",
            from = inout(reg) from.add(skip) => _,
            to = inout(reg) to.add(skip) => _,
            lines = inout(reg) (length - skip) / 64 => _,
            vector = out(xmm_reg) _,
            options(nostack),
        );
    }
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

#[cfg(test)]
mod tests {
    fn check_moves(length: usize, places: &[(usize, usize)]) {
        let bytes = (0..=250).collect::<Vec<u8>>().repeat(length / 125 + 100);
        for &(to, from) in places {
            let (mut moved, mut expected) = (bytes.clone(), bytes.clone());
            expected.copy_within(from..from + length, to);
            let start = moved.as_mut_ptr();
            // SAFETY: `copy_within` has shown that both ranges lie in the vector.
            unsafe { super::move_bytes(start.add(to), start.add(from), length) };
            assert!(moved == expected, "from {from} to {to}");
        }
    }

    #[test]
    fn a_long_move_is_right_at_every_distance_and_overlap() {
        check_moves(9001, &[(16, 0), (4112, 0), (12_304, 0), (16, 4096), (16, 20_480), (20_000, 7)]);
    }

    #[test]
    fn a_huge_move_is_right_at_any_alignment_and_overlap() {
        let length = (32 << 20) + 77;
        check_moves(length, &[(length + 9, 3), (48, length + 100), (1000, 0), (0, 1000)]);
    }
}
