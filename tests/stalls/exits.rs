//! The job-exit policy: one rank's exit ends the job, with the first code.

use std::time::Duration;

use farside::raw::ExitPolicy;
use farside::{Builder, Job};

use crate::common::program;
use crate::rig::{Rig, UDP, check_in, hold, spin};

/// A job with no segment, under the policy.
fn join(grace: Duration) -> farside::Result<Job> {
    ExitPolicy::new().grace(grace).install()?;
    let job = Builder::new().connect()?;
    check_in(job.rank());
    Ok(job)
}

const SHORT: Duration = Duration::from_millis(100);
const LONG: Duration = Duration::from_secs(100);

/// Leaves text in the C library's buffer.
fn print_buffered(text: &std::ffi::CStr) {
    // SAFETY: the format takes one C string.
    unsafe { libc::printf(c"%s".as_ptr(), text.as_ptr()) };
}

fn on(signal: i32, handler: extern "C" fn(i32)) {
    // SAFETY: the tests' handlers make only calls that are safe in one.
    unsafe { libc::signal(signal, handler as usize) };
}

#[test]
fn an_exit_ends_ranks_that_spin_and_wait_and_flushes_their_output() {
    let program = program(|| {
        let job = join(SHORT)?;
        print_buffered(c"<kept>");
        job.barrier()?;
        match job.rank() {
            0 => spin(),
            1 => job.barrier()?,
            _ => farside::raw::exit(std::env::var("CODE").unwrap().parse().unwrap()),
        }
        unreachable!()
    });
    for (start, code) in [(Rig::by_hand as fn(_, _, _) -> _, 0), (Rig::launched, 0), (Rig::launched, 7)] {
        let mut rig: Rig = start(&program, 3, if code == 0 { &[("CODE", "0")] } else { &[("CODE", "7")] });
        let (statuses, errors) = (rig.finish(), rig.read("stderr"));
        assert!(statuses.iter().all(|&status| status == code), "{statuses:?} {errors}");
        assert_eq!(
            (rig.read("stdout").matches("<kept>").count(), errors.lines().count()),
            (3, 2 + usize::from(code != 0))
        );
        assert!(errors.contains("ranks 0-1 were cut short: still running 100.0ms after rank 2 exited"), "{errors}");
    }
}

#[test]
fn of_many_codes_all_ranks_take_the_same_and_none_is_cut_short() {
    let program = program(|| {
        let job = join(LONG)?;
        job.barrier()?;
        std::thread::sleep(Duration::from_millis(if job.rank() == 5 { 300 } else { 0 }));
        print_buffered(c"<last>");
        std::process::exit(10 + job.rank() as i32)
    });
    let mut rig = Rig::by_hand(&program, 20, UDP);
    let statuses = rig.finish();
    assert!((10..30).contains(&statuses[0]) && statuses == [statuses[0]; 20], "{statuses:?}");
    assert_eq!((rig.read("stdout").matches("<last>").count(), rig.read("stderr").as_str()), (20, ""));
}

#[test]
fn an_exit_from_a_message_handler_sends_sigquit_whose_handler_cannot_change_the_code() {
    extern "C" fn quit(_: i32) {
        let _ = rustix::io::write(rustix::stdio::stdout(), b"<quit>");
        farside::raw::exit(9);
    }
    let program = program(|| {
        on(libc::SIGQUIT, quit);
        let job = join(Duration::from_secs(1))?;
        let fatal = job.register(|_, _| farside::raw::exit(4))?;
        job.barrier()?;
        if job.rank() == 0 {
            job.request(1, fatal, &[], &[])?;
        }
        job.wait_until(|| false)
    });
    let mut rig = Rig::by_hand(&program, 3, &[]);
    assert_eq!((rig.finish(), rig.read("stdout").matches("<quit>").count()), (vec![4; 3], 2));
}

#[test]
fn an_exit_from_a_signal_handler_ends_a_job_in_the_midst_of_traffic() {
    extern "C" fn alarm(_: i32) {
        farside::raw::exit(5);
    }
    let program = program(|| {
        on(libc::SIGUSR1, alarm);
        let job = join(SHORT)?;
        // SAFETY: it has no requirements.
        let thread = unsafe { libc::pthread_self() };
        if job.rank() == 1 {
            std::thread::spawn(move || {
                std::thread::sleep(Duration::from_millis(20));
                // SAFETY: that thread never ends.
                unsafe { libc::pthread_kill(thread, libc::SIGUSR1) }
            });
        }
        loop {
            job.barrier()?;
        }
    });
    for _ in 0..5 {
        assert_eq!(Rig::by_hand(&program, 3, UDP).finish(), [5; 3]);
    }
}

#[test]
fn the_c_librarys_exit_still_runs_earlier_exit_handlers() {
    extern "C" fn farewell() {
        print_buffered(c"<handler>");
    }
    let program = program(|| {
        // SAFETY: the handler may run at any exit.
        unsafe { libc::atexit(farewell) };
        let _job = join(LONG)?;
        std::process::exit(0)
    });
    let mut rig = Rig::launched(&program, 3, &[("FARSIDE_STATS", "on")]);
    rig.finish_well();
    assert_eq!(rig.read("stdout").matches("<handler>").count(), 3);
    assert!(rig.read("stderr").starts_with("farside: statistics of 3 ranks"));
}

/// The statuses of two ranks, once rank 1 has called `exit`. Neither may lose its output, and rank 0 is cut short.
fn statuses_after(exit: impl FnOnce()) -> Vec<i32> {
    let program = program(|| {
        let job = join(SHORT)?;
        print_buffered(c"<kept>");
        job.barrier()?;
        if job.rank() == 1 {
            exit();
        }
        job.wait_until(|| false)
    });
    let mut rig = Rig::by_hand(&program, 2, &[]);
    let statuses = rig.finish();
    let errors = rig.read("stderr");
    assert_eq!((rig.read("stdout").matches("<kept>").count(), errors.lines().count()), (2, 2), "{errors}");
    assert!(errors.contains("rank 0 was cut short"), "{errors}");
    statuses
}

#[test]
fn a_code_of_256_is_a_failure_on_every_rank() {
    assert_eq!(statuses_after(|| std::process::exit(256)), [1; 2]);
}

#[test]
fn a_second_threads_exit_does_not_cut_the_first_short() {
    // SAFETY: under the policy, only one of the threads goes on to run exit handlers.
    let exit = || unsafe { libc::exit(3) };
    let statuses = statuses_after(|| {
        std::thread::spawn(exit);
        exit();
    });
    assert_eq!(statuses, [3; 2]);
}

#[test]
fn a_stream_that_another_thread_holds_does_not_keep_output_back() {
    unsafe extern "C" {
        fn flockfile(stream: *mut libc::FILE);
    }
    let statuses = statuses_after(|| {
        // SAFETY: the strings are valid, and `/dev/null` opens. A thread that waits for input holds its stream so.
        unsafe { flockfile(libc::fopen(c"/dev/null".as_ptr(), c"r".as_ptr())) };
        farside::raw::exit(3)
    });
    assert_eq!(statuses, [3; 2]);
}

#[test]
fn a_program_whose_job_has_failed_may_drop_it_and_give_its_own_code() {
    let program = program(|| {
        let job = join(LONG)?;
        assert!(job.wait_until(|| false).is_err());
        drop(job);
        farside::raw::exit(7)
    });
    let mut rig = Rig::by_hand(&program, 2, &[]);
    rig.pid(0);
    rig.signal(1, rustix::process::Signal::KILL);
    assert_eq!(rig.finish(), [7, -9]);
}

#[test]
fn a_forked_child_ends_only_itself() {
    let program = program(|| {
        let job = join(SHORT)?;
        for exit in [farside::raw::exit, std::process::exit] {
            let mut status = 0;
            // SAFETY: the child only exits, and `status` is writable.
            unsafe {
                match libc::fork() {
                    0 => exit(3),
                    child => libc::waitpid(child, &mut status, 0),
                }
            };
            assert_eq!(libc::WEXITSTATUS(status), 3);
        }
        job.barrier()?;
        job.finalize()
    });
    Rig::by_hand(&program, 2, &[]).finish_well();
}

#[test]
fn a_killed_rank_ends_one_that_never_calls_the_library() {
    let program = program(|| join(SHORT).map(|_job| hold()));
    let mut rig = Rig::by_hand(&program, 2, &[]);
    rig.pid(0);
    rig.signal(1, rustix::process::Signal::KILL);
    assert_eq!(rig.finish(), [1, -9]);
    assert!(rig.read("stderr").contains("PEER_LOST: rank 1"));
}

#[test]
fn a_stopped_root_does_not_keep_a_job_from_exiting() {
    let program = program(|| {
        let _job = join(SHORT)?;
        hold();
        farside::raw::exit(6)
    });
    let mut rig = Rig::launched(&program, 3, &[]);
    let root = [0, 1, 2].map(|rank| rig.pid(rank))[0];
    rig.signal(0, rustix::process::Signal::STOP);
    rig.release();
    assert_eq!((rig.finish(), crate::common::is_alive(root)), (vec![6], false));
}

#[test]
fn the_launchers_grace_gives_a_rank_longer_after_anothers_exit() {
    let program = program(|| {
        let job = join(SHORT)?;
        job.barrier()?;
        if job.rank() == 0 {
            std::thread::sleep(Duration::from_secs(1));
            print_buffered(c"<saved>");
        }
        std::process::exit(0)
    });
    for settings in [&[][..], UDP] {
        let mut rig = Rig::new();
        rig.add(crate::common::farside("run -n 3 --grace 100 --").args(&program), settings);
        rig.finish_well();
        assert_eq!((rig.read("stdout").matches("<saved>").count(), rig.read("stderr").as_str()), (1, ""));
    }
}

#[test]
fn a_long_wait_for_exit_handlers_is_reported_as_a_stall() {
    extern "C" fn slow() {
        check_in(9);
        hold();
        print_buffered(c"<saved>");
    }
    let program = program(|| {
        let job = join(SHORT)?;
        if job.rank() == 1 {
            // SAFETY: the handler may run at any exit.
            unsafe { libc::atexit(slow) };
        } else {
            crate::common::eventually("the handler runs", || crate::rig::shared("pid9").exists());
        }
        std::process::exit(0)
    });
    let mut rig = Rig::launched(&program, 3, &[("FARSIDE_STALL_WARN", "1"), ("FARSIDE_GRACE", "1")]);
    rig.await_errors(&["stall: exit has waited", " for rank 1\n"]);
    rig.finish_well();
    assert!(rig.read("stdout").contains("<saved>") && !rig.read("stderr").contains("cut short"));
}

#[test]
fn a_code_that_comes_after_a_0_is_mentioned_and_its_ranks_handlers_still_run() {
    extern "C" fn farewell() {
        print_buffered(c"<handler>");
    }
    let program = program(|| {
        // SAFETY: the handler may run at any exit.
        unsafe { libc::atexit(farewell) };
        if join(LONG).map(std::mem::ManuallyDrop::new)?.rank() == 0 {
            check_in(9);
            std::process::exit(0);
        }
        hold();
        std::process::exit(4)
    });
    let mut rig = Rig::by_hand(&program, 2, &[]);
    rig.pid(9);
    std::thread::sleep(Duration::from_secs(1));
    rig.finish_well();
    assert_eq!(rig.read("stdout").matches("<handler>").count(), 2);
    assert!(rig.read("stderr").contains("rank 1 exited with code 4, but another's 0 came first"));
}

#[test]
fn an_exit_with_0_waits_for_a_slow_reader() {
    let program = program(|| {
        let _job = join(SHORT)?;
        let mut output =
            [rustix::event::PollFd::from_borrowed_fd(rustix::stdio::stdout(), rustix::event::PollFlags::OUT)];
        while rustix::event::poll(&mut output, Some(&Default::default())) == Ok(1) {
            rustix::io::write(rustix::stdio::stdout(), &[b'.'; 4096]).unwrap();
        }
        print_buffered(c"<last>");
        farside::raw::exit(0)
    });
    let folder = tempfile::tempdir().unwrap();
    let mut command = crate::common::command(&program[0]);
    let job = crate::common::start(command.args(&program[1..]).env("FARSIDE_TEST_FOLDER", folder.path()));
    std::thread::sleep(Duration::from_secs(4));
    assert!(job.finish().expect(0, "").stdout.ends_with("<last>"));
}

#[test]
fn the_end_of_the_thread_that_called_init_is_not_taken_for_an_exit() {
    let program = program(|| {
        let job = std::thread::spawn(|| join(SHORT)).join().unwrap()?;
        job.barrier()?;
        if job.rank() == 0 {
            hold();
        }
        std::process::exit(0)
    });
    let mut rig = Rig::by_hand(&program, 2, &[]);
    assert!(rig.finish() == [0, 0] && rig.read("stderr").contains("rank 0 was cut short"));
}
