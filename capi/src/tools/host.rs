//! Facts about the host, and small services of the process.

use std::ffi::{CString, c_char, c_int, c_void};
use std::io::Error;
use std::os::unix::ffi::OsStringExt;
use std::ptr::null_mut;
use std::sync::OnceLock;

use super::basics::{host_name, parse_yes_no, text, variable};
use super::failure::fatal;

/// 0 if the system does not know.
fn configured(name: c_int) -> u64 {
    // SAFETY: the call touches no memory.
    unsafe { libc::sysconf(name) }.try_into().unwrap_or(0)
}

/// In bytes, or 0.
pub fn physical_memory() -> u64 {
    configured(libc::_SC_PHYS_PAGES) * configured(libc::_SC_PAGESIZE)
}

#[unsafe(no_mangle)]
extern "C" fn gasnett_gethostname() -> *const c_char {
    host_name().as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn gasnett_exe_name() -> *const c_char {
    static PATH: OnceLock<CString> = OnceLock::new();
    let find = || CString::new(std::env::current_exe().ok()?.into_os_string().into_vec()).ok();
    PATH.get_or_init(|| find().unwrap_or_default()).as_ptr()
}

/// Some C libraries count only the allowed CPUs as online, and a rank is usually bound to its share.
#[unsafe(no_mangle)]
extern "C" fn gasnett_cpu_count() -> c_int {
    let online = std::fs::read_to_string("/sys/devices/system/cpu/online").unwrap_or_default();
    let count = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(last.parse::<c_int>().ok()? - first.parse::<c_int>().ok()? + 1)
    };
    let listed: Option<c_int> = online.trim().split(',').map(count).sum();
    listed.unwrap_or_else(|| configured(libc::_SC_NPROCESSORS_ONLN) as c_int)
}

#[unsafe(no_mangle)]
extern "C" fn gasnett_getPhysMemSz(failure_is_fatal: c_int) -> u64 {
    match physical_memory() {
        0 if failure_is_fatal != 0 => fatal("the size of physical memory is unknown"),
        bytes => bytes,
    }
}

#[unsafe(no_mangle)]
extern "C" fn gasnett_set_affinity(index: c_int) -> c_int {
    let cpu = index.rem_euclid(gasnett_cpu_count().clamp(1, libc::CPU_SETSIZE));
    // SAFETY: zeros are an empty set, `cpu` is within it, and its size is given.
    unsafe {
        let mut cpus: libc::cpu_set_t = std::mem::zeroed();
        libc::CPU_SET(cpu as usize, &mut cpus);
        libc::sched_setaffinity(0, size_of_val(&cpus), &cpus)
    }
}

#[unsafe(no_mangle)]
extern "C" fn gasnett_mmap(bytes: usize) -> *mut c_void {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: the kernel chooses the address, so nothing is replaced.
    match unsafe { libc::mmap(null_mut(), bytes, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) } {
        libc::MAP_FAILED => fatal(format!("gasnett_mmap cannot map {bytes} bytes: {}", Error::last_os_error())),
        address => address,
    }
}

#[unsafe(no_mangle)]
extern "C" fn gasnett_performance_warning_str() -> *const c_char {
    if cfg!(debug_assertions) { c"        farside's debug profile\n".as_ptr() } else { c"".as_ptr() }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gasnett_reghandler(signal: c_int, handler: libc::sighandler_t) -> libc::sighandler_t {
    // SAFETY: the caller gives a handler, `SIG_DFL` or `SIG_IGN`.
    match unsafe { libc::signal(signal, handler) } {
        libc::SIG_ERR => fatal(format!("gasnett_reghandler cannot handle signal {signal}: {}", Error::last_os_error())),
        previous => previous,
    }
}

#[unsafe(no_mangle)]
extern "C" fn gasnett_killmyprocess(status: c_int) -> ! {
    // SAFETY: the call touches no memory.
    unsafe { libc::_exit(status) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gasnett_maximize_rlimit(resource: c_int, name: *const c_char) -> c_int {
    // SAFETY: the caller gives a C string, and the calls use only `limit`.
    unsafe {
        let is_wanted = variable(&format!("GASNET_MAXIMIZE_{}", text(name))).and_then(|it| parse_yes_no(&it));
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        let is_done = is_wanted == Some(false)
            || libc::getrlimit(resource as _, &mut limit) == 0
                && libc::setrlimit(resource as _, &libc::rlimit { rlim_cur: limit.rlim_max, ..limit }) == 0;
        is_done.into()
    }
}

#[unsafe(no_mangle)]
extern "C" fn gasnett_maximize_rlimits() -> c_int {
    let limits = [
        (libc::RLIMIT_CPU, c"RLIMIT_CPU"),
        (libc::RLIMIT_DATA, c"RLIMIT_DATA"),
        (libc::RLIMIT_RSS, c"RLIMIT_RSS"),
        (libc::RLIMIT_STACK, c"RLIMIT_STACK"),
        (libc::RLIMIT_AS, c"RLIMIT_AS"),
        (libc::RLIMIT_MEMLOCK, c"RLIMIT_MEMLOCK"),
    ];
    // SAFETY: each name is a C string.
    limits
        .iter()
        .fold(1, |all, &(resource, name)| all & unsafe { gasnett_maximize_rlimit(resource as _, name.as_ptr()) })
}

#[unsafe(no_mangle)]
extern "C" fn gasnett_signame_fromval(signal: c_int) -> *const c_char {
    macro_rules! name_among {
        ($($name:ident)*) => {
            match signal {
                $(libc::$name => concat!(stringify!($name), "\0").as_ptr().cast(),)*
                _ => std::ptr::null(),
            }
        };
    }
    name_among!(SIGHUP SIGINT SIGQUIT SIGILL SIGTRAP SIGABRT SIGBUS SIGFPE SIGKILL SIGUSR1 SIGSEGV SIGUSR2 SIGPIPE
        SIGALRM SIGTERM SIGCHLD SIGCONT SIGSTOP SIGTSTP SIGTTIN SIGTTOU SIGURG SIGXCPU SIGXFSZ SIGVTALRM SIGPROF
        SIGWINCH SIGIO SIGPWR SIGSYS)
}
