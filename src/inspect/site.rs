//! Where in the program a call was made: Rust's caller location, or text that a binding for another language gives.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};
use std::panic::Location;
use std::path::Path;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use parking_lot::Mutex;

use super::stacks::is_in_c_library;
use crate::base::scoped::with_value;

thread_local! {
    /// Null, or the start of a `&'static CStr`.
    static FOREIGN: Cell<*mut c_char> = const { Cell::new(null_mut()) };
    /// Unless it is 0, `FOREIGN` is the name of a function, and this is where that returns to.
    static RETURN_ADDRESS: Cell<usize> = const { Cell::new(0) };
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
    with_value(&FOREIGN, site.as_ptr().cast_mut(), calls)
}

/// Like [`with_call_site`], for a binding that knows only its own `function` and the address that it returns to. The
/// line comes from the program's debugging information, when a report needs it.
#[inline(always)]
#[doc(hidden)]
pub fn with_caller<T>(function: &'static CStr, return_address: usize, calls: impl FnOnce() -> T) -> T {
    with_value(&RETURN_ADDRESS, return_address, || with_call_site(function, calls))
}

/// What reports would show for a call from inside [`with_call_site`] or [`with_caller`].
///
/// ```
/// use farside::raw::{call_site, with_caller};
///
/// assert_eq!(with_caller(c"solve", 1, call_site).as_deref(), Some("solve"));
/// assert_eq!(call_site(), None);
/// ```
#[doc(hidden)]
pub fn call_site() -> Option<String> {
    Site { rust: None, ..Site::of_caller() }.text()
}

/// The `FILE:LINE` of the program's own source that a return address belongs to, if it has one.
fn line_of(return_address: usize) -> Option<Arc<str>> {
    static LINES: Mutex<BTreeMap<usize, Option<Arc<str>>>> = Mutex::new(BTreeMap::new());
    /// Code from these may have been inlined into the program's.
    const OURS: [&str; 6] = [
        concat!(env!("CARGO_MANIFEST_DIR"), "/src/"),
        "/backtrace-",
        "capi/src/",
        "include/farside/",
        "include/gasnet",
        "/rustc/",
    ];
    let find = || {
        let mut line = None;
        backtrace::resolve(return_address as *mut _, |symbol| {
            let path = symbol.filename().filter(|path| !OURS.iter().any(|ours| path.to_string_lossy().contains(ours)));
            let place = path.and_then(Path::file_name).zip(symbol.lineno()).filter(|_| line.is_none());
            place.inspect(|(file, number)| line = Some(format!("{}:{number}", file.to_string_lossy()).into()));
        });
        line
    };
    LINES.lock().entry(return_address).or_insert_with(find).clone()
}

#[derive(Clone, Copy)]
pub(crate) struct Site {
    rust: Option<&'static Location<'static>>,
    /// As `FOREIGN`.
    foreign: *mut c_char,
    return_address: usize,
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
        Site { rust: Some(location), foreign: FOREIGN.get(), return_address: RETURN_ADDRESS.get() }
    }

    /// This site or, if it is inside the library, the nearest line of the program's on this thread's stack.
    pub fn in_program(self) -> Site {
        if !self.foreign.is_null() || self.location_in_program().is_some() {
            return self;
        }
        let mut found = self;
        let look = |frame: &backtrace::Frame| {
            let return_address = frame.ip() as usize;
            let is_the_programs = !is_in_c_library(return_address) && line_of(return_address).is_some();
            is_the_programs.then(|| found = Site { rust: None, foreign: c"".as_ptr().cast_mut(), return_address });
            !is_the_programs
        };
        // SAFETY: on Linux this is `_Unwind_Backtrace`, which any number of threads may call at once.
        unsafe { backtrace::trace_unsynchronized(look) };
        found
    }

    /// Equal for sites that are the same.
    pub fn key(self) -> [usize; 3] {
        [self.rust.map_or(0, |location| std::ptr::from_ref(location).addr()), self.foreign.addr(), self.return_address]
    }

    /// `FILE:LINE`, unless that is inside the library, where it would tell the user nothing.
    pub fn text(self) -> Option<String> {
        if !self.foreign.is_null() {
            // SAFETY: it came from a `&'static CStr`.
            let text = unsafe { CStr::from_ptr(self.foreign) }.to_string_lossy();
            return Some(match (self.return_address != 0).then(|| line_of(self.return_address)).flatten() {
                Some(line) if text.is_empty() => line.to_string(),
                Some(line) => format!("{line} ({text})"),
                None => Some(text).filter(|text| !text.is_empty())?.into(),
            });
        }
        self.location_in_program().map(|location| format!("{}:{}", location.file(), location.line()))
    }

    fn location_in_program(self) -> Option<&'static Location<'static>> {
        let location = self.rust?;
        let root = file!().strip_suffix("src/inspect/site.rs").unwrap_or_default();
        let is_ours = |path: &str| {
            ["src/core/", "src/am/", "src/collectives/", "src/structures/", "src/testing.rs"]
                .iter()
                .any(|ours| path.starts_with(ours))
        };
        let file = location.file();
        let inside = file.strip_prefix(root).is_some_and(is_ours) || file.contains("capi/src/");
        (!inside).then_some(location)
    }
}

/// A site that one thread writes while another reads. Each field alone is valid.
#[derive(Default)]
pub(super) struct SharedSite {
    rust: AtomicPtr<Location<'static>>,
    foreign: AtomicPtr<c_char>,
    return_address: AtomicUsize,
}

impl SharedSite {
    #[inline(always)]
    pub fn store(&self, site: Site) {
        self.rust.store(site.rust.map_or(null_mut(), |location| std::ptr::from_ref(location).cast_mut()), Release);
        self.foreign.store(site.foreign, Release);
        self.return_address.store(site.return_address, Release);
    }

    pub fn load(&self) -> Site {
        // SAFETY: the pointer is null, or came from a static reference.
        let rust = unsafe { self.rust.load(Acquire).as_ref() };
        Site { rust, foreign: self.foreign.load(Acquire), return_address: self.return_address.load(Acquire) }
    }
}
