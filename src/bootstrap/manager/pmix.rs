//! A client of PMIx, through `libpmix`, which is loaded at run time. It uses only calls whose form is the same from
//! version 2 of the library on.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::net::UnixDatagram;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc;

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY};
use once_cell::sync::OnceCell;

use super::{end_if_needed, failed, not_all_arrived};
use crate::base::clock::{self, Moment};
use crate::base::descriptors::{Guarded, opening_high};
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::process::listed_parent_id;
use crate::base::settings::Settings;
use crate::base::settings::join::PMIX_LIBRARY;
use crate::base::worker::spawn_with_signals_blocked;

type Status = c_int;
type Done = extern "C" fn(Status, *mut c_void);
type Handled = Option<unsafe extern "C" fn(Status, *mut Info, usize, Option<Done>, *mut c_void, *mut c_void)>;
type Handler = extern "C" fn(usize, Status, *const Process, *mut Info, usize, *mut Info, usize, Handled, *mut c_void);
type Registered = extern "C" fn(Status, usize, *mut c_void);

const SUCCESS: Status = 0;
/// A call that was meant to finish later has finished already.
const OPERATION_SUCCEEDED: Status = -157;
/// The loss of the server, as version 4 and earlier versions call it.
static LOST_CONNECTION: [Status; 2] = [-61, -101];
const EVERY_RANK: u32 = u32::MAX - 1;
const SCOPE_GLOBAL: u8 = 3;
const TYPE_BOOL: u16 = 1;
const TYPE_STRING: u16 = 3;
const TYPE_UINT32: u16 = 14;

/// The number of our event handler.
static HANDLER: AtomicUsize = AtomicUsize::new(usize::MAX);

#[repr(C)]
#[derive(Clone, Copy)]
struct Process {
    namespace: [c_char; 256],
    rank: u32,
}

#[repr(C)]
struct Value {
    kind: u16,
    data: Data,
}

#[repr(C)]
union Data {
    flag: bool,
    text: *const c_char,
    number: u32,
    /// The size of the largest member, which we do not use.
    _whole: [u64; 3],
}

#[repr(C)]
struct Info {
    key: [u8; 512],
    directives: u32,
    value: Value,
}

// SAFETY: the only one that is shared is constant, and holds no pointer.
unsafe impl Sync for Info {}

/// Asks a fence to bring what was put to every host.
static COLLECT: Info = {
    let mut key = [0; 512];
    key.split_at_mut(12).0.copy_from_slice(b"pmix.collect");
    Info { key, directives: 0, value: Value { kind: TYPE_BOOL, data: Data { flag: true } } }
};

struct Api {
    init: unsafe extern "C" fn(*mut Process, *const Info, usize) -> Status,
    finalize: unsafe extern "C" fn(*const Info, usize) -> Status,
    put: unsafe extern "C" fn(u8, *const c_char, *const Value) -> Status,
    commit: unsafe extern "C" fn() -> Status,
    fence: unsafe extern "C" fn(*const Process, usize, *const Info, usize, Done, *mut c_void) -> Status,
    get: unsafe extern "C" fn(*const Process, *const c_char, *const Info, usize, *mut *mut Value) -> Status,
    register: unsafe extern "C" fn(*const Status, usize, *const Info, usize, Handler, Registered, *mut c_void),
    deregister: unsafe extern "C" fn(usize, Done, *mut c_void),
    describe: unsafe extern "C" fn(Status) -> *const c_char,
}

pub(super) struct Pmix {
    api: &'static Api,
    me: Process,
    pub size: usize,
    /// Has a number beside those of libpmix, so a program that closes them closes this too.
    marker: Option<Guarded<UnixDatagram>>,
}

impl Pmix {
    pub fn connect(settings: &Settings) -> Result<Pmix> {
        let api = Api::load(settings)?;
        // The thread that the library starts inherits this one's mask, so the program's handlers never run on it.
        let init = spawn_with_signals_blocked("farside-pmix", move || {
            let mut me = Process { namespace: [0; 256], rank: 0 };
            // SAFETY: `me` is writable.
            let status = opening_high(|| unsafe { (api.init)(&mut me, null(), 0) });
            crate::base::threads::adopt_namesakes();
            (status, me)
        });
        let (status, me) =
            init.map_err(|cause| Error::system("start a thread", cause))?.join().expect("C cannot panic");
        api.check("PMIx_Init", status).map_err(|error| {
            error.fix("check that the launcher is alive, and that FARSIDE_PMIX_LIBRARY names the libpmix that it uses")
        })?;
        let mut pmix = Pmix { api, me, size: 0, marker: UnixDatagram::unbound().ok().map(Guarded::new) };
        // SAFETY: a value of this type holds a number.
        pmix.size = pmix.get(EVERY_RANK, c"pmix.job.size", TYPE_UINT32, |data| unsafe { data.number } as usize)?;
        await_callback(Moment::now() + super::GOODBYE_TIMEOUT, |waiter| {
            // SAFETY: the codes are static, and `registered` is called once.
            unsafe { (api.register)(LOST_CONNECTION.as_ptr(), 2, null(), 0, lost_server, registered, waiter) };
            SUCCESS
        });
        Ok(pmix)
    }

    pub fn rank(&self) -> usize {
        self.me.rank as usize
    }

    /// Collective: rank 0's `text`.
    pub fn broadcast(&self, key: &str, text: Option<&str>, deadline: Moment) -> Result<String> {
        let (api, terminated) = (self.api, |text: &str| CString::new(text).map_err(failed));
        if self.is_closed() {
            let summary = "the program closed the file descriptors of libpmix, so it cannot join another job";
            return Err(Error::new(ErrorCode::DescriptorsClosed, summary));
        }
        let key = terminated(key)?;
        if let Some(text) = text {
            let text = terminated(text)?;
            let value = Value { kind: TYPE_STRING, data: Data { text: text.as_ptr() } };
            // SAFETY: the library copies the key and the value.
            api.check("PMIx_Put", unsafe { (api.put)(SCOPE_GLOBAL, key.as_ptr(), &value) })?;
        }
        // SAFETY: the library has been initialised.
        api.check("PMIx_Commit", unsafe { (api.commit)() })?;
        // SAFETY: no processes means the whole job, the directive is static, and `done` is called at most once.
        let status = await_callback(deadline, |waiter| unsafe { (api.fence)(null(), 0, &COLLECT, 1, done, waiter) });
        api.check("PMIx_Fence", status.ok_or_else(|| not_all_arrived(self.rank()))?)?;
        if let Some(text) = text {
            return Ok(text.to_owned());
        }
        // SAFETY: a value of this type holds null, or a string that the library allocated for us with `malloc`.
        self.get(0, &key, TYPE_STRING, |data| unsafe {
            let text = data.text.as_ref().map(|_| CStr::from_ptr(data.text).to_string_lossy().into_owned());
            libc::free(data.text.cast_mut().cast());
            text.unwrap_or_default()
        })
    }

    fn is_closed(&self) -> bool {
        self.marker.as_ref().is_some_and(|marker| !marker.check())
    }

    pub fn finalize(self) {
        if self.is_closed() {
            return;
        }
        // An MPI library in this process may keep the connection, and with it our handler.
        let handler = HANDLER.swap(usize::MAX, SeqCst);
        if handler != usize::MAX {
            await_callback(Moment::now() + super::GOODBYE_TIMEOUT, |waiter| {
                // SAFETY: the number is that of a registered handler, and `done` is called once.
                unsafe { (self.api.deregister)(handler, done, waiter) };
                SUCCESS
            });
        }
        // SAFETY: this matches the init in `connect`.
        unsafe { (self.api.finalize)(null(), 0) };
    }

    fn get<T>(&self, rank: u32, key: &CStr, kind: u16, read: impl FnOnce(&Data) -> T) -> Result<T> {
        let (owner, mut value) = (Process { rank, ..self.me }, null_mut());
        // SAFETY: every pointer is valid for the call.
        self.api.check("PMIx_Get", unsafe { (self.api.get)(&owner, key.as_ptr(), null(), 0, &mut value) })?;
        // SAFETY: the library allocated the value for us with `malloc`.
        let outcome = unsafe {
            let outcome = value.as_ref().filter(|value| value.kind == kind).map(|value| read(&value.data));
            libc::free(value.cast());
            outcome
        };
        outcome.ok_or_else(|| failed(format_args!("PMIx gave {key:?} a value of the wrong type")))
    }
}

impl Api {
    /// The library stays loaded, since its plug-ins and exit handlers do not survive unloading.
    fn load(settings: &Settings) -> Result<&'static Api> {
        static API: OnceCell<Api> = OnceCell::new();
        API.get_or_try_init(|| Api::find(settings))
    }

    fn find(settings: &Settings) -> Result<Api> {
        let names = match settings.get(&PMIX_LIBRARY) {
            Some(path) => vec![path],
            None => ["libpmix.so.2".into()].into_iter().chain(library_of_parent()).collect(),
        };
        let mut error = failed("the launcher offers PMIx, but libpmix cannot be loaded")
            .fix("install it (libpmix2 on Debian), or name it in FARSIDE_PMIX_LIBRARY")
            .fix("under Slurm, `srun --mpi=pmi2` needs no library");
        for name in names {
            match Api::open(&name) {
                Ok(api) => return Ok(api),
                Err(cause) => error = error.evidence(cause.to_string()),
            }
        }
        Err(error)
    }

    fn open(name: &str) -> Result<Api, libloading::Error> {
        // SAFETY: the library's initialisers have no requirements, and each type is that of its function in `pmix.h`.
        unsafe {
            // Plug-ins of older versions expect the library's symbols to be global.
            let library = std::mem::ManuallyDrop::new(Library::open(Some(name), RTLD_LAZY | RTLD_GLOBAL)?);
            Ok(Api {
                init: *library.get(b"PMIx_Init")?,
                finalize: *library.get(b"PMIx_Finalize")?,
                put: *library.get(b"PMIx_Put")?,
                commit: *library.get(b"PMIx_Commit")?,
                fence: *library.get(b"PMIx_Fence_nb")?,
                get: *library.get(b"PMIx_Get")?,
                register: *library.get(b"PMIx_Register_event_handler")?,
                deregister: *library.get(b"PMIx_Deregister_event_handler")?,
                describe: *library.get(b"PMIx_Error_string")?,
            })
        }
    }

    fn check(&self, call: &str, status: Status) -> Result<()> {
        if matches!(status, SUCCESS | OPERATION_SUCCEEDED) {
            return Ok(());
        }
        // SAFETY: the library has a static string for any status.
        let name = unsafe { CStr::from_ptr((self.describe)(status)) }.to_string_lossy();
        Err(failed(format_args!("{call} failed with {name}")))
    }
}

/// An Open MPI in a prefix of its own brings a libpmix that is not on the search path, and that its daemon has mapped.
fn library_of_parent() -> Option<String> {
    let maps = std::fs::read_to_string(format!("/proc/{}/maps", listed_parent_id()?)).ok()?;
    maps.lines().filter_map(|line| Some(line[line.find('/')?..].to_owned())).find(|path| path.contains("/libpmix.so"))
}

/// Waits for the status that [`done`] is given. It does not come unless `start` returns `SUCCESS`.
fn await_callback(deadline: Moment, start: impl FnOnce(*mut c_void) -> Status) -> Option<Status> {
    let (sender, receiver) = mpsc::channel::<Status>();
    let waiter = Box::into_raw(Box::new(sender)).cast();
    match start(waiter) {
        SUCCESS => {}
        status => done(status, waiter),
    }
    clock::receive(&receiver, deadline)
}

extern "C" fn done(status: Status, waiter: *mut c_void) {
    // SAFETY: `await_callback` made the pointer, and each is handed back once.
    let _ = unsafe { Box::from_raw(waiter.cast::<mpsc::Sender<Status>>()) }.send(status);
}

extern "C" fn registered(status: Status, handler: usize, waiter: *mut c_void) {
    if status == SUCCESS {
        HANDLER.store(handler, SeqCst);
    }
    done(status, waiter);
}

extern "C" fn lost_server(
    _: usize,
    _: Status,
    _: *const Process,
    _: *mut Info,
    _: usize,
    _: *mut Info,
    _: usize,
    handled: Handled,
    event: *mut c_void,
) {
    end_if_needed();
    if let Some(handled) = handled {
        // SAFETY: this passes the event on to the next handler, with no results of ours.
        unsafe { handled(SUCCESS, null_mut(), 0, None, null_mut(), event) };
    }
}
