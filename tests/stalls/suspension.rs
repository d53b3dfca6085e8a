//! Time in which a job is suspended, by Ctrl-Z or `SIGSTOP`, counts towards no time-out.

use std::time::Duration;

use farside::raw::ExitPolicy;
use rustix::process::{Pid, Signal};

use crate::common::{self, eventually, process_status, program};
use crate::rig::{Rig, UDP, check_in, hold, side_by_side};

/// Every time-out here is this many seconds, and every suspension is longer.
const TIMEOUT: &str = "4";

fn outlast_the_timeout() {
    std::thread::sleep(Duration::from_millis(4500));
}

fn own_rank() -> usize {
    std::env::var("FARSIDE_RANK").unwrap().parse().unwrap()
}

/// Suspends a job once `ranks` have checked in: through its launcher, or else rank by rank.
fn suspend(rig: &Rig, ranks: &[usize]) {
    ranks.iter().for_each(|&rank| _ = rig.pid(rank));
    std::thread::sleep(Duration::from_millis(200));
    let signal = if rig.processes.len() == 1 { Signal::TSTP } else { Signal::STOP };
    rig.processes.iter().for_each(|process| process.signal(signal));
    let is_stopped = |&rank: &usize| process_status(rig.pid(rank), "State").unwrap().starts_with('T');
    eventually("the ranks stop", || ranks.iter().all(is_stopped));
    outlast_the_timeout();
    rig.processes.iter().for_each(|process| process.signal(Signal::CONT));
    // A time-out that had run out would strike now.
    std::thread::sleep(Duration::from_millis(300));
}

#[test]
fn init_outlasts_a_suspension_whichever_rank_is_late() {
    let program = program(|| {
        check_in(own_rank());
        if std::env::var("LATE").unwrap() == own_rank().to_string() {
            hold();
        }
        farside::init()?.finalize()
    });
    let cases = [("0", true, &[][..]), ("2", true, UDP), ("0", false, UDP), ("2", false, &[])];
    side_by_side(&cases, |&(late, has_launcher, conduit)| {
        let settings = [conduit, &[("LATE", late), ("FARSIDE_JOIN_TIMEOUT", TIMEOUT)]].concat();
        let mut rig = if has_launcher { Rig::launched } else { Rig::by_hand }(&program, 3, &settings);
        suspend(&rig, &[0, 1, 2]);
        rig.finish_well();
    });
}

#[test]
fn a_wait_outlasts_a_suspension_with_no_stall_and_no_silent_peer() {
    let program = program(|| {
        let job = crate::rig::join()?;
        let word = job.alloc::<u64>(1)?.on(0).at(0);
        while job.rank() == 1 && !crate::rig::shared("released").exists() {
            job.load(word)?;
        }
        job.finalize()
    });
    side_by_side(&[&[][..], UDP], |&conduit| {
        let settings = [conduit, &[("FARSIDE_STALL_ABORT", TIMEOUT), ("FARSIDE_UDP_TIMEOUT", TIMEOUT)]].concat();
        let mut rig = Rig::by_hand(&program, 2, &settings);
        suspend(&rig, &[0, 1]);
        rig.finish_well();
    });
}

#[test]
fn the_grace_after_a_failure_or_an_exit_outlasts_a_suspension() {
    let program = program(|| {
        if std::env::var_os("POLICY").is_some() {
            ExitPolicy::new().grace(Duration::from_secs(TIMEOUT.parse().unwrap())).install()?;
        }
        let job = farside::init()?;
        check_in(job.rank());
        if job.rank() == 0 {
            hold();
            println!("<saved>");
        }
        std::process::exit(3)
    });
    side_by_side(&[("FARSIDE_GRACE", TIMEOUT), ("POLICY", "on")], |&setting| {
        let mut rig = Rig::launched(&program, 2, &[setting]);
        suspend(&rig, &[0]);
        rig.release();
        assert_eq!((rig.finish(), rig.read("stdout").contains("<saved>")), (vec![3], true), "{setting:?}");
    });
}

#[test]
fn no_rank_starts_while_its_job_is_suspended() {
    // Rank 0 names the keeper, and presses Ctrl-Z for its parent.
    let text =
        r#"[ $FARSIDE_RANK != 0 ] || { echo $PPID; kill -TSTP $(cut -d' ' -f4 /proc/$PPID/stat); }; exec sleep 100"#;
    let mut job = common::start(&mut common::script("-n 200", text));
    let keeper = job.ids(1)[0].as_raw_pid().to_string();
    let is_stopped = |id| process_status(id, "State").is_some_and(|state| state.starts_with('T'));
    let ranks = || {
        let entries = std::fs::read_dir("/proc").unwrap().flatten();
        let ids = entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
        ids.filter(|&id| process_status(id, "PPid").as_ref() == Some(&keeper)).collect::<Vec<_>>()
    };
    eventually("the launcher stops", || is_stopped(job.id()));
    std::thread::sleep(Duration::from_millis(500));
    eventually("every rank that has started is stopped", || ranks().into_iter().all(is_stopped));
    job.signal(Signal::CONT);
    eventually("the other ranks start", || ranks().len() == 200);
}
