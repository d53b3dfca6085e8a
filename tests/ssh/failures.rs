//! Whatever goes wrong over ssh, one message names the host and the cause, and nothing is left behind.

use std::ffi::OsString;
use std::fs;

use rustix::process::{Pid, Signal, kill_process};

use crate::common::{self, FARSIDE, Running, eventually, program, run, start};
use crate::lab::Cluster;
use crate::{endless_barriers, expect_message, processes};

/// Two ranks on each host, each with a daemon of its making. Every process ignores `SIGTERM` and `SIGHUP`.
fn start_job(cluster: &Cluster, options: &str, program: &[OsString]) -> (Running, Vec<Pid>) {
    let mut command = cluster.farside(&format!("run --ppn 2 --hostfile hostfile --conduit udp {options} sh -c"));
    command.args([r#"trap '' TERM HUP; setsid sleep 100 >/dev/null 2>&1 & exec "$@""#, "sh"]);
    let mut job = start(command.args(program).arg("--ignored"));
    let ranks = processes(&mut job, 2 * cluster.lab.hosts.len());
    (job, ranks)
}

#[test]
#[ignore = "system test: needs root and sshd"]
fn a_host_that_cannot_take_part_stops_the_job_before_any_rank_starts() {
    let cluster = Cluster::new(4);
    let (router, hosts) = (&cluster.lab.router, &cluster.lab.hosts);
    let fails = |options: &str, status, parts: &[&str]| {
        expect_message(&run(&mut cluster.farside(&format!("run {options} started"))), status, parts);
        assert!(!cluster.directory().join("started").exists());
    };

    router.sh(&format!("cd {}; mkdir bin; cp /usr/bin/touch bin", cluster.directory().display()));
    hosts[2].sh(&format!("mount -t tmpfs none {}/bin", cluster.directory().display()));
    fails("-n 8 --hostfile hostfile bin/touch", 127, &["CANNOT_START", "no such file on ranks 4-5 (host2)"]);
    fails("--hosts host0,host2 -wdir bin ./touch", 127, &["CANNOT_START", "(host2)"]);
    fails("--hosts host0,no-such-user@host1 touch", 1, &["HOST_UNREACHABLE", "(host1)", "Permission denied"]);

    hosts[1].sh(&format!("mount -t tmpfs none $(dirname {FARSIDE})"));
    fails("--hostfile hostfile touch", 1, &["cannot start farside", "(host1)", "FARSIDE_REMOTE_PATH"]);

    let (mut other, version) = (fs::read(FARSIDE).unwrap(), env!("CARGO_PKG_VERSION"));
    let at =
        other.windows(16).position(|bytes| bytes.starts_with(format!("farside relay {}", &version[..2]).as_bytes()));
    other[at.unwrap() + "farside relay ".len()] = b'9';
    fs::write(cluster.directory().join("other"), other).unwrap();
    hosts[1].sh(&format!("install {}/other {FARSIDE}", cluster.directory().display()));
    let theirs = format!("found 9{}", &version[1..]);
    fails("--hostfile hostfile touch", 1, &["VERSION_MISMATCH", version, &theirs, "(host1)"]);
    cluster.await_idle();

    cluster.refuse_ssh(3);
    fails("--hosts host0,host3 touch", 1, &["HOST_UNREACHABLE", "(host3)", "Connection refused"]);
    router.sh("ip link set link3 down");
    fails("--hosts host0,host3 touch", 1, &["HOST_UNREACHABLE", "(host3)", "unreachable"]);
}

#[test]
#[ignore = "system test: needs root and sshd"]
fn a_host_that_never_answers_is_given_up_and_its_ssh_ends_with_the_launcher() {
    let cluster = Cluster::new(1);
    cluster.lab.hosts[0].sh("ip route replace blackhole 10.77.0.1/32");
    let outcome = run(cluster.farside("run --hosts host0 true").env("FARSIDE_HOST_TIMEOUT", "0.5"));
    expect_message(&outcome, 1, &["HOST_UNREACHABLE: ssh brought no answer in 500ms on rank 0 (host0)"]);
    cluster.await_idle();

    // This ssh would go on calling for two minutes.
    let job = start(&mut cluster.farside("run --hosts host0 --ssh ssh true"));
    eventually("ssh calls", || !cluster.lab.router.sh("ss -Htn state syn-sent").is_empty());
    job.signal(Signal::KILL);
    drop(job);
    cluster.await_idle();
}

#[test]
#[ignore = "system test: needs root and sshd"]
fn a_killed_rank_is_named_and_its_peers_are_not() {
    let program = program(endless_barriers);
    let cluster = Cluster::new(4);
    for victim in [0, 5] {
        let (job, ranks) = start_job(&cluster, "", &program);
        kill_process(ranks[victim], Signal::KILL).unwrap();
        job.finish().expect(137, &format!("farside: rank {victim} (host{}) was killed by SIGKILL", victim / 2));
        cluster.await_idle();
    }
}

#[test]
#[ignore = "system test: needs root and sshd"]
fn nothing_is_left_on_any_host_after_ctrl_c_or_sigkill_to_the_launcher() {
    let program = program(endless_barriers);
    let cluster = Cluster::new(4);
    cluster.lab.hosts.iter().for_each(|host| _ = host.sh("mount -t tmpfs none /dev/shm"));
    for (signal, status) in [(Signal::INT, 130), (Signal::KILL, -9)] {
        let (job, _) = start_job(&cluster, "", &program);
        job.signal(signal);
        assert_eq!(job.finish().status, status);
        cluster.await_idle();
        assert!(cluster.lab.hosts.iter().all(|host| host.sh("ls -A /dev/shm").is_empty()));
    }
}

#[test]
#[ignore = "system test: needs root and sshd"]
fn a_dropped_connection_ends_the_job_on_every_host() {
    let program = program(endless_barriers);
    let cluster = Cluster::new(4);
    let (job, _) = start_job(&cluster, "", &program);
    let sessions =
        cluster.processes(2).into_iter().filter(|(id, name)| name.starts_with("sshd") && *id != cluster.server(2));
    sessions.for_each(|(id, _)| _ = kill_process(id, Signal::KILL));
    expect_message(&job.finish(), 1, &["HOST_UNREACHABLE: the connection was lost", "ranks 4-5 (host2)"]);
    cluster.await_idle();
}

#[test]
#[ignore = "system test: needs root and sshd"]
fn a_host_that_is_cut_off_ends_its_own_ranks_and_the_launcher_ends_the_rest() {
    let program = program(endless_barriers);
    let cluster = Cluster::new(4);
    let (job, _) = start_job(&cluster, "--env FARSIDE_HOST_TIMEOUT=5", &program);
    cluster.lab.router.sh("ip link set link1 down");
    expect_message(&job.finish(), 1, &["HOST_UNREACHABLE", "silent for 5s on ranks 2-3 (host1)"]);
    let is_ours = |(_, name): &(Pid, String)| !name.starts_with("sshd") && name != "sh" && name != "cat";
    eventually("the job's processes end", || {
        !(0..4).flat_map(|host| cluster.processes(host)).any(|process| is_ours(&process))
    });
}

#[test]
#[ignore = "system test: needs root and sshd"]
fn abort_on_another_host_gives_its_code_and_loses_no_output() {
    let program = common::program(|| {
        let job = farside::init()?;
        if job.rank() == 3 {
            print!("{}last words", "line\n".repeat(100_000));
            job.abort(42);
        }
        job.barrier()?;
        job.finalize()
    });
    let cluster = Cluster::new(4);
    let outcome = run(cluster.farside("run --hostfile hostfile --conduit udp").args(program).arg("--ignored"));
    outcome.expect(42, "farside: rank 3 (host3) aborted the job with code 42");
    assert!(outcome.stdout.matches("line\n").count() == 100_000 && outcome.stdout.contains("last words"));
}

#[test]
#[ignore = "system test: needs root and sshd"]
fn a_program_of_another_protocol_version_on_one_host_is_named() {
    let program = program(crate::ring);
    let cluster = Cluster::new(2);
    let ours = std::env::current_exe().unwrap();
    let theirs = common::version::of_another_version(&ours);
    cluster.lab.hosts[1].sh(&format!("mount --bind {} {}", theirs.display(), ours.display()));
    let outcome = run(cluster.farside("run --hostfile hostfile --conduit udp").args(program).arg("--ignored"));
    assert!(outcome.status == 1 && outcome.stderr.matches("VERSION_MISMATCH").count() == 1, "{outcome:?}");
    assert!(outcome.stderr.contains("host1"), "{outcome:?}");
    cluster.await_idle();
}
