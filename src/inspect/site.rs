//! Where in the program a call was made: Rust's caller location, or text that a binding for another language gives.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};
use std::panic::Location;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use parking_lot::Mutex;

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

/// Like [`with_call_site`], for a binding that knows only its own `function` and the address that it returns to. The
/// line comes from the program's debugging information, when a report needs it.
#[inline(always)]
pub fn with_caller<T>(function: &'static CStr, return_address: usize, calls: impl FnOnce() -> T) -> T {
    struct Restore(usize);
    impl Drop for Restore {
        #[inline]
        fn drop(&mut self) {
            RETURN_ADDRESS.set(self.0);
        }
    }
    let _restore = Restore(RETURN_ADDRESS.replace(return_address));
    with_call_site(function, calls)
}

/// What reports would show for a call from inside [`with_call_site`] or [`with_caller`].
///
/// ```
/// use farside::raw::{call_site, with_caller};
///
/// assert_eq!(with_caller(c"solve", 1, call_site).as_deref(), Some("solve"));
/// assert_eq!(call_site(), None);
/// ```
pub fn call_site() -> Option<String> {
    Site { rust: None, ..Site::of_caller() }.text()
}

/// `FILE:LINE (FUNCTION)`, or only the function if the program has no line numbers.
fn describe_caller(function: &str, return_address: usize) -> String {
    static LINES: Mutex<BTreeMap<usize, Option<String>>> = Mutex::new(BTreeMap::new());
    let find_line = || {
        let mut line = None;
        backtrace::resolve(return_address as *mut _, |symbol| {
            // A header may have put the function's fast path into its caller.
            if line.is_none() && symbol.name().is_none_or(|name| name.as_str() != Some(function)) {
                let place = symbol.filename().and_then(|path| path.file_name()).zip(symbol.lineno());
                line = place.map(|(file, number)| format!("{}:{number}", file.to_string_lossy()));
            }
        });
        line
    };
    match LINES.lock().entry(return_address).or_insert_with(find_line) {
        Some(line) => format!("{line} ({function})"),
        None => function.into(),
    }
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

    /// `FILE:LINE`, unless that is inside the library, where it would tell the user nothing.
    pub fn text(self) -> Option<String> {
        if !self.foreign.is_null() {
            // SAFETY: it came from a `&'static CStr`.
            let text = unsafe { CStr::from_ptr(self.foreign) }.to_string_lossy();
            return Some(if self.return_address == 0 {
                text.into()
            } else {
                describe_caller(&text, self.return_address)
            });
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
