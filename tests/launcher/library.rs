//! Jobs whose ranks use the library, and so tell the launcher how they end.

use std::ffi::OsString;
use std::time::Duration;

use rustix::process::{Signal, kill_process};

use crate::common::{self, Outcome, Running, eventually, farside, is_alive, processes, program, run, script, start};

/// For jobs whose ranks all end by themselves, so that a slow machine does not get them killed first.
const PATIENTLY: &str = "--grace 100";

fn launch(options: &str, program: &[OsString]) -> Outcome {
    run(farside(&format!("run {PATIENTLY} {options}")).args(program))
}

/// Runs a script in which `"$@"` is the program.
fn wrapped(options: &str, text: &str, program: &[OsString]) -> Running {
    start(script(options, text).arg("sh").args(program))
}

fn endless_barriers() -> farside::Result<()> {
    common::endless_barriers(std::time::Duration::ZERO)
}

#[test]
fn a_rank_killed_in_a_barrier_is_named_and_its_peers_are_not() {
    let program = program(endless_barriers);
    for victim in [0, 3, 5] {
        let mut job = start(farside(&format!("run {PATIENTLY} -n 6")).args(&program));
        let ranks = processes(&mut job, 6);
        kill_process(ranks[victim], Signal::KILL).unwrap();
        job.finish().expect(137, &format!("farside: rank {victim} was killed by SIGKILL"));
        assert!(!ranks.into_iter().any(is_alive));
    }
}

#[test]
fn a_rank_that_dies_under_a_wrapper_that_lives_on_ends_the_job() {
    let program = program(endless_barriers);
    let mut job = wrapped("-n 2", r#""$@" & exec sleep 100"#, &program);
    kill_process(processes(&mut job, 2)[1], Signal::KILL).unwrap();
    job.finish().expect(1, "farside: rank 1 left the job without finalizing");
}

#[test]
fn ranks_end_with_a_killed_launcher() {
    let program = program(endless_barriers);
    let mut job = wrapped("-n 3", r#"setsid "$@" & wait"#, &program);
    let ranks = processes(&mut job, 3);
    job.signal(Signal::KILL);
    eventually("the ranks end", || !ranks.iter().copied().any(is_alive));
}

#[test]
fn abort_ends_every_rank_with_its_code_and_loses_no_output() {
    let program = program(|| {
        let job = farside::init()?;
        job.barrier()?;
        match job.rank() {
            0 => std::thread::sleep(Duration::from_secs(100)),
            2 => {
                print!("last words");
                job.abort(std::env::var("CODE").unwrap().parse().unwrap())
            }
            _ => {}
        }
        job.barrier()?;
        job.finalize()
    });
    for (code, status) in [(42, 42), (0, 0), (256, 1)] {
        let outcome = launch(&format!("-n 4 --env CODE={code}"), &program);
        outcome.expect(status, &format!("farside: rank 2 aborted the job with code {code}"));
        assert!(outcome.stdout.contains("last words"), "{outcome:?}");
    }
}

#[test]
fn exiting_without_finalize_is_a_failure_even_with_status_0() {
    let program = program(|| {
        let job = farside::init()?;
        job.barrier()?;
        if job.rank() == job.size() - 1 {
            std::process::exit(0);
        }
        job.finalize()
    });
    launch("-n 1", &program).expect(1, "farside: rank 0 exited with status 0 without finalizing");
    launch("-n 4", &program).expect(1, "farside: rank 3 exited with status 0 without finalizing");
}

#[test]
fn a_ranks_own_error_is_shown_and_is_the_cause() {
    let program = program(|| {
        let job = farside::init()?;
        let word = job.alloc::<u64>(1)?;
        if job.rank() == 1 {
            job.store(word.on(99).at(0), 1)?;
        }
        job.finalize()
    });
    let outcome = launch("-n 4", &program);
    let lines: Vec<&str> = outcome.stderr.lines().collect();
    assert!(outcome.status == 1 && lines[0].starts_with("Error: NO_SUCH_RANK"), "{outcome:?}");
    assert_eq!(lines[1..], ["farside: rank 1 exited with status 1"]);
}

#[test]
fn a_failed_init_is_one_diagnosis_however_many_ranks_share_it() {
    let program = program(|| farside::init()?.finalize());
    let [few, many] = [2, 64].map(|ranks| launch(&format!("-n {ranks} --env FARSIDE_SEGMENT_SIZE=lots"), &program));
    for outcome in [&few, &many] {
        assert!(outcome.status == 1 && outcome.stderr.matches("BAD_SETTING").count() == 1, "{outcome:?}");
    }
    assert_eq!(few.stderr.lines().count(), many.stderr.lines().count(), "{many:?}");
}

#[test]
fn a_rank_that_never_calls_init_fails_the_others_init() {
    let program = program(|| farside::init()?.finalize());
    for absent in [0, 2] {
        let text = format!(r#"[ $FARSIDE_RANK = {absent} ] || exec "$@""#);
        let outcome = wrapped(&format!("{PATIENTLY} -n 6"), &text, &program).finish();
        let diagnosis = format!("RANK_MISSING: rank {absent} exited with status 0");
        assert!(outcome.status == 1 && outcome.stderr.matches(&diagnosis).count() == 1, "{outcome:?}");
    }
}

#[test]
fn a_rank_that_fails_before_init_is_the_cause() {
    let program = program(|| farside::init()?.finalize());
    let outcome = wrapped("-n 4", r#"[ $FARSIDE_RANK = 2 ] && exit 6; exec "$@""#, &program).finish();
    outcome.expect(6, "farside: rank 2 exited with status 6");
}

#[test]
fn ranks_can_form_one_job_after_another() {
    let program = program(|| (0..5).try_for_each(|_| farside::init()?.finalize()));
    wrapped("-n 5", r#""$@" && "$@""#, &program).finish().expect(0, "");

    let outcome = wrapped("-n 3", r#""$@" && [ $FARSIDE_RANK = 1 ] || "$@""#, &program).finish();
    assert!(outcome.status == 1 && outcome.stderr.contains("RANK_MISSING: rank 1 exited"), "{outcome:?}");
}

#[test]
fn survivors_have_the_grace_period_to_save_their_work_and_are_not_blamed() {
    let program = program(|| {
        let job = farside::init()?;
        let outcome = job.barrier().and_then(|()| {
            if job.rank() == 2 {
                kill_process(rustix::process::getpid(), Signal::KILL).unwrap();
            }
            job.barrier()
        });
        std::thread::sleep(Duration::from_millis(700));
        println!("rank {} saved its work", job.rank());
        outcome
    });
    let outcome = launch("-n 3", &program);
    assert_eq!(
        outcome.expect(137, "farside: rank 2 was killed by SIGKILL").stdout.matches("saved its work").count(),
        2
    );
}

#[test]
fn a_ranks_own_error_is_shown_even_if_its_destructors_are_slow() {
    let program = program(crate::common::fail_slowly);
    let cases = [("", "rank 1"), ("--conduit udp --hosts localhost,127.0.0.1", "rank 1 (localhost)")];
    let jobs = cases.map(|(options, who)| (start(farside(&format!("run -n 3 {options}")).args(&program)), who));
    for (job, who) in jobs {
        job.finish().expect(9, &format!("Error: no input\nfarside: {who} exited with status 9"));
    }
}
