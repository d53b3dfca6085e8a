//! Where in the program a call was made: Rust's caller location, or text that a binding for another language gives.

use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::panic::Location;
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

thread_local! {
    /// Null, or the start of a `&'static CStr`.
    static FOREIGN: Cell<*mut c_char> = const { Cell::new(null_mut()) };
}

/// Runs `calls`, and has `farside where` and stall reports place them at `site`. It is for bindings to languages whose
/// callers Rust cannot see.
///
/// ```
/// let job = farside::init()?;
/// farside::raw::with_call_site(c"solver.c:88", || job.barrier())?;
/// # job.finalize()?;
/// # Ok::<(), farside::Error>(())
/// ```
#[inline]
pub fn with_call_site<T>(site: &'static CStr, calls: impl FnOnce() -> T) -> T {
    struct Restore(*mut c_char);
    impl Drop for Restore {
        #[inline]
        fn drop(&mut self) {
            FOREIGN.set(self.0);
        }
    }
    let _restore = Restore(FOREIGN.replace(site.as_ptr().cast_mut()));
    calls()
}

#[derive(Clone, Copy)]
pub(crate) struct Site {
    rust: Option<&'static Location<'static>>,
    /// As `FOREIGN`.
    foreign: *mut c_char,
}

// SAFETY: the pointer stands for a shared reference to static text.
unsafe impl Send for Site {}

impl Site {
    #[inline(always)]
    #[track_caller]
    pub fn of_caller() -> Site {
        Site::at(Location::caller())
    }

    #[inline(always)]
    pub fn at(location: &'static Location<'static>) -> Site {
        Site { rust: Some(location), foreign: FOREIGN.get() }
    }

    /// `FILE:LINE`, unless that is inside the library, where it would tell the user nothing.
    pub fn text(self) -> Option<String> {
        if !self.foreign.is_null() {
            // SAFETY: it came from a `&'static CStr`.
            return Some(unsafe { CStr::from_ptr(self.foreign) }.to_string_lossy().into_owned());
        }
        let location = self.rust?;
        let root = file!().strip_suffix("src/inspect/site.rs").unwrap_or_default();
        let is_ours = |path: &str| {
            ["src/core/", "src/am/", "src/collectives/", "src/structures/", "src/testing.rs"]
                .iter()
                .any(|ours| path.starts_with(ours))
        };
        let file = location.file();
        let inside = file.strip_prefix(root).is_some_and(is_ours) || file.contains("capi/src/");
        (!inside).then(|| format!("{file}:{}", location.line()))
    }
}

/// A site that one thread writes while another reads. Either half alone is valid.
#[derive(Default)]
pub(super) struct SharedSite {
    rust: AtomicPtr<Location<'static>>,
    foreign: AtomicPtr<c_char>,
}

impl SharedSite {
    #[inline(always)]
    pub fn store(&self, site: Site) {
        self.rust.store(site.rust.map_or(null_mut(), |location| std::ptr::from_ref(location).cast_mut()), Release);
        self.foreign.store(site.foreign, Release);
    }

    pub fn load(&self) -> Site {
        // SAFETY: the pointer is null, or came from a static reference.
        Site { rust: unsafe { self.rust.load(Acquire).as_ref() }, foreign: self.foreign.load(Acquire) }
    }
}
