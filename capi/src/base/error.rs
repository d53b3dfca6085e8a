//! How errors reach C. A call that can return one gives its class, and `farside.h` has the rest. For any other call,
//! an error ends the job, as in GASNet.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_int};
use std::io::Write;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, Ordering};

use farside::{ErrorClass, ErrorCode};

use super::process::{self, any_job};
use super::sanitizer;

pub const OK: c_int = 0;

pub type Result<T> = std::result::Result<T, Fault>;

/// An error of farside's or of this layer's.
pub struct Fault {
    code: ErrorCode,
    diagnosis: String,
    /// Whether the job prints it, once for all ranks.
    is_reported: bool,
    /// The error, if every rank of a collective call has it.
    shared: Option<farside::Error>,
}

/// A [`Fault`] with this code and a formatted summary.
macro_rules! fault {
    ($code:ident, $($summary:tt)*) => {
        $crate::base::error::Fault::new(farside::ErrorCode::$code, format_args!($($summary)*))
    };
}

/// Ends the job with such a fault.
macro_rules! fatal {
    ($($fault:tt)*) => {
        $crate::base::error::fault!($($fault)*).end_job()
    };
}
pub(crate) use {fatal, fault};

impl Fault {
    #[cold]
    pub fn new(code: ErrorCode, summary: std::fmt::Arguments<'_>) -> Fault {
        Fault { code, diagnosis: format!("farside: error {code}: {summary}"), is_reported: false, shared: None }
    }

    /// Adds a line to a diagnosis that ends with what to do.
    pub fn with_advice(mut self, advice: Option<&str>) -> Fault {
        self.diagnosis.extend(advice.map(|advice| format!("\n       {advice}")));
        self
    }

    /// Adds the first line that says what to do.
    pub fn with_fix(mut self, fix: &str) -> Fault {
        self.diagnosis += &format!("\n  fix: {fix}");
        self
    }

    pub fn reported(self, is_reported: bool) -> Fault {
        Fault { is_reported, ..self }
    }

    #[cold]
    pub fn end_job(self) -> ! {
        match self.shared.clone().zip(any_job()) {
            Some((error, job)) => drop(job.raw().fail(error)),
            None => self.print(),
        }
        match any_job() {
            Some(job) if job.failure().is_none() => job.abort(1),
            _ => farside::raw::exit(1),
        }
    }

    /// Keeps the fault for `farside.h`, and gives its class.
    #[cold]
    pub fn returned(self) -> c_int {
        if VERBOSE.load(Ordering::Relaxed) {
            self.print();
        }
        self.returned_quietly()
    }

    pub fn returned_quietly(self) -> c_int {
        let text = |text: &str| CString::new(text.replace('\0', " ")).unwrap_or_default();
        let latest =
            Latest { number: self.code.number() as c_int, name: text(self.code.name()), text: text(&self.diagnosis) };
        drop(LATEST.with_borrow_mut(|slot| slot.replace(latest)));
        self.code.class() as c_int
    }

    fn print(&self) {
        if !self.is_reported {
            let rank = process::rank().map(|rank| format!("\n  on rank {rank}")).unwrap_or_default();
            let site = farside::raw::call_site().map(|site| format!("\n  at {site}")).unwrap_or_default();
            let _ = std::io::stderr().write_all(format!("{}{site}{rank}\n", self.diagnosis).as_bytes());
        }
    }
}

impl From<farside::Error> for Fault {
    #[cold]
    fn from(error: farside::Error) -> Fault {
        let is_reported = any_job().and_then(|job| job.failure()).is_some_and(|failure| failure == error);
        let (code, diagnosis) = (error.code(), error.diagnosis());
        Fault { code, diagnosis, is_reported, shared: (code.class() == ErrorClass::BarrierMismatch).then_some(error) }
    }
}

pub trait OrEndJob<T> {
    /// For a call that cannot return an error.
    fn or_end_job(self) -> T;
}

impl<T, E: Into<Fault>> OrEndJob<T> for std::result::Result<T, E> {
    #[inline(always)]
    fn or_end_job(self) -> T {
        self.unwrap_or_else(|error| error.into().end_job())
    }
}

/// Runs the body of a call that returns `GASNET_OK` or an error class. Several of these are collective.
pub fn status(body: impl FnOnce() -> Result<()>) -> c_int {
    sanitizer::exchanging(body).map_or_else(Fault::returned, |()| OK)
}

/// The object behind a handle.
pub fn given<T>(handle: Option<T>) -> Result<T> {
    handle.ok_or_else(null_handle)
}

/// The same, for a call that cannot return an error.
#[inline(always)]
pub fn valid<T>(handle: Option<T>) -> T {
    handle.unwrap_or_else(|| null_handle().end_job())
}

#[cold]
fn null_handle() -> Fault {
    fault!(BadArgument, "a handle is null, such as one of GEX_*_INVALID")
}

pub fn require_no_flags(call: &str, flags: u32) -> Result<()> {
    if flags == 0 { Ok(()) } else { Err(fault!(BadArgument, "{call} takes no flags, but was given {flags:#x}")) }
}

struct Latest {
    number: c_int,
    name: CString,
    text: CString,
}

static VERBOSE: AtomicBool = AtomicBool::new(true);

thread_local! {
    /// It has no destructor, since a client's exit handlers run after those.
    static LATEST: RefCell<ManuallyDrop<Option<Latest>>> = const { RefCell::new(ManuallyDrop::new(None)) };
}

#[unsafe(no_mangle)]
extern "C" fn farside_error_code() -> c_int {
    LATEST.with_borrow(|latest| latest.as_ref().map_or(0, |latest| latest.number))
}

#[unsafe(no_mangle)]
extern "C" fn farside_error_name() -> *const c_char {
    LATEST.with_borrow(|latest| latest.as_ref().map_or(c"".as_ptr(), |latest| latest.name.as_ptr()))
}

#[unsafe(no_mangle)]
extern "C" fn farside_error_text() -> *const c_char {
    LATEST.with_borrow(|latest| latest.as_ref().map_or(c"".as_ptr(), |latest| latest.text.as_ptr()))
}

#[unsafe(no_mangle)]
extern "C" fn gex_System_GetVerboseErrors() -> c_int {
    VERBOSE.load(Ordering::Relaxed).into()
}

#[unsafe(no_mangle)]
extern "C" fn gex_System_SetVerboseErrors(enable: c_int) {
    VERBOSE.store(enable != 0, Ordering::Relaxed);
}

fn describe(class: c_int) -> (&'static CStr, &'static CStr) {
    match class {
        OK => (c"GASNET_OK", c"no error"),
        10001 => (c"GASNET_ERR_NOT_INIT", c"the call came too early"),
        10002 => (c"GASNET_ERR_RESOURCE", c"the machine, the network or a peer failed"),
        10003 => (c"GASNET_ERR_BAD_ARG", c"the program or its settings asked for something wrong"),
        10004 => (c"GASNET_ERR_NOT_READY", c"the operation is not complete"),
        10005 => (c"GASNET_ERR_BARRIER_MISMATCH", c"ranks disagree about a collective call"),
        _ => (c"*unknown*", c"no error has this number"),
    }
}

#[unsafe(no_mangle)]
extern "C" fn gasnet_ErrorName(class: c_int) -> *const c_char {
    describe(class).0.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn gasnet_ErrorDesc(class: c_int) -> *const c_char {
    describe(class).1.as_ptr()
}
