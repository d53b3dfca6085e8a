//! Strikes at one exact point, the handing out of shared memory, for which alone a rank's init uses `sendmsg`.

use std::sync::OnceLock;

use libc::{BPF_A, BPF_ABS, BPF_ALU, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_OR, BPF_RET, BPF_W};

static HANDLER: OnceLock<fn(socket: i32)> = OnceLock::new();

/// Makes the calling thread run `handler` in place of any `sendmsg`.
pub fn on_sendmsg(handler: fn(socket: i32)) {
    extern "C" fn trapped(_: i32, info: &libc::siginfo_t, _: *mut libc::c_void) {
        HANDLER.get().unwrap()(info.si_errno);
    }
    HANDLER.set(handler).unwrap();
    let step = |code: u32, skip_if_false, k| libc::sock_filter { code: code as u16, jt: 0, jf: skip_if_false, k };
    // The low bits of a trap reach the handler as `si_errno`.
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, std::mem::offset_of!(libc::seccomp_data, nr) as u32),
        step(BPF_JMP | BPF_JEQ | BPF_K, 3, libc::SYS_sendmsg as u32),
        step(BPF_LD | BPF_W | BPF_ABS, 0, std::mem::offset_of!(libc::seccomp_data, args) as u32),
        step(BPF_ALU | BPF_OR | BPF_K, 0, libc::SECCOMP_RET_TRAP),
        step(BPF_RET | BPF_A, 0, 0),
        step(BPF_RET | BPF_K, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true).unwrap();
    // SAFETY: zeroes are a valid `sigaction`, the kernel copies the filter, and the handler interrupts only that one call.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (trapped as *const () as usize, libc::SA_SIGINFO);
        libc::sigaction(libc::SIGSYS, &action, std::ptr::null_mut());
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER as libc::c_ulong, &raw const filter), 0);
    }
}
