//! Stall reports: each kind of stall names its culprit, once, and `FARSIDE_STALL_ABORT` ends the job.

#![allow(clippy::unit_arg, reason = "`hold` reads well as a handler's whole body")]

use std::sync::Mutex;
use std::time::Duration;

use farside::ops::Sum;
use farside::{Handler, Job, Signal, Token};
use rustix::process::Signal as Unix;

use crate::asking::late_to_a_barrier;
use crate::common::{is_alive, program};
use crate::rig::{Rig, Settings, UDP, check_in, hold, join, site};

const SOURCE: &str = include_str!("reports.rs");
const WARN: Settings<'static> = &[("FARSIDE_STALL_WARN", "0.3")];

/// Runs `stall` on each rank until the job has printed a report with these parts. A loaded machine may stall earlier too.
#[track_caller]
fn report(size: usize, stall: impl FnOnce(&Job) -> farside::Result<()>, parts: &[&str]) {
    let program = program(|| {
        let job = join()?;
        stall(&job)?;
        job.finalize()
    });
    for conduit in [&[], UDP] {
        // A stall is reported only once, so one that a slow rank comes too late for is provoked again.
        let has_parts = |seconds: &str| {
            let rig = Rig::by_hand(&program, size, &[conduit, &[("FARSIDE_STALL_WARN", seconds)]].concat());
            let text = rig.await_errors(&["farside: warning: stall: "]);
            parts.iter().all(|part| text.contains(part))
        };
        assert!(["0.3", "2", "10"].into_iter().any(has_parts), "no report had {parts:?}");
    }
}

#[test]
fn a_stall_is_reported_once_with_or_without_a_launcher_and_the_job_goes_on() {
    let program = program(|| late_to_a_barrier(3, hold));
    for start in [Rig::by_hand, Rig::launched] {
        let mut rig = start(&program, 5, WARN);
        rig.await_errors(&["stall: barrier 4 has waited"]);
        std::thread::sleep(Duration::from_secs(1));
        rig.finish_well();
        let text = rig.read("stderr");
        assert_eq!(text.matches("stall: barrier 4 has waited").count(), 1, "{text}");
        assert!(text.contains("  rank 3 ") && text.contains(", since barrier 3 at "), "{text}");
    }
}

#[test]
fn a_rank_in_the_jobs_barrier_while_others_reduce_is_named() {
    let stall = |job: &Job| if job.rank() == 1 { job.barrier() } else { job.world().all_reduce_one(1, Sum).map(drop) };
    let first = "stall: all-reduce 0 of the world team has waited";
    report(4, stall, &[first, "for rank 1, which is in barrier 3\n", "for ranks 0,2-3, which are in all-reduce 0"]);
}

#[test]
fn only_a_teams_members_are_awaited_and_one_that_disagrees_is_named() {
    let stall = |job: &Job| {
        let team = job.world().split(job.rank() as u64 % 2, 0)?;
        match job.rank() {
            0 | 2 => team.broadcast(0, &mut [0_u64; 2])?,
            4 => team.broadcast(1, &mut [0_u64; 3])?,
            _ => hold(),
        }
        Ok(())
    };
    let dissent = "s for rank 6; rank 4 called broadcast of 24 bytes with root 1, but ranks 0,2 called broadcast of 16 \
                   bytes with root 0";
    report(7, stall, &[dissent]);
}

#[test]
fn a_rank_that_has_called_finalize_is_named_to_a_collective() {
    let stall = |job: &Job| if job.rank() == 2 { Ok(()) } else { job.world().broadcast(2, &mut [0_u8]) };
    report(3, stall, &["for rank 2, which has already called finalize"]);
}

#[test]
fn a_rank_that_has_called_finalize_is_named_to_a_wait_for_its_signal() {
    let stall = |job: &Job| {
        let word = job.alloc::<u64>(1)?.on(0).at(0);
        match job.rank() {
            0 => job.wait_for_word(word, |count| count == 2).map(drop),
            _ => job.signal(word, Signal::Add(1)),
        }
    };
    report(2, stall, &["for a signal at offset 0; rank 1 has already called finalize"]);
}

#[test]
fn the_holder_of_an_awaited_lock_is_named() {
    let stall = |job: &Job| {
        let lock = job.alloc_lock()?;
        if job.rank() == 2 {
            let _guard = job.lock(lock)?; // taken
            job.barrier()?;
            hold();
        }
        job.barrier()?;
        job.lock(lock).map(drop)
    };
    report(3, stall, &["stall: ranks 0-1 have waited", &format!("held since {} by rank 2\n", site(SOURCE, "taken"))]);
}

#[test]
fn a_rank_that_owes_a_reply_is_named() {
    let stall = |job: &Job| {
        let double = job.register_function(|_, number: u32| Ok(2 * number))?;
        // It must not take the call while it is still in the barrier before.
        if job.rank() == 1 {
            check_in(9);
            hold();
        }
        while !crate::rig::shared("pid9").exists() {}
        double.call(1, 21).map(drop)
    };
    report(2, stall, &["stall: rank 0 has waited", " s for a reply from rank 1\n"]);
}

#[test]
fn a_stall_behind_a_stopped_root_is_reported_once_and_then_ends_every_process() {
    let program = program(|| {
        let job = join()?;
        hold();
        job.barrier()?;
        job.finalize()
    });
    for start in [Rig::by_hand, Rig::launched] {
        let mut rig = start(&program, 20, &[("FARSIDE_STALL_WARN", "3"), ("FARSIDE_STALL_ABORT", "4")]);
        let pids: Vec<_> = (0..20).map(|rank| rig.pid(rank)).collect();
        rig.signal(0, Unix::STOP);
        rig.release();
        let (statuses, text) = (rig.finish(), rig.read("stderr"));
        assert!(statuses == [124] || (statuses[0] == -9 && statuses[1..] == [124; 19]), "{statuses:?}\n{text}");
        for heading in ["farside: warning: stall: barrier 3 has waited", "farside: error STALLED: barrier 3 has waited"]
        {
            let lines: Vec<_> = text.lines().filter(|line| line.starts_with(heading)).collect();
            assert!(matches!(lines[..], [only] if only.ends_with("for rank 0, which is stopped")), "{text}");
        }
        assert!(!text.contains("PEER_LOST") && !pids.into_iter().any(is_alive), "{text}");
    }
}

#[test]
fn a_long_computation_on_every_rank_is_no_stall_even_beside_a_handler_thread() {
    let program = program(|| {
        // One rank has nobody to wait for, however loaded the machine is.
        let job = join()?;
        job.start_handler_thread()?;
        std::thread::sleep(Duration::from_secs(2));
        job.finalize()
    });
    let mut rig = Rig::launched(&program, 1, &[("FARSIDE_STALL_ABORT", "1")]);
    rig.finish_well();
    assert_eq!(rig.read("stderr"), "");
}

#[test]
fn a_wait_that_is_kept_busy_by_messages_is_still_a_stall() {
    let stall = |job: &Job| {
        let ignore = job.register(|_, _| Ok(()))?;
        job.barrier()?;
        while job.rank() == 1 {
            job.request(0, ignore, &[], &[])?;
        }
        job.barrier()
    };
    report(2, stall, &["has waited", " s for rank 1"]);
}

#[test]
fn handlers_that_block_on_the_programs_mutex_are_a_stall_and_are_named_by_their_line() {
    let program = program(|| {
        static TOTAL: Mutex<usize> = Mutex::new(0);
        let job = join()?;
        let add = |_: &Token<'_>, items: &[u64]| Ok(*TOTAL.lock().unwrap() += items.len());
        let adder = job.aggregator(add)?; // adder
        let _held = TOTAL.lock().unwrap();
        adder.push(job.rank(), 1).and(adder.flush())?;
        (0..7).try_for_each(|item| adder.push(0, item))?;
        job.wait_until(|| false)
    });
    for conduit in [&[], UDP] {
        let mut rig = Rig::by_hand(&program, 3, &[conduit, &[("FARSIDE_STALL_ABORT", "3")]].concat());
        assert_eq!(rig.finish(), [124; 3]);
        let cause = format!("STALLED: ranks 0-2 have been in the function from {} for ", site(SOURCE, "adder"));
        rig.await_errors(&[&cause, "ranks 0-2 have not sent 21 aggregated items", ", on a message from rank 2"]);
    }
}

#[test]
fn a_handler_that_never_returns_is_a_stall() {
    let in_handler = |job: &Job| {
        let handler = job.register_at(Handler::at(9), |_, _| Ok(hold()))?;
        job.request(0, handler, &[], &[])?;
        job.poll()
    };
    report(1, in_handler, &["stall: rank 0 has been in handler 9 for "]);
}

#[test]
fn an_operator_that_never_returns_is_a_stall() {
    let in_operator = |job: &Job| job.world().all_reduce_one(1, |a: u8, _| (hold(), a).1).map(drop);
    report(2, in_operator, &["stall: ranks 0-1 have been in a reduction's operator for "]);
}

#[test]
fn a_team_is_named_by_its_first_rank_and_the_line_that_made_it() {
    let stall = |job: &Job| {
        let pair = job.world().split(job.rank() as u64 / 2, 0)?; // pair
        if job.rank() == 2 { pair.barrier() } else { Ok(hold()) }
    };
    report(4, stall, &[&format!("stall: barrier 0 of rank 2's team from {} has waited", site(SOURCE, "pair"))]);
}

#[test]
fn a_test_that_times_out_says_what_its_ranks_were_doing() {
    let stall = |job: &Job| {
        job.rank().eq(&1).then(|| std::thread::sleep(Duration::MAX));
        job.barrier()?; // never passed
        Ok(())
    };
    let run = || farside::testing::Test::new(3).timeout(Duration::from_secs(8)).run(stall);
    let text = *std::panic::catch_unwind(run).unwrap_err().downcast::<String>().unwrap();
    let parts = ["rank 2 did not finish in time", " s for rank 1\n", &site(SOURCE, "never passed")];
    assert!(parts.iter().all(|part| text.contains(part)), "{text}");
}

#[test]
fn an_error_that_a_collective_gives_every_rank_is_printed_once() {
    let program = program(|| {
        let job = join()?;
        match std::env::var("CALL").unwrap().as_str() {
            "team" => job.world().broadcast(job.rank(), &mut [0])?,
            "pending" => drop(job.world().start_broadcast(job.rank(), vec![0])?.wait()?),
            "alloc" => drop(job.alloc::<u8>(job.rank())?),
            _ => drop(job.alloc::<u8>(usize::MAX)?),
        }
        job.finalize()
    });
    for conduit in [&[], UDP] {
        for (call, code) in [("team", "MISMATCH"), ("pending", "MISMATCH"), ("alloc", "MISMATCH"), ("full", "FULL")] {
            let mut rig = Rig::launched(&program, 4, &[conduit, &[("CALL", call)]].concat());
            assert_eq!(rig.finish(), [1]);
            let text = rig.read("stderr");
            assert!(text.matches(code).count() == 1 && text.contains("fix: ") && !text.contains("LOST"), "{text}");
        }
    }
}
