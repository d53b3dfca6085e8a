//! Fatal errors, stacks, and stopping for a debugger.

use std::backtrace::Backtrace;
use std::ffi::{c_char, c_int, c_void};
use std::fmt::Display;
use std::sync::atomic::{AtomicPtr, Ordering};

use super::basics::{gasnett_flush_streams, host_name, is_on, rank, say, text, variable, write_to};

/// `gasnett_backtrace_type_t`.
#[repr(C)]
struct Backtracer {
    name: *const c_char,
    print: Option<unsafe extern "C" fn(c_int) -> c_int>,
    supports_threads: c_int,
}

/// The client's `gasnett_backtrace_user`, if it has one.
static CLIENTS: AtomicPtr<Backtracer> = AtomicPtr::new(std::ptr::null_mut());

#[unsafe(export_name = "gasnett_print_backtrace_ifenabled")]
static ON_ERROR: AtomicPtr<c_void> = AtomicPtr::new(print_stack_if_wanted as *mut c_void);

extern "C" fn print_stack_if_wanted(fd: c_int) -> c_int {
    if is_on("GASNET_BACKTRACE") { farside_backtrace_print(fd) } else { 1 }
}

pub(super) fn fatal(message: impl Display) -> ! {
    gasnett_flush_streams();
    say(format_args!("fatal error on {}: {message}", this_process()));
    // SAFETY: the header declares it as null or a function of this type.
    let print: Option<extern "C" fn(c_int) -> c_int> = unsafe { std::mem::transmute(ON_ERROR.load(Ordering::Relaxed)) };
    print.inspect(|print| _ = print(libc::STDERR_FILENO));
    gasnett_freezeForDebuggerErr();
    if is_on("GASNET_BACKTRACE") || is_on("GASNET_FREEZE_ON_ERROR") {
        // SAFETY: the call touches no memory. Inside a job these variables install a handler that would do it again.
        unsafe { libc::signal(libc::SIGABRT, libc::SIG_DFL) };
    }
    std::process::abort()
}

fn this_process() -> String {
    let place = format!("{}, pid {}", host_name().to_string_lossy(), std::process::id());
    rank().map_or(place.clone(), |rank| format!("rank {rank} ({place})"))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn farside_fatal_error(file: *const c_char, line: c_int, message: *const c_char) -> ! {
    // SAFETY: the header gives C strings or null.
    let (file, message) = unsafe { (text(file), text(message)) };
    let place = if file.is_empty() { String::new() } else { format!("{file}:{line}: ") };
    fatal(format_args!("{place}{}", message.trim_end()))
}

#[unsafe(no_mangle)]
extern "C" fn farside_backtrace_register(backtracer: *mut Backtracer) {
    CLIENTS.store(backtracer, Ordering::Release);
}

#[unsafe(no_mangle)]
extern "C" fn farside_backtrace_print(fd: c_int) -> c_int {
    // SAFETY: the header registers null or a static, whose name is a C string and whose function takes a descriptor.
    unsafe {
        if let Some(Backtracer { name, print: Some(print), .. }) = CLIENTS.load(Ordering::Acquire).as_ref() {
            let names = |list: String| list.split([',', ' ']).any(|listed| listed.eq_ignore_ascii_case(&text(*name)));
            if variable("GASNET_BACKTRACE_TYPE").is_none_or(names) && print(fd) == 0 {
                return 0;
            }
        }
    }
    let written = write_to(fd, &format!("farside: stack of {}:\n{}", this_process(), Backtrace::force_capture()));
    if written { 0 } else { -1 }
}

#[unsafe(no_mangle)]
extern "C" fn gasnett_freezeForDebuggerErr() {
    if is_on("GASNET_FREEZE_ON_ERROR") {
        let pid = std::process::id();
        say(format_args!(
            "{} has stopped: attach with `gdb -p {pid}`, or go on with `kill -CONT {pid}`",
            this_process()
        ));
        // SAFETY: raising a signal touches no memory.
        unsafe { libc::raise(libc::SIGSTOP) };
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gasnett_freezeForDebuggerNow(flag: *mut c_int, name: *const c_char) {
    // SAFETY: the caller gives a variable, which only a debugger changes, and a C string.
    unsafe {
        flag.write_volatile(1);
        say(format_args!("{} waits until a debugger sets {} to 0", this_process(), text(name)));
        while flag.read_volatile() != 0 {
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn farside_describe_place(function: *const c_char, file: *const c_char, line: c_int) -> *mut c_char {
    // SAFETY: the header gives C strings, and the text ends with a zero.
    unsafe { libc::strdup(format!("{}() at {}:{line}\0", text(function), text(file)).as_ptr().cast()) }
}
