//! How often the library's threads wake, as the kernel counts it.

use std::time::{Duration, Instant};

use crate::on_each_conduit;

/// How often the service thread has gone to sleep.
fn sleeps() -> u64 {
    let tasks = std::fs::read_dir("/proc/self/task").unwrap().flatten();
    let mut statuses = tasks.filter_map(|task| std::fs::read_to_string(task.path().join("status")).ok());
    let service = statuses.find(|status| status.starts_with("Name:\tfarside-service")).unwrap();
    service.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:")).unwrap().trim().parse().unwrap()
}

#[test]
fn an_idle_service_thread_wakes_only_to_write_the_status() {
    for test in on_each_conduit(2) {
        test.run(|job| {
            job.barrier()?;
            std::thread::sleep(Duration::from_millis(300));
            let (before, start) = (sleeps(), Instant::now());
            std::thread::sleep(Duration::from_millis(600));
            let (wake_ups, seconds) = (sleeps() - before, start.elapsed().as_secs_f64());
            // A tick would make a thousand a second. A slow peer's barrier may make a few.
            assert!(wake_ups as f64 <= 20.0 + 3.0 * seconds, "{wake_ups} in {seconds} s");
            job.barrier()
        });
    }
}

/// Whenever the polling thread loses its CPU, the service thread rightly takes over. So one quiet stretch is enough.
#[test]
fn the_service_thread_rests_while_the_program_polls_through_traffic() {
    let test = on_each_conduit(2).pop().unwrap();
    test.run(|job| {
        let word = job.alloc::<u64>(1)?.on(1).at(0);
        let mut is_quiet = job.rank() == 1;
        for _ in 0..2000 {
            let (before, start) = (sleeps(), Instant::now());
            while !is_quiet && start.elapsed() < Duration::from_millis(8) {
                job.start_put(word, &[1]).and_then(|_| (0..20).try_for_each(|_| job.poll()))?;
            }
            is_quiet = is_quiet || sleeps() - before <= 3;
            if is_quiet {
                break;
            }
        }
        assert!(is_quiet, "it ticked in every stretch of 8 ms");
        job.barrier()
    });
}
