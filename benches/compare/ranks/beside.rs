//! Small puts on one thread, while another gets 128 MiB from the same peer.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use farside::{Job, Result};

const WORDS: usize = 16 << 20;
const GETS: u32 = 4;
/// The puts come this far apart, so that each meets the get at another point and they do not slow it down.
const PAUSE: Duration = Duration::from_millis(2);

/// Mean nanoseconds.
pub struct Times {
    pub put: f64,
    pub get: f64,
}

pub fn measure(job: &Job) -> Result<Times> {
    let (block, word) = (job.alloc::<u64>(WORDS)?.on(1), job.alloc::<u64>(1)?.on(1).at(0));
    let mut words: Vec<u64> = (0..WORDS as u64).map(|at| at << job.rank()).collect();
    if job.rank() == 1 {
        job.put(block, &words)?;
    }
    job.barrier()?;
    let mut times = Times { put: 0.0, get: 0.0 };
    if job.rank() == 0 {
        let is_getting = AtomicBool::new(true);
        let put_meanwhile = || {
            let (mut count, mut total) = (0, Duration::ZERO);
            loop {
                std::thread::sleep(PAUSE);
                if !is_getting.load(SeqCst) {
                    assert_eq!(job.load(word)?, count);
                    return Result::Ok(total.as_nanos() as f64 / count as f64);
                }
                let start = Instant::now();
                job.store(word, count + 1)?;
                (count, total) = (count + 1, total + start.elapsed());
            }
        };
        times = std::thread::scope(|scope| {
            let (putter, start) = (scope.spawn(put_meanwhile), Instant::now());
            let got = (0..GETS).try_for_each(|_| job.get(block, &mut words));
            let get = (start.elapsed() / GETS).as_nanos() as f64;
            is_getting.store(false, SeqCst);
            got.and(putter.join().expect("the puts arrive")).map(|put| Times { put, get })
        })?;
        assert!(words.iter().zip(0..).all(|(&word, at)| word == at << 1), "the get is wrong");
    }
    job.barrier().map(|()| times)
}
