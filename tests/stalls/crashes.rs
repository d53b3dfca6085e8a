//! A rank that fails: its stack, its freezing, and the error that the others get.

use std::ffi::OsString;

use rustix::process::Signal;

use crate::common::program;
use crate::rig::{Rig, UDP, join};

/// Rank 1 fails in the way that `HOW` names, while the others wait for it.
fn failing_job() -> Vec<OsString> {
    program(|| {
        // SAFETY: the limit is valid. A core dump would only slow the test.
        unsafe { libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 }) };
        let job = join()?;
        job.barrier()?;
        if job.rank() == 1 {
            go_wrong(&job, &std::env::var("HOW").unwrap());
        }
        job.barrier()
    })
}

#[inline(never)]
fn go_wrong(job: &farside::Job, how: &str) {
    match how {
        "panic" => panic!("on purpose"),
        "abort" => job.abort(3),
        "exit" => std::process::exit(0),
        // SAFETY: none of these returns.
        "SIGSEGV" => _ = unsafe { libc::strlen(std::hint::black_box(std::ptr::without_provenance(8))) }.to_string(),
        "SIGABRT" => std::process::abort(),
        // SAFETY: as above.
        "SIGBUS" => _ = unsafe { libc::raise(libc::SIGBUS) },
        // SAFETY: as above.
        _ => _ = unsafe { libc::raise(libc::SIGKILL) },
    }
    std::hint::black_box(how);
}

#[test]
fn however_a_rank_ends_the_others_wait_gives_peer_lost_and_names_it() {
    let program = failing_job();
    for how in ["panic", "exit", "SIGSEGV", "SIGKILL"] {
        for conduit in [&[], UDP] {
            let mut rig = Rig::by_hand(&program, 3, &[conduit, &[("HOW", how)]].concat());
            let (statuses, text) = (rig.finish(), rig.read("stderr"));
            assert_eq!((statuses[0], statuses[2]), (1, 1), "{how}: {text}");
            // Once from each survivor, and once as the job's diagnosis.
            assert_eq!(text.matches("rank 1 (").count(), 3, "{how}: {text}");
            assert_eq!((text.matches("PEER_LOST").count(), text.matches("[rank").count()), (3, 0), "{how}: {text}");
        }
    }
}

#[test]
fn a_backtrace_has_the_rank_and_the_function_and_leaves_the_status_as_it_was() {
    let program = failing_job();
    let ways = [("panic", "panicked", 101), ("abort", "aborted with code 3", 3), ("SIGSEGV", "got SIGSEGV", -11)];
    let ways = ways.into_iter().chain([("SIGABRT", "got SIGABRT", -6), ("SIGBUS", "got SIGBUS", -7)]);
    for (how, event, status) in ways {
        let mut rig = Rig::by_hand(&program, 2, &[("HOW", how), ("FARSIDE_BACKTRACE", "1")]);
        let (statuses, text) = (rig.finish(), rig.read("stderr"));
        println!("{text}");
        assert_eq!(statuses[1], status, "{text}");
        assert!(text.lines().any(|line| line.starts_with("farside: rank 1 (") && line.ends_with(event)), "{text}");
        let is_ours = |line: &str| line.contains("stalls::crashes::go_wrong at ") && line.contains("crashes.rs:");
        assert!(text.lines().any(|line| line.starts_with("[rank 1] #") && is_ours(line)), "{text}");
    }
}

#[test]
fn a_frozen_rank_prints_its_gdb_command_and_shows_as_frozen() {
    let program = failing_job();
    for (how, event) in [("SIGSEGV", "got SIGSEGV"), ("panic", "panicked")] {
        let mut rig = Rig::by_hand(&program, 2, &[("HOW", how), ("FARSIDE_FREEZE", "on")]);
        rig.await_errors(&[&format!("{event}, and is frozen"), &format!("gdb -p {} ", rig.pid(1).as_raw_pid())]);
        rig.ask_until("", &["rank 1", "is frozen", &format!("frozen for a debugger after it {event}")]);
        rig.signal(1, Signal::KILL);
        assert_eq!(rig.finish(), [1, -9]);
    }
}
