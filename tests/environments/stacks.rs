//! How much of a thread's stack the library takes.

use std::ffi::c_void;

use farside::{AtomicOp, Dimension, Job, Pattern, Result, ops};

/// What docs/environments.md promises for init, and for any other call.
const LEAST: [usize; 2] = if cfg!(debug_assertions) { [192 << 10, 128 << 10] } else { [96 << 10, 32 << 10] };

/// Runs `work` on a new thread, and checks that a stack of `size` bytes would have been enough for that thread.
#[track_caller]
fn within_stack<T: Send>(size: usize, work: impl FnOnce() -> T + Send) -> T {
    const PAINT: u8 = 0x5a;
    extern "C" fn main(work: *mut c_void) -> *mut c_void {
        // SAFETY: the creator passes this type, and waits for the thread.
        unsafe { (*work.cast::<&mut dyn FnMut()>())() };
        std::ptr::null_mut()
    }
    let (mut stack, mut work, mut outcome) = (vec![PAINT; 1 << 20], Some(work), None);
    let mut run: &mut dyn FnMut() = &mut || outcome = work.take().map(|work| work());
    // SAFETY: zeroes are valid for both values, and the thread is joined while its stack and its work are alive.
    unsafe {
        let (mut attributes, mut thread) = std::mem::zeroed();
        libc::pthread_attr_init(&mut attributes);
        assert_eq!(libc::pthread_attr_setstack(&mut attributes, stack.as_mut_ptr().cast(), stack.len()), 0);
        assert_eq!(libc::pthread_create(&mut thread, &attributes, main, (&raw mut run).cast()), 0);
        assert_eq!(libc::pthread_join(thread, std::ptr::null_mut()), 0);
    }
    let used = stack.len() - stack.iter().take_while(|&&byte| byte == PAINT).count();
    println!("used {used} bytes of {size}");
    assert!(used <= size);
    outcome.unwrap()
}

/// Each kind of call, to a peer that has not been spoken to before.
fn use_everything(job: &Job) -> Result<()> {
    let next = (job.rank() + 1) % job.size();
    let (block, mut values) = (job.alloc::<u64>(1 << 16)?.on(next), vec![7; 1 << 16]);
    for length in [1, 1000, values.len()] {
        job.put(block.slice(..length), &values[..length])?;
        job.get(block.slice(..length), &mut values[..length])?;
    }
    let pattern = Pattern::Strided(&[Dimension { count: 4000, local_stride: 1, remote_stride: 3 }]);
    job.put_pattern(block, &values, pattern)?;
    job.get_pattern(block, &mut values, pattern)?;
    job.atomics().start_fetch(AtomicOp::Add, block.at(0), 1)?.wait()?;
    let double = job.register_function(|_, number: u64| Ok(2 * number))?;
    assert_eq!(double.call(next, 4)?, 8);
    job.lock(job.alloc_lock()?)?.unlock()?;
    job.world().all_reduce_in_place(&mut values, ops::Sum)?;
    job.world().all_to_all_varying(&values[..3000], &[1000; 3])?;
    job.attach(farside::SegmentSize::Bytes(4096))?;
    let own = job.attach_memory(vec![0; 1 << 16].leak())?;
    job.put(job.segment::<u64>(own, next)?, &values[..1 << 13])?;
    job.get(job.segment::<u64>(own, next)?, &mut values[..1 << 13])?;
    job.quiesce()
}

#[test]
fn the_least_stack_that_the_manual_states_is_enough_on_each_conduit() {
    for test in crate::on_each_conduit(3) {
        test.run_unjoined(|_| {
            let job = within_stack(LEAST[0], farside::init)?;
            within_stack(LEAST[1], || use_everything(&job))?;
            within_stack(LEAST[1], || job.finalize())
        });
    }
}
