//! Many threads in one rank.

use crate::*;

pub const THREADS: usize = 16;

pub fn on_threads(work: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
    let work = &work;
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..THREADS).map(|thread| scope.spawn(move || work(thread))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })
}

#[test]
fn one_flush_completes_the_puts_of_sixteen_threads() {
    const WORDS: usize = 500;
    on_both_kinds_of_memory(2, 8 * THREADS * WORDS, |job, memory| {
        let far = memory(opposite(job)).cast::<usize>();
        on_threads(|thread| {
            (thread..THREADS * WORDS)
                .step_by(THREADS)
                .try_for_each(|index| job.start_put(far.at(index), &[index]).map(drop))
        })?;
        job.flush()?;
        job.barrier()?;
        let mut mine = vec![0; THREADS * WORDS];
        job.get(memory(job.rank()).cast(), &mut mine)?;
        assert!(mine.into_iter().eq(0..THREADS * WORDS));
        Ok(())
    });
}

#[test]
fn sixteen_threads_mix_every_one_sided_call_during_a_barrier() {
    everywhere(2, |job| {
        let (peer, memory) = (opposite(job), job.alloc::<u8>(THREADS * 20_000)?);
        let replies: Arc<[Count]> = (0..THREADS).map(|_| Count::default()).collect();
        let seen = replies.clone();
        let done = job.register(move |_, message| {
            seen[message.args()[0] as usize].add();
            Ok(())
        })?;
        let ask = job.register(move |token, message| token.reply(done, message.args(), message.payload()))?;
        job.barrier()?;
        on_threads(|thread| {
            let (far, args) = (memory.on(peer).slice(thread * 20_000..(thread + 1) * 20_000), [thread as u32]);
            if thread == 0 {
                (0..20).try_for_each(|_| job.barrier())?;
            }
            for round in 0..30 {
                let bytes = pattern(thread + round, round * round * 20);
                let scratch = job.alloc_local::<u8>(bytes.len())?;
                job.wait(job.start_put(far, &bytes)?)?;
                job.wait(job.start_copy(scratch, far.slice(..bytes.len()))?)?;
                assert!(fetch(job, scratch)? == bytes);
                job.free_local(scratch)?;
                (0..9).try_for_each(|_| job.request(peer, ask, &args, &[1; 300]))?;
                job.request_long(far, ask, &args, &bytes)?;
                replies[thread].reach(job, 10 * (round + 1))?;
            }
            Ok(())
        })
    });
}
