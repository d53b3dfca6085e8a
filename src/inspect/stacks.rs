//! Stack traces of this process's threads.
//!
//! A thread notes only the addresses of its own calls, which takes no lock and no memory, so a signal handler may do
//! it. Another thread finds their names.

use std::ffi::{CStr, c_int, c_void};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize};
use std::time::Duration;

use parking_lot::Mutex;

use crate::base::clock::Moment;
use crate::base::process::Status;
use crate::base::wait::NAP;
use crate::inspect::status::Stack;

/// It is ignored by default, so one that is delivered after our handler has gone does no harm.
pub(crate) const SIGNAL: c_int = libc::SIGURG;
const DEPTH: usize = 128;
/// How long a thread has to take the signal.
const PATIENCE: Duration = Duration::from_secs(3);
/// The library's threads that never run the program's code, as the kernel shortens their names.
const OURS: [&str; 10] = [
    "farside-service",
    "farside-outage",
    "farside-stall",
    "farside-report",
    "farside-stacks",
    "farside-flush",
    "farside-exit",
    "farside-crash",
    "farside-pmix",
    "farside-probe",
];

/// The addresses of one thread's calls.
pub(super) struct Calls {
    /// The thread that is to fill it.
    pub thread: AtomicI32,
    pub is_full: AtomicBool,
    length: AtomicUsize,
    addresses: [AtomicUsize; DEPTH],
}

static CALLS: [Calls; 16] = [const { Calls::new() }; 16];

impl Calls {
    pub const fn new() -> Calls {
        Calls {
            thread: AtomicI32::new(0),
            is_full: AtomicBool::new(false),
            length: AtomicUsize::new(0),
            addresses: [const { AtomicUsize::new(0) }; DEPTH],
        }
    }

    /// Notes the calling thread's stack.
    ///
    /// # Safety
    /// `context` is null, or the third argument of the signal handler that calls this.
    pub unsafe fn fill(&self, context: *const c_void) {
        // SAFETY: the caller's promise.
        let mut interrupted = unsafe { context.cast::<libc::ucontext_t>().as_ref() }.and_then(program_counter);
        let mut length = 0;
        let note = |frame: &backtrace::Frame| {
            let mut address = frame.ip() as usize;
            // What came before is the handler. The other addresses follow their calls, and this one is made like them.
            if interrupted.take_if(|interrupted| *interrupted == address).is_some() {
                (length, address) = (0, address + 1);
            }
            self.addresses[length].store(address, Relaxed);
            length += usize::from(address != 0);
            length < DEPTH
        };
        // SAFETY: on Linux this is `_Unwind_Backtrace`, which any number of threads may call at once.
        unsafe { backtrace::trace_unsynchronized(note) };
        self.length.store(length, Relaxed);
        self.is_full.store(true, Release);
    }

    pub fn addresses(&self) -> Vec<usize> {
        self.addresses[..self.length.load(Relaxed)].iter().map(|address| address.load(Relaxed)).collect()
    }
}

#[allow(unreachable_code, unused_variables, reason = "it depends on the architecture")]
fn program_counter(context: &libc::ucontext_t) -> Option<usize> {
    #[cfg(target_arch = "x86_64")]
    return Some(context.uc_mcontext.gregs[libc::REG_RIP as usize] as usize);
    #[cfg(target_arch = "aarch64")]
    return Some(context.uc_mcontext.pc as usize);
    None
}

pub(super) fn thread_id() -> i32 {
    rustix::thread::gettid().as_raw_nonzero().get()
}

pub(super) type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// Installs `handler`, and returns what it replaces.
pub(super) fn catch(signal: c_int, handler: Handler, flags: c_int) -> libc::sigaction {
    // SAFETY: a zeroed `sigaction` is valid, and the handler has the form that `SA_SIGINFO` asks for.
    unsafe {
        let (mut action, mut previous): (libc::sigaction, libc::sigaction) = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (handler as usize, libc::SA_SIGINFO | flags);
        libc::sigaction(signal, &action, &mut previous);
        previous
    }
}

/// Interrupts each of the program's threads for a moment.
pub(crate) fn of_all_threads() -> Vec<Stack> {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    let threads = program_threads();
    let previous = catch(SIGNAL, on_signal, libc::SA_RESTART);
    let captured: Vec<Option<Vec<usize>>> = threads.chunks(CALLS.len()).flat_map(capture).collect();
    // SAFETY: `previous` came from `sigaction`.
    unsafe { libc::sigaction(SIGNAL, &previous, std::ptr::null_mut()) };
    let stack = |(Thread { name, .. }, calls): (Thread, Option<Vec<usize>>)| {
        let frames = calls.map(|addresses| without_insides(name_frames(&addresses)));
        Stack { thread: name, frames: frames.unwrap_or_else(|| vec!["(the thread did not take SIGURG)".into()]) }
    };
    let stacks = threads.into_iter().zip(captured).map(stack).collect();
    backtrace::clear_symbol_cache();
    stacks
}

struct Thread {
    id: i32,
    name: String,
    blocks_signal: bool,
}

fn program_threads() -> Vec<Thread> {
    let describe = |entry: std::fs::DirEntry| {
        let status = Status::read(entry.path())?;
        let id = status.inner_id()? as i32;
        let name = if id as u32 == std::process::id() { "main" } else { status.field("Name:")? };
        let blocks_signal = u64::from_str_radix(status.field("SigBlk:")?, 16).ok()? >> (SIGNAL - 1) & 1 == 1;
        (!OURS.contains(&name)).then(|| Thread { id, name: name.into(), blocks_signal })
    };
    std::fs::read_dir("/proc/self/task").into_iter().flatten().flatten().filter_map(describe).collect()
}

fn capture(threads: &[Thread]) -> Vec<Option<Vec<usize>>> {
    let signal = |(thread, calls): (&Thread, &'static Calls)| {
        calls.is_full.store(false, Relaxed);
        calls.thread.store(thread.id, Release);
        // SAFETY: `tgkill` has no requirements, and reaches only a thread of this process.
        let is_sent = || unsafe { libc::syscall(libc::SYS_tgkill, std::process::id(), thread.id, SIGNAL) } == 0;
        (!thread.blocks_signal && is_sent()).then_some(calls)
    };
    let captured: Vec<Option<&Calls>> = threads.iter().zip(&CALLS).map(signal).collect();
    let deadline = Moment::now() + PATIENCE;
    while !captured.iter().flatten().all(|calls| calls.is_full.load(Acquire)) && !deadline.has_passed() {
        std::thread::sleep(NAP);
    }
    CALLS.iter().for_each(|calls| calls.thread.store(0, Relaxed));
    captured.into_iter().map(|calls| calls.filter(|calls| calls.is_full.load(Acquire)).map(Calls::addresses)).collect()
}

extern "C" fn on_signal(_: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    let id = thread_id();
    if let Some(calls) = CALLS.iter().find(|calls| calls.thread.load(Acquire) == id) {
        // SAFETY: this is a signal handler, and `errno` is the thread's own.
        unsafe {
            let errno = *libc::__errno_location();
            calls.fill(context);
            *libc::__errno_location() = errno;
        }
    }
}

/// "FUNCTION at FILE:LINE" for each call, inlined ones too, up to the program's `main` or a thread's closure.
pub(super) fn name_frames(addresses: &[usize]) -> Vec<String> {
    let mut frames = Vec::new();
    // Every thread starts in the C library.
    let end = addresses.iter().skip(1).rposition(|&address| !is_in_c_library(address)).map_or(1, |last| last + 2);
    for &address in addresses.iter().take(end) {
        // Unpacking that library's debugging information, where it is installed, takes seconds.
        if is_in_c_library(address) {
            frames.push(name_by_module(address));
            continue;
        }
        let before = frames.len();
        backtrace::resolve(address as *mut c_void, |symbol| {
            let place = symbol.filename().zip(symbol.lineno());
            let place = place.map(|(file, line)| format!(" at {}:{line}", shorten(&file.to_string_lossy())));
            let name = symbol.name().map(|name| format!("{name:#}"));
            frames.extend(name.map(|name| format!("{}{}", without_type_arguments(&name), place.unwrap_or_default())));
        });
        if frames.len() == before {
            frames.push(name_by_module(address));
        }
    }
    let is_start = |frame: &String| frame.contains("__rust_begin_short_backtrace") || frame.starts_with("__libc_start");
    let main = frames.iter().position(|frame| frame.split(' ').next() == Some("main")).map(|main| main + 1);
    frames.truncate(frames.iter().position(is_start).or(main).unwrap_or(frames.len()));
    frames
}

pub(super) fn is_in_c_library(address: usize) -> bool {
    let c_library = module_of(libc::getpid as *const () as usize).map(|module| module.dli_fbase);
    let is_static = c_library == module_of(name_frames as *const () as usize).map(|module| module.dli_fbase);
    !is_static && module_of(address).map(|module| module.dli_fbase) == c_library
}

/// An inlined Rust function is named as `f<A, B>`, often at great length.
fn without_type_arguments(name: &str) -> &str {
    let plain = name.split_once('<').map(|(plain, _)| plain).filter(|_| name.ends_with('>'));
    plain.filter(|plain| !plain.is_empty() && !plain.contains(':')).unwrap_or(name)
}

/// The standard library's paths start with its commit.
fn shorten(file: &str) -> &str {
    file.strip_prefix("/rustc/").and_then(|rest| Some(rest.split_once('/')?.1)).unwrap_or(file)
}

/// An offset is the same on every rank, as an address is not, and `addr2line` takes it.
fn name_by_module(address: usize) -> String {
    let Some(module) = module_of(address) else { return format!("{address:#x}") };
    // SAFETY: the names are C strings that last while the module does, and its code is on a stack.
    let text = |name| unsafe { CStr::from_ptr(name) }.to_string_lossy();
    match module.dli_sname.is_null() {
        true => format!("{}+{:#x}", text(module.dli_fname), address - module.dli_fbase as usize),
        false => text(module.dli_sname).into(),
    }
}

fn module_of(address: usize) -> Option<libc::Dl_info> {
    // SAFETY: a zeroed `Dl_info` is valid, and the address is only compared.
    unsafe {
        let mut module: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address as *const c_void, &mut module) != 0 && !module.dli_fname.is_null()).then_some(module)
    }
}

/// Shows a call into farside or the standard library without its insides, where like ranks differ by chance.
fn without_insides(frames: Vec<String>) -> Vec<String> {
    let file = |frame: &str| frame.rsplit_once(" at ").map_or("", |(_, file)| file).to_owned();
    let is_ours = |frame: &String| {
        let file = file(frame);
        let inside = file.strip_prefix(concat!(env!("CARGO_MANIFEST_DIR"), "/"));
        let is_library =
            |path: &str| (path.starts_with("src/") && !path.starts_with("src/bin/")) || path.starts_with("capi/src/");
        inside.map_or(frame.trim_start_matches('<').starts_with("farside::"), is_library)
    };
    let is_standard = |frame: &String| file(frame).starts_with("library/");
    let is_foreign = |frame: &String| {
        let is_dependency = ["/rustix-", "/parking_lot", "/lock_api-"].iter().any(|name| file(frame).contains(name));
        is_ours(frame) || is_standard(frame) || is_dependency || file(frame).is_empty()
    };
    let mut kept = Vec::new();
    for run in frames.chunk_by(|inner, outer| is_foreign(inner) && is_foreign(outer)) {
        let is_innermost = kept.is_empty();
        let entry =
            run.iter().rposition(is_ours).or_else(|| run.iter().rposition(is_standard).filter(|_| is_innermost));
        // A frame with no file may be the program's own, built without debugging information.
        let is_nameable = |frame: &&String| file(frame).is_empty() && !is_ours(frame) && !frame.starts_with("__rust");
        kept.extend(run[..entry.unwrap_or(0)].iter().skip(1).filter(is_nameable).cloned());
        kept.extend(entry.map(|entry| {
            let name = run[entry].rsplit_once(" at ").map_or(&*run[entry], |(name, _)| name);
            // An inlined function's name has no path.
            if name.contains("::") || !is_ours(&run[entry]) { name.to_owned() } else { format!("farside::..::{name}") }
        }));
        kept.extend(run[entry.map_or(0, |entry| entry + 1)..].iter().filter(|frame| !is_standard(frame)).cloned());
    }
    kept
}

/// Lets a thread of the library's that runs the program's handlers take the signals that show its stack.
pub(crate) fn admit_stack_signals() {
    // SAFETY: a zeroed `sigset_t` is valid, and the calls only read and write it.
    unsafe {
        let mut signals = std::mem::zeroed();
        libc::sigemptyset(&mut signals);
        for signal in super::crash::FATAL.map(|(signal, _)| signal).into_iter().chain([SIGNAL]) {
            libc::sigaddset(&mut signals, signal);
        }
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &signals, std::ptr::null_mut());
    }
}
