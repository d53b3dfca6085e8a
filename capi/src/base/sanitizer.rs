//! The library's half of what ThreadSanitizer is told, in a client that has it. `farside/sanitizer.h` has the argument.

use std::ffi::{CStr, c_void};
use std::sync::LazyLock;

use parking_lot::RwLock;

use super::process::PROCESS;

type Annotation = unsafe extern "C" fn(*const c_void);

struct Sanitizer {
    acquire: Annotation,
    release: Annotation,
}

static SANITIZER: LazyLock<Option<Sanitizer>> = LazyLock::new(|| {
    // SAFETY: a function of either name has this form, and null becomes `None`.
    let find = |name: &CStr| unsafe {
        std::mem::transmute::<*mut c_void, Option<Annotation>>(libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()))
    };
    Some(Sanitizer { acquire: find(c"__tsan_acquire")?, release: find(c"__tsan_release")? })
});

/// Each running handler has it for reading.
static HANDLERS: RwLock<()> = RwLock::new(());

pub fn is_present() -> bool {
    SANITIZER.is_some()
}

/// What this thread did so far happens before what follows any later [`acquire`].
fn release() {
    // SAFETY: the address is only a name.
    SANITIZER.iter().for_each(|sanitizer| unsafe { (sanitizer.release)((&raw const PROCESS).cast()) });
}

fn acquire() {
    // SAFETY: as above.
    SANITIZER.iter().for_each(|sanitizer| unsafe { (sanitizer.acquire)((&raw const PROCESS).cast()) });
}

/// Runs a call of the library's that both sends and hears.
pub fn exchanging<T>(call: impl FnOnce() -> T) -> T {
    release();
    let result = call();
    acquire();
    result
}

/// Runs a handler or an operator of the client's.
pub fn calling_back<T>(call: impl FnOnce() -> T) -> T {
    let _running = is_present().then(|| HANDLERS.read_recursive());
    acquire();
    let result = call();
    release();
    result
}

/// A wait can see a handler's flag before that handler has ended and released.
#[unsafe(no_mangle)]
extern "C" fn farside_sanitizer_await_handlers() {
    drop(HANDLERS.write());
    acquire();
}

/// The sanitizer can leave a library's accesses alone only if that is a file of its own.
pub fn warning() -> Option<&'static str> {
    // SAFETY: zeroes are a valid answer, which `dladdr` fills with a string that lasts as long as this code.
    let file = || unsafe {
        let mut place: libc::Dl_info = std::mem::zeroed();
        let is_found = libc::dladdr(acquire as *const c_void, &raw mut place) != 0;
        is_found.then(|| CStr::from_ptr(place.dli_fname).to_string_lossy())
    };
    let is_ours = |path: &str| path.rsplit('/').next().is_some_and(|name| name.starts_with("libfarside"));
    (is_present() && !file().is_some_and(|path| is_ours(&path))).then_some(
        "warning: ThreadSanitizer reports false races in the static library; link with `pkg-config --libs farside`",
    )
}
