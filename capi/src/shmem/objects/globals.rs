//! The executable's global and static variables, which are moved into shared memory where they lie.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

use farside::raw::Shareable;

/// Null, or a leaked list with the pages of each of the executable's writable parts.
static PAGES: AtomicPtr<Vec<Shareable>> = AtomicPtr::new(std::ptr::null_mut());

/// The addresses of the executable's parts.
#[derive(Default)]
pub struct Image {
    /// In whole pages.
    variables: Vec<Range<usize>>,
    /// What is the same in every process, because it is never written or relocated.
    pub constants: Vec<Range<usize>>,
    /// Whether the C library is a file of its own. Its `fork` writes to its variables before any handler can copy them.
    is_dynamic: bool,
}

impl Image {
    pub fn find() -> Image {
        /// The executable comes first, and returning 1 ends the walk.
        unsafe extern "C" fn visit(object: *mut libc::dl_phdr_info, _: usize, image: *mut c_void) -> c_int {
            // SAFETY: the loader describes an object, and `image` is the one below.
            unsafe {
                let headers = std::slice::from_raw_parts((*object).dlpi_phdr, (*object).dlpi_phnum.into());
                *image.cast::<Image>() = Image::of((*object).dlpi_addr as usize, headers);
            }
            1
        }
        let mut image = Image::default();
        // SAFETY: `visit` has the form that the loader asks for.
        unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut image).cast()) };
        image
    }

    fn of(bias: usize, headers: &[libc::Elf64_Phdr]) -> Image {
        // SAFETY: it has no requirements.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let parts = |kind: u32, is_writable: Option<bool>| {
            let is_wanted = move |flags: u32| is_writable.is_none_or(|wanted| wanted == (flags & libc::PF_W != 0));
            let wanted = headers.iter().filter(move |it| it.p_type == kind && is_wanted(it.p_flags));
            wanted.map(|it| bias + it.p_vaddr as usize..bias + (it.p_vaddr + it.p_memsz) as usize)
        };
        // The loader has made the whole pages of this part read-only.
        let protected = parts(libc::PT_GNU_RELRO, None).next().unwrap_or_default();
        let still_writable = |part: Range<usize>| {
            let start = if protected.contains(&part.start) { protected.end } else { part.start };
            (start < part.end).then(|| start - start % page..part.end.next_multiple_of(page))
        };
        Image {
            variables: parts(libc::PT_LOAD, Some(true)).filter_map(still_writable).collect(),
            constants: parts(libc::PT_LOAD, Some(false)).collect(),
            is_dynamic: parts(libc::PT_INTERP, None).next().is_some(),
        }
    }
}

/// The variables' pages. The first call shares them, which it can only if the process has one thread.
pub fn share() -> &'static [Shareable] {
    if PAGES.load(Acquire).is_null() {
        let image = Image::find();
        let share = |part: &Range<usize>| {
            let pages =
                std::ptr::slice_from_raw_parts_mut(std::ptr::with_exposed_provenance_mut(part.start), part.len());
            // SAFETY: they are the executable's own, and no handler for a signal is expected this early.
            if image.is_dynamic { unsafe { Shareable::over(pages) } } else { Shareable::unshared(pages) }
        };
        PAGES.store(Box::into_raw(Box::new(image.variables.iter().map(share).collect())), Release);
    }
    pages()
}

/// Nothing, before [`share`].
pub fn pages() -> &'static [Shareable] {
    // SAFETY: the list is never freed.
    unsafe { PAGES.load(Acquire).as_ref() }.map_or(&[], Vec::as_slice)
}

/// For a forked child, whose pages are private again.
pub fn forget() {
    PAGES.store(std::ptr::null_mut(), Release);
}
