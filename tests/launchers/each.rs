//! What holds under every launcher that serves PMI or PMIx.

use std::process::Stdio;
use std::time::Duration;

use farside::Builder;
use rustix::process::{Pid, Signal};

use crate::common::{self, FARSIDE, eventually, is_alive, process_status, read_until};
use crate::rig::{Launcher, assert_formed, assert_one_error, cycle, program, ring};

/// A script's way to say its rank under any of them.
const RANK: &str = "${PMIX_RANK:-${PMI_RANK:-$PMI_ID}}";

macro_rules! under_each_launcher {
    ($($test:ident)*) => {
        $(mod $test {
            under_each_launcher!(@ $test: hydra Hydra, hydra_port HydraPort, mpirun Mpirun, pmi2 SrunPmi2, pmix SrunPmix);
        })*
    };
    (@ $test:ident: $($name:ident $launcher:ident),*) => {
        $(#[test]
        #[ignore = "system test: needs root, Slurm, MPICH and Open MPI"]
        fn $name() {
            super::$test(crate::rig::Launcher::$launcher);
        })*
    };
}

under_each_launcher! {
    a_job_forms_without_settings
    jobs_follow_one_another_and_leak_nothing
    abort_gives_its_code_and_loses_no_output
    a_failed_init_or_another_version_is_one_diagnosis
    a_rank_that_dies_or_never_joins_fails_the_job
    a_ranks_own_error_is_shown_even_if_its_destructors_are_slow
    ranks_end_when_the_process_that_started_them_is_killed
}

fn a_job_forms_without_settings(launcher: Launcher) {
    let script = format!(r#"$LAUNCH -n 20 "$@" && $LAUNCH -n 3 {FARSIDE} bench barrier --format json"#);
    let outcome = common::run(&mut launcher.script(&script, &program(ring)));
    assert_formed(&outcome, &[20]);
    let results = outcome.expect(0, "").stdout.lines().filter_map(|line| serde_json::from_str(line).ok());
    let ranks: Vec<_> = results.map(|result: serde_json::Value| result["ranks"].clone()).collect();
    assert_eq!(ranks, [3], "{outcome:#?}");
}

fn jobs_follow_one_another_and_leak_nothing(launcher: Launcher) {
    let program = program(|| cycle(matches!(launcher, Launcher::Mpirun | Launcher::SrunPmix), farside::init));
    assert_formed(launcher.run(4, &program).expect(0, ""), &[4]);
}

fn abort_gives_its_code_and_loses_no_output(launcher: Launcher) {
    let program = program(|| {
        let job = farside::init()?;
        print!("last words ");
        job.barrier()?;
        if job.rank() == 2 {
            job.abort(std::env::var("CODE").unwrap().parse().unwrap());
        }
        std::thread::sleep(Duration::from_secs(100));
        Ok(())
    });
    let script = r#"CODE=7 $LAUNCH -n 4 "$@"; echo status $?; CODE=0 $LAUNCH -n 4 "$@"; echo status $?"#;
    let outcome = common::run(&mut launcher.script(script, &program));
    let words: Vec<usize> = outcome.stdout.split("status ").map(|part| part.matches("last words").count()).collect();
    assert!(
        words == [4, 4, 0] && outcome.stdout.contains("status 7\n") && outcome.stdout.ends_with("status 0\n"),
        "{outcome:#?}"
    );
}

fn a_failed_init_or_another_version_is_one_diagnosis(launcher: Launcher) {
    let program = program(ring);
    let run = |wrapper: &str| {
        let script = format!(r#"$LAUNCH -n 4 sh -c '[ {RANK} = 3 ] || exec "$@"; {wrapper}' sh "$@""#);
        common::run(&mut launcher.script(&script, &program))
    };
    assert_one_error(&run(r#"FARSIDE_SEGMENT_SIZE=lots exec "$@""#), &["BAD_SETTING", "on rank 3 ("]);

    let other = common::version::of_another_version(&program[2]);
    let outcome = run(&format!(r#"start="$1 $2"; shift 3; exec $start {} "$@""#, other.display()));
    let host = if matches!(launcher, Launcher::SrunPmi2 | Launcher::SrunPmix) { "node1" } else { "solo" };
    assert_one_error(&outcome, &["VERSION_MISMATCH", &format!("rank 3 ({host}) speaks farside protocol 0")]);
}

fn a_rank_that_dies_or_never_joins_fails_the_job(launcher: Launcher) {
    let program = program(|| {
        let job = Builder::new().init()?;
        if job.rank() == 1 {
            rustix::process::kill_process(rustix::process::getpid(), Signal::KILL).unwrap();
        }
        job.barrier()?;
        println!("passed");
        job.finalize()
    });
    let script = format!(
        r#"$LAUNCH -n 3 "$@" || echo failed
        FARSIDE_JOIN_TIMEOUT=1 $LAUNCH -n 3 sh -c '[ {RANK} = 1 ] || exec "$@"' sh "$@" || echo failed"#
    );
    let outcome = common::run(&mut launcher.script(&script, &program));
    let failures = outcome.stdout.lines().filter(|&line| line == "failed").count();
    assert!(failures == 2 && !outcome.stdout.contains("passed"), "{outcome:#?}");
}

fn a_ranks_own_error_is_shown_even_if_its_destructors_are_slow(launcher: Launcher) {
    let program = program(common::fail_slowly);
    let outcome = common::run(launcher.script(r#"$LAUNCH -n 3 "$@""#, &program).env("SLURM_KILL_BAD_EXIT", "1"));
    assert!(outcome.status != 0 && outcome.stderr.contains("Error: no input"), "{outcome:#?}");
}

fn ranks_end_when_the_process_that_started_them_is_killed(launcher: Launcher) {
    let program = program(|| {
        let job = farside::init()?;
        job.barrier()?;
        println!("process {}.", std::process::id());
        std::thread::sleep(Duration::from_secs(100));
        Ok(())
    });
    // srun would wait for ever for what is killed here.
    let script = r#"$LAUNCH -n 2 "$@" 2>&1 & read _; kill -KILL $!"#;
    let mut job = common::start(launcher.script(script, &program).stdin(Stdio::piped()));
    let output = job.child.stdout.as_mut().unwrap();
    let id =
        |text: &str| Pid::from_raw(text.trim_end_matches('.').rsplit(' ').next().unwrap().parse().unwrap()).unwrap();
    let ranks = [(); 2].map(|()| id(&read_until(output, ".")));
    let mut starters = ranks.map(|rank| id(&process_status(rank, "PPid").unwrap())).to_vec();
    starters.dedup();
    starters.into_iter().for_each(|starter| rustix::process::kill_process(starter, Signal::KILL).unwrap());
    eventually("the ranks end", || !ranks.into_iter().any(is_alive));
    drop(job.child.stdin.take());
    job.child.wait().unwrap();
}
