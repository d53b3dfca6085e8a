//! Ends every descendant of this process, and never anything else.
//!
//! A subreaper inherits each orphan below it, whatever its session or process group. So killing its children, again and
//! again until it has none, ends the whole tree. Only children are ever signalled by id: until we reap one, its id
//! cannot pass to a stranger.

use std::io;
use std::time::Duration;

use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions, WaitOptions};

use farside::tools::Moment;

/// How long to wait for a process that `SIGKILL` does not end: one of another user, or one stuck in a driver.
const PATIENCE: Duration = Duration::from_secs(10);
/// The kernel's `PID_MAX_LIMIT`.
const HIGHEST_ID: i32 = 1 << 22;

/// Makes this process inherit the orphans among its descendants, and lets it wait for them.
pub fn adopt_orphans() -> io::Result<()> {
    super::signals::reset(libc::SIGCHLD);
    Ok(process::set_child_subreaper(Some(process::getpid()))?)
}

/// Whether any child is left, alive or not yet reaped.
pub fn has_children() -> bool {
    could_wait_for(WaitId::All)
}

/// This process's children. `/proc` only suggests the ids; the kernel confirms each. Where `/proc` is missing or
/// belongs to another PID namespace, every id is tried, which takes about a second.
pub fn children() -> Vec<Pid> {
    if !has_children() {
        return vec![];
    }
    if !farside::tools::proc_has_own_ids() {
        return (1..=HIGHEST_ID).filter_map(Pid::from_raw).filter(|&id| could_wait_for(WaitId::Pid(id))).collect();
    }
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let ids = entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
    ids.filter(|&id| could_wait_for(WaitId::Pid(id))).collect()
}

/// Signals a child that has not been reaped, with the process group that it leads, if any.
pub fn signal(child: Pid, signal: i32) {
    let Some(signal) = Signal::from_named_raw(signal) else { return };
    let _ = match group_of(child) {
        Some(group) if group == child => process::kill_process_group(child, signal),
        _ => process::kill_process(child, signal),
    };
}

/// `None` also for a group that is led from outside this PID namespace, on which rustix would panic.
pub fn group_of(process: Pid) -> Option<Pid> {
    // SAFETY: `getpgid` has no requirements.
    Pid::from_raw(unsafe { libc::getpgid(process.as_raw_pid()) }.max(0))
}

/// Kills and reaps every descendant, except the children in `spared` and theirs.
pub fn kill_all(spared: &[Pid]) {
    let deadline = Moment::now() + PATIENCE;
    loop {
        let mut left = children();
        left.retain(|child| !spared.contains(child));
        if left.is_empty() || deadline.has_passed() {
            return;
        }
        left.iter().for_each(|&child| signal(child, libc::SIGKILL));
        std::thread::sleep(Duration::from_millis(1));
        left.iter().for_each(|&child| _ = process::waitpid(Some(child), WaitOptions::NOHANG));
    }
}

fn could_wait_for(id: WaitId<'_>) -> bool {
    process::waitid(id, WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT).is_ok()
}
