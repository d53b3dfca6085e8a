//! `farside run` inside an allocation of a real Slurm, whose nodes run no sshd.

use std::io::Write;
use std::process::{Command, Stdio};

use rustix::process::{Signal, kill_process};

use crate::common::{FARSIDE, command, eventually, is_alive, program, run, start};
use crate::{ring, ring_hosts};

/// `line` runs on node0 of three, in a shell where `$0` is `farside`.
fn in_slurm(allocation: &str, line: &str) -> Command {
    let mut command = command(crate::common::SLURM);
    command.args(["--nodes", "3", "salloc", "--quiet"]).args(allocation.split(' ')).args(["sh", "-ec", line, FARSIDE]);
    command
}

#[test]
#[ignore = "system test: needs root and Slurm"]
fn a_job_takes_the_allocations_nodes_and_tasks() {
    let program = program(ring);
    let mut command = in_slurm("-N3 -n5 --cpus-per-task=8", r#""$0" run --conduit udp "$@""#);
    assert_eq!(ring_hosts(&run(command.args(program).arg("--ignored"))), ["node0", "node0", "node1", "node1", "node2"]);
}

const HETEROGENEOUS: &str = "-N1 -n2 --cpus-per-task=4 : -N2 -n3 --cpus-per-task=2";

#[test]
#[ignore = "system test: needs root and Slurm"]
fn a_heterogeneous_job_uses_every_group() {
    let program = program(ring);
    let outcome = run(in_slurm(HETEROGENEOUS, r#""$0" run --conduit udp "$@""#).args(program).arg("--ignored"));
    assert_eq!(ring_hosts(&outcome), ["node0", "node0", "node1", "node1", "node2"]);
}

#[test]
#[ignore = "system test: needs root and Slurm"]
fn the_interactive_shell_of_salloc_starts_a_rank_for_each_task_and_is_no_launcher_itself() {
    let folder = tempfile::tempdir().unwrap();
    let lines =
        format!("#!/bin/sh\n({FARSIDE} info | grep Launcher; {FARSIDE} run hostname | sort | xargs) >>out 2>&1\n");
    std::fs::write(folder.path().join("shell"), lines).unwrap();
    let script = format!(
        "chmod +x shell; for job in '-N2 -n3 --cpus-per-task=4' '{HETEROGENEOUS}'; do
            script -qec \"SHELL=$PWD/shell salloc --quiet $job\" /dev/null >/dev/null
        done; cut -d, -f1 out"
    );
    let mut slurm = command(crate::common::SLURM);
    let outcome = run(slurm.args(["--nodes", "3", "sh", "-ec", &script]).current_dir(&folder));
    let expected = "Launcher: none\nnode0 node0 node1\nLauncher: none\nnode0 node0 node1 node1 node2\n";
    assert_eq!(outcome.expect(0, "").stdout, expected);
}

#[test]
#[ignore = "system test: needs root and Slurm"]
fn a_launcher_that_is_itself_a_task_starts_a_job_of_its_own() {
    let program = program(ring);
    let line = r#"srun -N1 -n1 --mpi=pmi2 "$0" run --ppn 2 --conduit udp "$@""#;
    let outcome = run(in_slurm("-N2", line).args(program).arg("--ignored"));
    assert_eq!(ring_hosts(&outcome), ["node0", "node0", "node1", "node1"]);
}

#[test]
#[ignore = "system test: needs root and Slurm"]
fn srun_carries_every_byte_and_the_status_and_ranks_see_their_own_node() {
    let line = r#"
        "$0" run --hosts node1 cat
        "$0" run --hosts node1 sh -c 'echo $SLURMD_NODENAME $SLURM_NTASKS ${SLURM_PROCID-none} >&2'
        "$0" run -n 7 true 2>&1 | head -n 1 >&2
        "$0" run sh -c '[ $FARSIDE_RANK = 4 ] && exit 9; exec sleep 100'"#;
    let mut job = start(in_slurm("-N2 --ntasks-per-node=3 -n6", line).stdin(Stdio::piped()));
    let input: Vec<u8> = (0..=255).cycle().take(600_000).collect();
    let (mut pipe, bytes) = (job.child.stdin.take().unwrap(), input.clone());
    std::thread::spawn(move || pipe.write_all(&bytes));
    let outcome = job.finish();
    outcome.expect(
        9,
        "node1 6 none\n\
         farside: error NOT_ENOUGH_SLOTS: 7 ranks do not fit the Slurm allocation, which has room for 6 (node0:3, node1:3)\n\
         farside: rank 4 (node1) exited with status 9",
    );
    assert!(outcome.stdout.chars().eq(input.into_iter().map(char::from)));
}

#[test]
#[ignore = "system test: needs root and Slurm"]
fn each_node_has_one_step_which_ends_with_a_killed_launcher() {
    let line = r#"
        "$0" run --ppn 2 sh -c 'setsid sleep 100 & echo $$ $!; wait' & echo $!
        read -r _; squeue --steps --noheader --format=%N | sort | xargs
        read -r _; while squeue --steps --noheader | grep -q farside; do sleep 0.1; done"#;
    let mut job = start(in_slurm("-N3", line).stdin(Stdio::piped()));
    let (launcher, processes) = (job.ids(1)[0], job.ids(6));
    let mut input = job.child.stdin.take().unwrap();
    writeln!(input).unwrap();
    assert_eq!(job.line(), "node0 node1 node2");
    kill_process(launcher, Signal::KILL).unwrap();
    eventually("the job's processes end", || !processes.iter().copied().any(is_alive));
    writeln!(input).unwrap();
    job.finish().expect(0, "");
}

#[test]
#[ignore = "system test: needs root and Slurm"]
fn ranks_outlast_a_launcher_that_is_stopped() {
    let line = r#"FARSIDE_HOST_TIMEOUT=4 "$0" run sh -c 'echo $$; sleep 7' & echo $!; wait $!"#;
    let mut job = start(&mut in_slurm("-N2", line));
    let (launcher, _ranks) = (job.ids(1)[0], job.ids(2));
    kill_process(launcher, Signal::STOP).unwrap();
    std::thread::sleep(std::time::Duration::from_secs(6));
    kill_process(launcher, Signal::CONT).unwrap();
    job.finish().expect(0, "");
}
