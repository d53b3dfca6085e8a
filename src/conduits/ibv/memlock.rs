//! The limit on locked memory, which registered memory and queues count against.

use bytesize::ByteSize;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::survey::Fault;
use super::verbs::CallError;
use crate::base::error::ErrorCode;
use crate::base::process::Status;

pub(super) const SUMMARY: &str = "the locked-memory limit is too low for RDMA";

/// An allowance for what a driver locks for one queue pair or completion queue.
pub(super) const QUEUE_BYTES: u64 = 128 << 10;

/// Raises the soft limit to the hard one.
pub(super) fn raise() {
    let maximum = getrlimit(Resource::Memlock).maximum;
    let _ = setrlimit(Resource::Memlock, Rlimit { current: maximum, maximum });
}

/// The limit, unless there is none or the process is exempt.
pub(super) fn limit() -> Option<u64> {
    use rustix::thread::{CapabilitySet, capabilities};
    // The capability counts only in the first user namespace, where every id maps to itself.
    let ids = std::fs::read_to_string("/proc/self/uid_map");
    let exempt = capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK))
        && ids.map_or(true, |ids| ids.split_whitespace().eq(["0", "0", "4294967295"]));
    getrlimit(Resource::Memlock).current.filter(|_| !exempt)
}

/// What counts against the limit now, other libraries' registrations included.
pub(super) fn pinned() -> u64 {
    let kibibytes = |status: Status| status.field("VmPin:")?.split_whitespace().next()?.parse::<u64>().ok();
    Status::own().and_then(kibibytes).unwrap_or(0) << 10
}

/// A limit, and the part of it that is set aside for what connections will need.
#[derive(Clone, Copy)]
pub(super) struct Allowance {
    pub limit: u64,
    pub reserved: u64,
}

impl Allowance {
    /// The whole pages that may be locked yet. It reads /proc, so the conduit's lock should not be held.
    pub fn free(self) -> u64 {
        let page = rustix::param::page_size() as u64;
        self.limit.saturating_sub(pinned() + self.reserved) / page * page
    }
}

/// Whether `bytes` more may be locked under this allowance, or the lack of one.
pub(super) fn fits(allowance: Option<Allowance>, bytes: usize) -> bool {
    allowance.is_none_or(|allowance| bytes as u64 <= allowance.free())
}

/// The fault, if the limit is why a call that would lock `bytes` more failed.
pub(super) fn explain(failure: CallError, bytes: u64) -> Option<Fault> {
    let limit = limit().filter(|_| matches!(failure.errno, libc::ENOMEM | libc::EPERM | libc::EAGAIN))?;
    // A range that is not aligned touches a page more at each end.
    let need = pinned() + bytes;
    (need + 2 * rustix::param::page_size() as u64 > limit).then(|| {
        too_low(format!("needs at least {}, but the limit is {} ({failure})", ByteSize(need), ByteSize(limit)))
    })
}

pub(super) fn too_low(finding: String) -> Fault {
    let fixes = [
        "run `ulimit -l unlimited`, which needs `* - memlock unlimited` in /etc/security/limits.conf",
        "a systemd service, slurmd too, needs LimitMEMLOCK=infinity; a container needs `--ulimit memlock=-1`",
        "Slurm passes on the limit of the shell that submits the job",
    ];
    Fault { code: ErrorCode::IbvMemlock, finding, fixes: fixes.map(String::from).into() }
}
