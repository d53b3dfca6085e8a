//! Several hosts, other launchers and other users.

use std::ffi::OsString;
use std::process::Command;

use rustix::process::Signal;

use crate::asking::late_to_a_barrier;
use crate::common::{self, FARSIDE, program};
use crate::lab::Cluster;
use crate::lab::network::{Lab, Node, ROOT};
use crate::rig::{Rig, Settings, await_text, hold};

fn late_job(late: usize) -> Vec<OsString> {
    program(|| late_to_a_barrier(late, hold)).into_iter().chain(["--include-ignored".into()]).collect()
}

/// `program` with a process table of its own, as on a real host.
fn apart(node: &Node, program: &[OsString]) -> Command {
    let mut command = node.command("unshare");
    command.args(["--pid", "--fork", "--kill-child", "--mount-proc"]).args(program);
    command
}

/// Runs a script that ends with the rig's release. `ask` there repeats `farside where` into the file `answer`.
fn script(rig: &mut Rig, command: &mut Command, text: &str, program: &[OsString], settings: Settings<'_>) {
    let ask = "ask() { cd $FARSIDE_TEST_FOLDER; while [ ! -e released ]; do
                   $FARSIDE where \"$@\" > next 2>&1; mv next answer; sleep 0.1; done; }";
    command.args(["sh", "-c", &format!("{ask}\n{text}"), "sh"]).args(program).env("FARSIDE", FARSIDE);
    rig.add(command, settings);
}

/// Each host has a process table of its own, with these many ranks, and host 0 keeps asking.
fn spread(lab: &Lab, program: &[OsString], counts: &[usize], settings: Settings<'_>) -> Rig {
    let (mut rig, size) = (Rig::new(), counts.iter().sum::<usize>().to_string());
    for (index, (host, count)) in lab.hosts.iter().zip(counts).enumerate() {
        let first: usize = counts[..index].iter().sum();
        let text = format!(
            "for rank in $(seq {first} {}); do (FARSIDE_RANK=$rank \"$@\"; echo $? > $FARSIDE_TEST_FOLDER/status$rank) & done
             {}; wait",
            first + count - 1,
            if index == 0 { "ask" } else { ":" }
        );
        let mut command = apart(host, &[]);
        command.env("FARSIDE_SIZE", &size).env("FARSIDE_ROOT", format!("{ROOT}:7000")).env("FARSIDE_JOB_KEY", "lab");
        script(&mut rig, command.env("FARSIDE_CONDUIT", "udp"), &text, program, settings);
    }
    rig
}

/// Signals a rank by the id that its own host gives it.
fn signal(rig: &Rig, host: usize, rank: usize, signal: &str) {
    let table = format!("--pid=/proc/{}/ns/pid_for_children", rig.processes[host].id().as_raw_pid());
    let script = format!("kill -{signal} {}", rig.pid(rank).as_raw_pid());
    common::run(common::command("nsenter").args([&table, "sh", "-c", &script])).expect(0, "");
}

#[test]
#[ignore = "system test: needs root, for namespaces"]
fn the_only_job_is_found_and_stopped_ranks_on_other_hosts_are_named() {
    let (program, lab) = (late_job(3), Lab::new(3));
    let mut rig = spread(&lab, &program, &[2, 2, 1], &[("FARSIDE_LINK_TIMEOUT", "2")]);
    await_text(&[" s for rank 3\nranks 0-2,4  barrier 4", "host1 pid"], || rig.read("answer"));
    // The root, a rank whose neighbour can read its page, and one that is alone on its host.
    let stopped = [(0, 0), (1, 3), (2, 4)];
    stopped.into_iter().for_each(|(host, rank)| signal(&rig, host, rank, "STOP"));
    let parts = ["rank 3, which is stopped", "rank 4, which does not answer", "rank 0 is stopped", "host2 pid"];
    await_text(&parts, || rig.read("answer"));
    // A stopped rank is not lost, however long the link's timeout is over.
    std::thread::sleep(std::time::Duration::from_secs(3));
    stopped.into_iter().for_each(|(host, rank)| signal(&rig, host, rank, "CONT"));
    rig.finish_well();
    assert!((0..5).all(|rank| rig.read(&format!("status{rank}")) == "0\n"), "{}", rig.read("stderr"));
}

#[test]
#[ignore = "system test: needs root, for namespaces"]
fn a_host_that_is_cut_off_is_shown_and_then_is_peer_lost_on_both_sides() {
    let (program, lab) = (late_job(1), Lab::new(2));
    let mut rig = spread(&lab, &program, &[2, 2], &[("FARSIDE_LINK_TIMEOUT", "6")]);
    await_text(&[" s for rank 1\n"], || rig.read("answer"));
    lab.router.sh("echo 0 > /proc/sys/net/ipv4/ip_forward");
    await_text(&["ranks 2-3, which are out of reach", "no answer from its host"], || rig.read("answer"));
    [0, 2, 3].into_iter().for_each(|rank| drop(await_text(&["1\n"], || rig.read(&format!("status{rank}")))));
    let text = rig.read("stderr");
    assert!(text.matches("Error: PEER_LOST: rank 0 (host0) and rank ").count() == 3, "{text}");
    rig.finish_well();
}

#[test]
#[ignore = "system test: needs root, for namespaces"]
fn a_stall_across_hosts_is_reported_once_and_a_stopped_rank_there_is_ended() {
    let program = program(|| {
        let job = crate::rig::join()?;
        hold();
        job.barrier()
    });
    let (program, lab) = ([program, vec!["--include-ignored".into()]].concat(), Lab::new(2));
    let mut rig = spread(&lab, &program, &[2, 2], &[("FARSIDE_STALL_ABORT", "2")]);
    (0..4).for_each(|rank| _ = rig.pid(rank));
    signal(&rig, 1, 3, "STOP");
    rig.finish_well();
    let (statuses, text) = ([0, 1, 2, 3].map(|rank| rig.read(&format!("status{rank}"))), rig.read("stderr"));
    assert_eq!(statuses, ["124\n", "124\n", "124\n", "137\n"], "{text}");
    assert_eq!(text.matches("for rank 3, which is stopped").count(), 1, "{text}");
}

#[test]
#[ignore = "system test: needs root, for namespaces"]
fn a_death_while_udp_is_being_tried_is_peer_lost_and_not_a_blocked_network() {
    let (program, lab) = (program(|| late_to_a_barrier(0, hold)), Lab::new(2));
    lab.router.filter("meta l4proto udp counter drop");
    let mut ranks = lab.start(&program, 1, &[]);
    common::eventually("the ranks try the network", || lab.router.counted(0) > 4);
    ranks.remove(1).signal(Signal::KILL);
    let outcome = ranks.remove(0).finish();
    assert!(outcome.stderr.contains("PEER_LOST: rank 1 (host1) died"), "{outcome:?}");
}

#[test]
#[ignore = "system test: needs root and sshd"]
fn a_login_node_with_no_ranks_asks_through_the_launcher() {
    let (program, cluster) = (late_job(2), Cluster::new(2));
    let mut rig = Rig::new();
    // The launcher's surroundings, around a process table in which no rank can be seen.
    let model = cluster.farside("");
    let words: Vec<_> = model.get_args().take_while(|&word| word != FARSIDE).collect();
    let mut command = common::command(model.get_program());
    command.args(words).args(["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]);
    command.envs(model.get_envs().filter_map(|(name, value)| Some((name, value?)))).current_dir(cluster.directory());
    let text = "$FARSIDE run -n 4 --hosts host0,host1 --conduit udp -- \"$@\" & ask --stacks; wait $!";
    script(&mut rig, &mut command, text, &program, &[]);
    await_text(&[" s for rank 2\n", "host1 pid", "stalls::rig::hold"], || rig.read("answer"));
    rig.finish_well();
}

#[test]
#[ignore = "system test: needs root, Slurm and Open MPI"]
fn the_only_job_is_found_and_reports_its_stall_under_srun_and_mpirun() {
    let program = late_job(2);
    let slurm = crate::common::SLURM;
    let apart = ["--pid", "--fork", "--kill-child", "--mount-proc"];
    for (surroundings, text) in [
        (&[slurm, "--nodes", "2"][..], "srun -N 2 -n 4 --mpi=pmi2 \"$@\" & ask; wait $!"),
        // As on a login node, from which no rank can be seen.
        (
            &[&[slurm, "--nodes", "2", "unshare"][..], &apart, &["setsid"]].concat(),
            "srun -N 2 -n 4 --mpi=pmi2 \"$@\" & ask; wait $!",
        ),
        (&[], "mpirun.openmpi --allow-run-as-root --oversubscribe -n 4 \"$@\" & ask; wait $!"),
    ] {
        let mut rig = Rig::new();
        let settings = [("FARSIDE_STALL_WARN", "1"), ("FARSIDE_CONDUIT", "udp")];
        script(&mut rig, common::command("unshare").args(apart).args(surroundings), text, &program, &settings);
        await_text(&[" s for rank 2\nranks 0-1,3  barrier 4"], || rig.read("answer"));
        rig.await_errors(&["stall: barrier 4 has waited"]);
        rig.finish_well();
        assert_eq!(rig.read("stderr").matches("stall: barrier 4").count(), 1);
    }
}

#[test]
#[ignore = "system test: needs root, to become another user"]
fn another_user_can_neither_find_a_job_nor_ask_it() {
    use std::os::unix::fs::PermissionsExt;
    use std::os::unix::process::CommandExt;

    let program = late_job(0);
    let mut rig = Rig::by_hand(&program, 2, &[]);
    rig.ask_until("", &[" s for rank 0\n"]);
    let folder = tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o755)).tempdir().unwrap();
    let copy = folder.path().join("farside");
    common::run(common::command("cp").arg(FARSIDE).arg(&copy)).expect(0, "");
    // An id that no account has, and so no job either.
    let ask = |words: &[&str]| common::run(common::command(&copy).arg("where").args(words).uid(61234).gid(61234));
    let (found, named) = (ask(&[]), ask(&[&rig.pid(0).as_raw_pid().to_string()]));
    assert!(found.status == 1 && found.stderr.contains("you have no job on this host"), "{found:?}");
    assert!(named.status == 1 && named.stderr.contains("only a job's owner may ask"), "{named:?}");
    rig.finish_well();
}
