//! Facts about the host, and small services of the process.

use std::ffi::{CString, c_char, c_int, c_void};
use std::io::Error;
use std::os::unix::ffi::OsStringExt;
use std::ptr::null_mut;
use std::sync::OnceLock;

use super::basics::host_name;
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
