//! Kills or stops a random rank at a random moment, and checks that the job neither hangs nor loses a completed put,
//! and that its messages and status name that rank.
//!
//! A seed decides everything but timing. `FARSIDE_TEST_SEEDS=0..500` chooses the seeds, `FARSIDE_TEST_CONDUIT=ibv` runs
//! small jobs on that conduit in place of smp and udp, and `FARSIDE_TEST_SLOWNESS=10` stretches every time.

#![cfg(feature = "cli")]

#[path = "../common/mod.rs"]
mod common;
mod plan;
mod trap;
mod trial;
mod workload;

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use plan::Plan;

/// Most of a trial is spent waiting for a timeout.
const AT_ONCE: usize = 6;

#[test]
fn no_fault_hangs_a_job_or_loses_data() {
    let program = common::program(workload::run);
    let seeds = std::env::var("FARSIDE_TEST_SEEDS").unwrap_or("0..39".into());
    let (first, end) = seeds.split_once("..").expect("FARSIDE_TEST_SEEDS is FIRST..END");
    let seeds = Mutex::new(first.parse::<u64>().unwrap()..end.parse().unwrap());
    let (tally, failures) = (Mutex::new(BTreeMap::new()), Mutex::new(Vec::new()));
    let work = || {
        while let Some(plan) = { seeds.lock().unwrap().next() }.map(Plan::new) {
            match trial::run(&plan, &program) {
                Ok(verdict) => {
                    let mut tally = tally.lock().unwrap();
                    let (runs, slowest): &mut (u32, Duration) =
                        tally.entry(format!("{:?} in {:?}: {}", plan.fault, plan.phase, verdict.ending)).or_default();
                    (*runs, *slowest) = (*runs + 1, verdict.noticed.max(*slowest));
                }
                Err(complaint) => {
                    println!("{plan:?}\n{complaint}");
                    failures.lock().unwrap().push(plan.seed);
                }
            }
        }
    };
    let workers = if plan::slowness() > 1 { 1 } else { AT_ONCE };
    std::thread::scope(|scope| (0..workers).for_each(|_| drop(scope.spawn(work))));
    let (tally, failures) = (tally.into_inner().unwrap(), failures.into_inner().unwrap());
    for (what, (runs, slowest)) in &tally {
        let slowest = if slowest.is_zero() { String::new() } else { format!(", at most {slowest:.1?} later") };
        println!("{runs:4}  {what}{slowest}");
    }
    assert!(failures.is_empty(), "these seeds failed: {failures:?}");
    assert!(tally.keys().any(|what| !what.ends_with(trial::MISSED)), "no fault struck");
}

/// The same seeds, where every datagram has one chance in fifty of being lost.
#[test]
#[ignore = "system test: needs root and nftables"]
fn neither_does_one_on_a_lossy_network() {
    let script = "ip link set lo up mtu 1500 gso_max_segs 1 && nft 'table inet loss { chain input { \
                  type filter hook input priority 0; meta l4proto udp numgen random mod 50 < 1 drop; }; }' && exec \"$@\"";
    let mut command = common::command("unshare");
    command.args(["--net", "sh", "-c", script, "sh"]).arg(std::env::current_exe().unwrap());
    command.env("FARSIDE_TEST_SEEDS", std::env::var("FARSIDE_TEST_SEEDS").unwrap_or("13..39".into()));
    assert!(command.args(["--exact", "no_fault_hangs_a_job_or_loses_data"]).status().unwrap().success());
}
