//! Takes signals as data from a descriptor, and names them.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};

use libc::{SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2};

/// The signals that ask a job to end.
pub const ENDING: [i32; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];

/// The signals that the launcher passes on to its ranks. Under `nohup`, a hang-up stays ignored.
pub fn passed_on() -> Vec<i32> {
    let all = ENDING.into_iter().chain([SIGUSR1, SIGUSR2, SIGTSTP, SIGCONT]);
    all.filter(|&signal| signal != SIGHUP || !is_ignored(signal)).collect()
}

/// Holds some signals back from this thread, and from threads that it starts.
pub struct Signals {
    descriptor: OwnedFd,
    previous_mask: libc::sigset_t,
}

/// A signal that arrived.
pub struct Received {
    pub signal: i32,
    /// A key made it, so the terminal's whole foreground process group has it.
    pub from_terminal: bool,
}

impl Signals {
    pub fn take(signals: &[i32]) -> io::Result<Signals> {
        let (mask, mut previous_mask) = (set(signals), set(&[]));
        // SAFETY: both sets are initialised, and a descriptor that `signalfd` returns has no other owner.
        unsafe {
            let descriptor = libc::signalfd(-1, &mask, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK);
            if descriptor < 0 {
                return Err(io::Error::last_os_error());
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, &mask, &mut previous_mask);
            Ok(Signals { descriptor: OwnedFd::from_raw_fd(descriptor), previous_mask })
        }
    }

    /// The next signal, if one is pending.
    pub fn next(&self) -> Option<Received> {
        let mut bytes = [0; size_of::<libc::signalfd_siginfo>()];
        rustix::io::read(&self.descriptor, &mut bytes).ok()?;
        // SAFETY: the array has the structure's size, and the structure is all integers.
        let info = unsafe { bytes.as_ptr().cast::<libc::signalfd_siginfo>().read_unaligned() };
        let signal = info.ssi_signo as i32;
        let from_terminal = info.ssi_code == libc::SI_KERNEL && matches!(signal, SIGINT | SIGQUIT | SIGTSTP);
        Some(Received { signal, from_terminal })
    }

    /// Drops the signals that are pending, and lets later ones through.
    pub fn release(self) {
        while self.next().is_some() {}
        set_mask(&self.previous_mask);
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

/// A signal set.
pub fn set(signals: &[i32]) -> libc::sigset_t {
    let mut set = MaybeUninit::zeroed();
    // SAFETY: `sigemptyset` initialises the set before anything else uses it.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for &signal in signals {
            libc::sigaddset(set.as_mut_ptr(), signal);
        }
        set.assume_init()
    }
}

/// Blocks exactly these signals in this thread.
pub fn set_mask(mask: &libc::sigset_t) {
    // SAFETY: the set is initialised, and the old mask is not asked for.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, mask, std::ptr::null_mut()) };
}

/// Blocks these signals too.
pub fn block(signals: &[i32]) {
    // SAFETY: the set is initialised, and the old mask is not asked for.
    unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, &set(signals), std::ptr::null_mut()) };
}

/// Gives a signal its default action, whatever this process inherited.
pub fn reset(signal: i32) {
    // SAFETY: the default action runs no code of ours.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
}

fn is_ignored(signal: i32) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action the call only fills in the old one, and zeroes are a valid `sigaction` too.
    unsafe {
        libc::sigaction(signal, std::ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

/// A signal as people know it: "SIGSEGV", or "signal 40".
pub fn name(signal: i32) -> String {
    macro_rules! names {
        ($($name:ident)*) => {
            match signal {
                $(libc::$name => stringify!($name).to_owned(),)*
                _ => format!("signal {signal}"),
            }
        };
    }
    names!(SIGHUP SIGINT SIGQUIT SIGILL SIGTRAP SIGABRT SIGBUS SIGFPE SIGKILL SIGUSR1 SIGSEGV SIGUSR2 SIGPIPE SIGALRM
           SIGTERM SIGXCPU SIGXFSZ SIGVTALRM SIGPROF SIGIO SIGPWR SIGSYS)
}
