//! Strikes at one exact point, the handing out of shared memory, which is the only `sendmsg` of a rank's init.

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};

/// Makes the calling thread run `handler` in place of any `sendmsg`.
pub fn on_sendmsg(handler: extern "C" fn(i32)) {
    let step = |code: u32, skip_if_false, k| libc::sock_filter { code: code as u16, jt: 0, jf: skip_if_false, k };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, std::mem::offset_of!(libc::seccomp_data, nr) as u32),
        step(BPF_JMP | BPF_JEQ | BPF_K, 1, libc::SYS_sendmsg as u32),
        step(BPF_RET | BPF_K, 0, libc::SECCOMP_RET_TRAP),
        step(BPF_RET | BPF_K, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true).unwrap();
    // SAFETY: the kernel copies the filter, and the handler interrupts nothing but that one call.
    unsafe {
        libc::signal(libc::SIGSYS, handler as usize);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER as libc::c_ulong, &raw const filter), 0);
    }
}
