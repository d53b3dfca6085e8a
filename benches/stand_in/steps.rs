//! Counts the instructions from a call of `Job::put` to the verbs library's `post_send`, with the CPU's trap flag.

use std::ffi::c_void;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const TRAP_FLAG: i64 = 1 << 8;

static STEPS: AtomicUsize = AtomicUsize::new(0);
/// The start and end of the provider's code.
static PROVIDER: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

extern "C" fn step(_: i32, _: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes the interrupted thread's context, which is ours until the handler returns.
    let registers = unsafe { &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs };
    STEPS.fetch_add(1, Relaxed);
    if (PROVIDER[0].load(Relaxed)..PROVIDER[1].load(Relaxed)).contains(&(registers[libc::REG_RIP as usize] as usize)) {
        registers[libc::REG_EFL as usize] &= !TRAP_FLAG;
    }
}

/// The median for a blocking put of 8 bytes.
pub fn count(job: &farside::Job, word: farside::GlobalSlice<u64>) -> farside::Result<f64> {
    watch_provider();
    job.put(word, &[0])?;
    let mut counts = (0..21).map(|value| traced_put(job, word, value)).collect::<farside::Result<Vec<_>>>()?;
    counts.sort_unstable();
    assert_eq!(job.load(word.at(0))?, 20);
    Ok(counts[10] as f64)
}

#[inline(never)]
fn traced_put(job: &farside::Job, word: farside::GlobalSlice<u64>, value: u64) -> farside::Result<usize> {
    // SAFETY: it changes only the trap flag, for which there is a handler.
    unsafe { std::arch::asm!("pushfq", "or qword ptr [rsp], {}", "popfq", const TRAP_FLAG) };
    job.put(word, &[value])?;
    Ok(STEPS.swap(0, Relaxed))
}

fn watch_provider() {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let code = maps
        .lines()
        .find(|line| line.contains("r-xp") && line.contains("libverbs-stand-in"))
        .expect("a provider is loaded");
    for (bound, text) in PROVIDER.iter().zip(code.split(['-', ' '])) {
        bound.store(usize::from_str_radix(text, 16).unwrap(), Relaxed);
    }
    // SAFETY: the handler touches only atomics and its own context.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (step as *const () as usize, libc::SA_SIGINFO);
        libc::sigaction(libc::SIGTRAP, &action, std::ptr::null_mut());
    }
}
