//! Programs that start their own ranks, as `GASNET_PSHM_NODES=N prog` and udp's `prog N args` do.
//!
//! The ranks are forks of the process, made inside init. The process itself stays behind to pass signals on, and to
//! end as they did.

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};
use std::time::Duration;

use farside::Builder;
use farside::raw::ExitPolicy;

use super::variables::{Variables, parse_count};
use crate::base::error::{Result, fault};
use crate::tools::{say, variable};

/// The least time that the others have to end, once a rank has failed.
const LEAST_PATIENCE: Duration = Duration::from_secs(5);
/// That time is counted in naps of this length, so that a suspension takes none of it.
const NAP: Duration = Duration::from_millis(5);

/// The process ids of the ranks, each 0 once it has ended.
static RANKS: OnceLock<Vec<AtomicI32>> = OnceLock::new();

/// Whether the grace has run out, so that a death by `SIGKILL` is this process's doing.
static HAS_KILLED: AtomicBool = AtomicBool::new(false);

/// The `argc` and `argv` of `main`.
pub struct Arguments<'a> {
    count: &'a mut c_int,
    words: &'a mut [*mut c_char],
}

impl<'a> Arguments<'a> {
    /// # Safety
    /// `words` is null, or holds `count` C strings.
    pub unsafe fn new(count: &'a mut c_int, words: &'a mut *mut *mut c_char) -> Arguments<'a> {
        let length = if words.is_null() { 0 } else { usize::try_from(*count).unwrap_or(0) };
        // SAFETY: the caller's promise.
        Arguments { count, words: unsafe { crate::base::abi::array_mut(*words, length) } }
    }

    fn words(&self) -> impl Iterator<Item = &OsStr> {
        let words = self.words.iter().take(*self.count as usize).take_while(|word| !word.is_null());
        // SAFETY: `new` was promised C strings.
        words.map(|&word| OsStr::from_bytes(unsafe { CStr::from_ptr(word) }.to_bytes()))
    }

    /// Removes the first argument if it is a number of ranks.
    fn take_count(&mut self) -> Option<usize> {
        let ranks = parse_count(self.words().nth(1)?.to_str()?)?;
        self.words[1] = std::ptr::null_mut();
        self.words[1..].rotate_left(1);
        *self.count -= 1;
        Some(ranks)
    }
}

/// Starts the ranks that the arguments or variables ask for, if any. It returns in each of them.
pub fn start_ranks(
    builder: Builder,
    arguments: Option<Arguments<'_>>,
    command: &CStr,
    variables: &Variables,
    policy: &ExitPolicy,
) -> Result<Builder> {
    let mut count = variables.local_ranks;
    if let Some(mut arguments) = arguments
        && let Some(ranks) = arguments.take_count()
    {
        if wants_other_hosts() {
            let launcher = Path::new(OsStr::from_bytes(command.to_bytes())).with_file_name("amudprun");
            let program =
                std::env::current_exe().map_err(|cause| fault!(System, "cannot find this program: {cause}"))?;
            flush_streams();
            let mut command = Command::new(&launcher);
            let cause = command.args(["-n", &ranks.to_string()]).arg(program).args(arguments.words().skip(1)).exec();
            return Err(fault!(CannotStart, "cannot run {}: {cause}", launcher.display()));
        }
        count = Some(ranks);
    }
    let Some(count @ 2..) = count else { return Ok(builder) };
    let cannot = |cause| fault!(System, "cannot start {count} ranks: {cause}");
    let (root, key) = (random_name().map_err(cannot)?, random_name().map_err(cannot)?);
    // A rank has the grace period twice, before `SIGQUIT` and after it.
    let patience = LEAST_PATIENCE.max(2 * policy.grace_for(count) + Duration::from_secs(1));
    let rank = fork(count, patience).map_err(cannot)?;
    let builder = builder.set("FARSIDE_RANK", rank).set("FARSIDE_SIZE", count);
    Ok(builder.set("FARSIDE_ROOT", format!("@farside-{root}")).set("FARSIDE_JOB_KEY", key))
}

fn wants_other_hosts() -> bool {
    let hosts = ["GASNET_SSH_SERVERS", "AMUDP_SSH_SERVERS", "SSH_SERVERS", "GASNET_SSH_NODEFILE", "GASNET_NODEFILE"];
    match variable("GASNET_SPAWNFN").map(|how| how.to_ascii_uppercase()).as_deref() {
        Some("L") => false,
        Some("S") | None => hosts.into_iter().any(|name| variable(name).is_some()),
        Some(_) => true,
    }
}

fn random_name() -> io::Result<String> {
    let mut bytes = [0; 16];
    std::fs::File::open("/dev/urandom")?.read_exact(&mut bytes)?;
    Ok(format!("{:032x}", u128::from_ne_bytes(bytes)))
}

fn flush_streams() {
    // SAFETY: a null stream asks for all streams.
    unsafe { libc::fflush(std::ptr::null_mut()) };
}

/// Gives each child its rank. In this process it returns only an error.
fn fork(count: usize, patience: Duration) -> io::Result<usize> {
    flush_streams();
    let (parent, mut children) = (std::process::id(), Vec::new());
    // SAFETY: none of these calls touches memory. As in GASNet, a program that has threads already must be fit to fork.
    unsafe {
        // If the program ignores this signal, its children leave no status.
        let disposition = libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        for rank in 0..count {
            match libc::fork() {
                0 => {
                    libc::signal(libc::SIGCHLD, disposition);
                    libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong);
                    if libc::getppid() as u32 != parent {
                        libc::_exit(1);
                    }
                    return Ok(rank);
                }
                -1 => {
                    let cause = io::Error::last_os_error();
                    for child in children {
                        libc::kill(child, libc::SIGKILL);
                        libc::waitpid(child, std::ptr::null_mut(), 0);
                    }
                    libc::signal(libc::SIGCHLD, disposition);
                    return Err(cause);
                }
                child => children.push(child),
            }
        }
    }
    supervise(RANKS.get_or_init(|| children.into_iter().map(AtomicI32::new).collect()), patience)
}

/// Ends with the first failure. A rank's death by a signal comes first, since that makes the others fail in turn, and
/// they may be gone sooner.
fn supervise(ranks: &[AtomicI32], patience: Duration) -> ! {
    for signal in
        [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGUSR1, libc::SIGUSR2, libc::SIGALRM]
    {
        // SAFETY: the handler only uses atomics and calls `kill`.
        unsafe { libc::signal(signal, pass_on as *const () as libc::sighandler_t) };
    }
    let (mut left, mut code, mut signal) = (ranks.len(), 0, 0);
    let mut naps = 0;
    while left > 0 {
        let (mut status, is_timed) = (0, (code, signal) != (0, 0) && !HAS_KILLED.load(Ordering::Relaxed));
        // SAFETY: it writes only `status`.
        let child = unsafe { libc::waitpid(-1, &mut status, if is_timed { libc::WNOHANG } else { 0 }) };
        if child == 0 {
            std::thread::sleep(NAP);
            naps += 1;
            if naps * NAP >= patience {
                cut_short(ranks, patience);
            }
            continue;
        }
        if child < 0 && io::Error::last_os_error().kind() != io::ErrorKind::Interrupted {
            // Another of the program's threads has taken a status.
            code = code.max(1);
            break;
        }
        let Some(rank) = ranks.iter().find(|rank| rank.load(Ordering::Relaxed) == child) else { continue };
        rank.store(0, Ordering::Relaxed);
        left -= 1;
        if libc::WIFEXITED(status) && code == 0 {
            code = libc::WEXITSTATUS(status);
        } else if libc::WIFSIGNALED(status) && signal == 0 && (code == 0 || !HAS_KILLED.load(Ordering::Relaxed)) {
            signal = libc::WTERMSIG(status);
        }
    }
    // SAFETY: `_exit` has no requirements. The program's exit handlers have run in the ranks.
    unsafe { libc::_exit(if signal != 0 { 128 + signal } else { code }) }
}

fn cut_short(ranks: &[AtomicI32], patience: Duration) {
    let running = (0..ranks.len()).filter(|&rank| ranks[rank].load(Ordering::Relaxed) > 0);
    let names: Vec<String> = running.map(|rank| format!("rank {rank}")).collect();
    pass_on(libc::SIGKILL);
    say(format_args!(
        "warning: cut short, and still running {patience:.1?} after another rank failed: {}\n  \
         fix: to wait longer, give the seconds to FARSIDE_GRACE or GASNET_EXITTIMEOUT",
        names.join(", ")
    ));
}

/// An alarm that the program set before init ends the job, as it would have ended the process.
extern "C" fn pass_on(signal: c_int) {
    let signal = if signal == libc::SIGALRM { libc::SIGKILL } else { signal };
    HAS_KILLED.fetch_or(signal == libc::SIGKILL, Ordering::Relaxed);
    for child in RANKS.get().into_iter().flatten().map(|rank| rank.load(Ordering::Relaxed)).filter(|&child| child > 0) {
        // SAFETY: `kill` has no requirements.
        unsafe { libc::kill(child, signal) };
    }
}
