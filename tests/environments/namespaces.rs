//! Ranks and launchers in PID namespaces of their own, as in containers.

use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::common::{self, FARSIDE, eventually, farside};
use crate::{CONDUITS, assert_ring, pass_on, program, ring};

/// With the host's `/proc`, with one of its own, and as a rootless container has it.
const WRAPPERS: [&str; 3] =
    ["unshare --pid --fork", "unshare --pid --fork --mount-proc", "unshare --map-root-user --pid --fork --mount-proc"];

#[test]
#[ignore = "system test: makes PID namespaces, as root"]
fn ranks_in_pid_namespaces_of_their_own_run() {
    let program = program(ring);
    for (conduit, wrapper) in CONDUITS.into_iter().flat_map(|conduit| WRAPPERS.map(|wrapper| (conduit, wrapper))) {
        assert_ring(&common::run(farside(&format!("run -n 3 {conduit} {wrapper}")).args(&program)), 3);
    }
}

#[inline(never)]
fn stay_away() {
    loop {
        std::thread::sleep(Duration::from_secs(1));
    }
}

fn ask_until(arguments: &str, phrase: &str) -> String {
    let mut answer = String::new();
    eventually(&format!("`where` says {phrase:?}"), || {
        answer = common::run(&mut farside(&format!("where {arguments}"))).stdout;
        answer.contains(phrase)
    });
    answer
}

#[test]
#[ignore = "system test: makes PID namespaces, as root"]
fn where_shows_such_ranks_with_their_stacks_and_the_askers_process_ids() {
    let program = program(|| {
        let job = farside::init()?;
        pass_on(&job)?;
        if job.rank() == 1 {
            stay_away();
        }
        job.barrier()
    });
    for (conduit, wrapper) in CONDUITS.into_iter().zip(WRAPPERS) {
        let job = common::start(farside(&format!("run -n 2 {conduit} {wrapper}")).args(&program));
        let launcher = job.id().as_raw_pid().to_string();
        let answer = ask_until(&launcher, " s for rank 1");
        let pid = answer.split(" pid ").nth(2).and_then(|rest| rest.split(':').next()?.parse().ok());
        let pid = pid.and_then(Pid::from_raw).expect(&answer);
        let environment = std::fs::read(format!("/proc/{}/environ", pid.as_raw_pid())).unwrap();
        assert!(environment.split(|&byte| byte == 0).any(|entry| entry == b"FARSIDE_RANK=1"), "{answer}");
        ask_until(&format!("{launcher} --stacks"), "stay_away");
        kill_process(pid, Signal::STOP).unwrap();
        ask_until(&launcher, "stopped for");
    }
}

#[test]
#[ignore = "system test: makes PID namespaces, as root"]
fn a_launcher_that_sees_another_namespaces_proc_still_ends_what_its_ranks_leave() {
    let script = format!("child=$({FARSIDE} run -n 1 sh -c 'setsid sleep 100 >&- 2>&- & echo $!'); ! kill $child 2>&-");
    common::run(common::command("unshare").args(["--pid", "--fork", "sh", "-c", &script])).expect(0, "");
}
