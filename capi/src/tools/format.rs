//! Text for clients' messages: numbers, masks and the shapes of transfers.

use std::ffi::{c_char, c_int};

use super::numbers::show;

// By bit, from the lowest. An empty name is a bit without a meaning.
const TOKEN_FIELDS: &str = "SRCRANK,ENTRY,IS_REQ,IS_LONG,EP";
const TYPES: &str = "I32,U32,I64,U64,FLT,DBL,USER";
const OPERATIONS: &str = "AND,OR,XOR,ADD,SUB,MULT,MIN,MAX,INC,DEC,SET,CAS,,,,FAND,FOR,FXOR,FADD,FSUB,FMULT,FMIN,FMAX,FINC,FDEC,SWAP,FCAS,GET,,,USER,USER_NC";

/// Writes as much of `text` as fits in `size` bytes with a final zero, and returns what all of it would take.
///
/// # Safety
/// `buffer` is null, or writable for `size` bytes or for all of the text.
unsafe fn store(buffer: *mut c_char, size: usize, text: &str) -> usize {
    if !buffer.is_null() && size > 0 {
        let length = text.len().min(size - 1);
        // SAFETY: the caller's promise.
        unsafe {
            buffer.copy_from_nonoverlapping(text.as_ptr().cast(), length);
            buffer.add(length).write(0);
        }
    }
    text.len() + 1
}

/// # Safety
/// `first` is null, or readable for `count` items.
unsafe fn items<'a, T>(first: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if first.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(first, count) } }
}

fn bits(mask: u32, prefix: &str, names: &str) -> String {
    let name = |bit: usize| match names.split(',').nth(bit) {
        None | Some("") => format!("{:#x}", 1u32 << bit),
        Some(name) => format!("{prefix}{name}"),
    };
    let set: Vec<String> = (0..32).filter(|bit| mask >> bit & 1 == 1).map(name).collect();
    if set.is_empty() { "0".into() } else { set.join("|") }
}

fn ranges(ranges: impl Iterator<Item = [usize; 2]>) -> String {
    format!("[{}]", ranges.map(|[address, bytes]| format!("{address:#x}+{bytes}")).collect::<Vec<_>>().join(", "))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gasnett_format_number(
    value: i64,
    buffer: *mut c_char,
    size: usize,
    is_size: c_int,
) -> *mut c_char {
    // SAFETY: the caller gives the buffer's size.
    unsafe { store(buffer, size, &show(value, is_size != 0)) };
    buffer
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gasnett_format_ti(buffer: *mut c_char, mask: u32) -> usize {
    // SAFETY: the caller has asked how much it takes.
    unsafe { store(buffer, usize::MAX, &bits(mask, "GEX_TI_", TOKEN_FIELDS)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gasnett_format_dt(buffer: *mut c_char, mask: u32) -> usize {
    // SAFETY: the caller has asked how much it takes.
    unsafe { store(buffer, usize::MAX, &bits(mask, "GEX_DT_", TYPES)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gasnett_format_op(buffer: *mut c_char, mask: u32) -> usize {
    // SAFETY: the caller has asked how much it takes.
    unsafe { store(buffer, usize::MAX, &bits(mask, "GEX_OP_", OPERATIONS)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gasnett_format_memveclist(buffer: *mut c_char, count: usize, list: *const [usize; 2]) {
    // SAFETY: the list has `count` addresses with lengths. Each takes 41 bytes at most, and the header allows 48.
    unsafe { store(buffer, usize::MAX, &ranges(items(list, count).iter().copied())) };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gasnett_format_addrlist(buffer: *mut c_char, count: usize, list: *const usize, bytes: usize) {
    // SAFETY: the list has `count` addresses. Each takes 41 bytes at most, and the header allows 48.
    unsafe { store(buffer, usize::MAX, &ranges(items(list, count).iter().map(|&address| [address, bytes]))) };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn farside_format_strided(
    buffer: *mut c_char,
    rank: u32,
    to: usize,
    to_strides: *const isize,
    from: usize,
    from_strides: *const isize,
    element: usize,
    counts: *const usize,
    levels: usize,
) {
    // SAFETY: each array has `levels` items. A level takes 66 bytes at most and the rest 130; the header allows more.
    unsafe {
        let (to_strides, from_strides) = (items(to_strides, levels), items(from_strides, levels));
        let shape = format!("{:?} of {element} bytes", items(counts, levels));
        let text = format!("rank {rank}: {shape}, to {to:#x} by {to_strides:?}, from {from:#x} by {from_strides:?}");
        store(buffer, usize::MAX, &text);
    }
}

/// FNV-1a.
#[unsafe(no_mangle)]
unsafe extern "C" fn gasnett_checksum(data: *const u8, bytes: c_int) -> u64 {
    // SAFETY: the caller gives the data's size.
    let data = unsafe { items(data, bytes.max(0) as usize) };
    data.iter().fold(0xcbf2_9ce4_8422_2325, |sum, &byte| (sum ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gasnett_count0s(data: *const u8, bytes: usize) -> usize {
    // SAFETY: the caller gives the data's size.
    unsafe { items(data, bytes) }.iter().filter(|&&byte| byte == 0).count()
}
