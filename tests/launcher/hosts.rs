//! Host lists, batch jobs and mpirun's spellings, as far as they go without another host.

use std::process::Command;

use crate::common::{farside, run, script};

/// Each rank's host, in order.
#[track_caller]
fn placed(command: &mut Command) -> String {
    let outcome = run(command);
    let lines = outcome.expect(0, "").stdout.lines().enumerate();
    lines.map(|(rank, line)| line.strip_prefix(&format!("{rank} ")).unwrap()).collect::<Vec<_>>().join(" ")
}

#[test]
fn every_spelling_of_the_host_options_places_ranks_alike() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("file"), "\u{feff}n1 slots=8\r\nme@n2:8 # ours\r\nn3").unwrap();
    for options in [
        "-n 3 --ppn 2 --hostfile file",
        "-np 3 -ppn 2 -hostfile file",
        "--np=3 -npernode 2 -machinefile file",
        "-n3 -perhost 2 -f file",
        "-n 3 -hosts n1,n2",
        "-n 3 --hosts n[1-2]",
        "--host n1:2 -H n2",
        "-n 3 -oversubscribe -host n1:1,n2:1",
    ] {
        assert_eq!(placed(farside(&format!("run {options} --dry-run true")).current_dir(&directory)), "n1 n1 n2");
    }
}

#[test]
fn a_batch_jobs_hosts_are_used_unless_others_are_named() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "n09\nn09\nn10\n").unwrap();
    let path = file.path().to_str().unwrap();
    let queues = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&queues, "n09 2 all.q@n09 UNDEFINED\nn10 1 all.q@n10 UNDEFINED\n").unwrap();
    for variables in [
        &[("SLURM_JOB_NODELIST", "n[09-10]"), ("SLURM_TASKS_PER_NODE", "2,1")][..],
        &[("PBS_NODEFILE", path)],
        &[("LSB_DJOB_HOSTFILE", path)],
        &[("LSB_MCPU_HOSTS", "n09 2 n10 1 ")],
        &[("LSB_MCPU_HOSTS", "batch1 1 n09 2 n10 1"), ("CSM_ALLOCATION_ID", "7")],
        &[("PE_HOSTFILE", queues.path().to_str().unwrap())],
    ] {
        let job = |options| placed(farside(&format!("run {options} --dry-run true")).envs(variables.iter().copied()));
        assert_eq!(
            [job(""), job("-n 2"), job("--ppn 1"), job("--hosts a")],
            ["n09 n09 n10", "n09 n09", "n09 n10", "a"]
        );
    }
}

#[test]
fn a_host_that_may_be_lsfs_launch_node_gets_its_rank_with_a_warning() {
    let outcome = run(farside("run --dry-run true").env("LSB_MCPU_HOSTS", "batch1 1 n1 2"));
    assert_eq!((outcome.status, &*outcome.stdout), (0, "0 batch1\n1 n1\n2 n1\n"));
    assert!(outcome.stderr.starts_with("farside: warning: batch1 gets rank 0") && outcome.stderr.lines().count() == 1);
    assert_eq!(placed(farside("run --dry-run true").env("LSB_MCPU_HOSTS", "a 1 b 1")), "a b");
}

#[test]
fn a_number_of_nodes_spreads_the_ranks_over_that_many_hosts_within_their_slots() {
    let job = |options| placed(&mut farside(&format!("run --hosts a:4,b:1,c:4,d:4 {options} --dry-run true")));
    assert_eq!(job("--nodes 3 -n 4"), "a a b c");
    assert_eq!(job("--nodes 3 -n 6"), "a a a b c c");
    assert_eq!(job("--nodes 3 -n 5 --ppn 2"), "a a b b c");
    assert_eq!(job("--nodes 2"), "a a a a b");
    let outcome = run(&mut farside("run -n 1 --nodes 2 --hosts a,b --dry-run true"));
    assert!(outcome.status == 2 && outcome.stderr.contains("more than the number of ranks"), "{outcome:?}");
}

#[test]
fn a_bad_list_or_setting_is_one_message_and_starts_nothing() {
    for (options, complaint) in [
        ("-n 4 --hosts a:1,b:2", "NOT_ENOUGH_SLOTS: 4 ranks do not fit --hosts, which has room for 3 (a:1, b:2)"),
        ("-n 3 --ppn 2", "NOT_ENOUGH_SLOTS: 3 ranks do not fit this host"),
        ("-n 3 --nodes 3 --hosts a,b", "NOT_ENOUGH_SLOTS: 3 hosts are asked for, but --hosts has 2"),
        ("--hosts=-v", "BAD_HOST_LIST: --hosts: \"-v\" is not a host name"),
        ("--hosts a;b", "is not a host name"),
        ("--hosts n[1-9999][1-9999]", "more than a million"),
        ("--hostfile /nonexistent", "host file /nonexistent: No such file"),
        ("--hostfile /", "Is a directory"),
        ("--hostfile /dev/null", "names no host"),
        ("--hostfile /dev/zero", "larger than 64 MiB"),
    ] {
        let outcome = run(&mut script(&format!("--dry-run {options}"), "echo started"));
        assert!(outcome.status == 1 && outcome.stdout.is_empty() && outcome.stderr.contains(complaint), "{outcome:?}");
        assert_eq!(outcome.stderr.matches("farside:").count(), 1, "{outcome:?}");
    }
    let outcome = run(&mut script("-n 1 --grace soon", "echo started"));
    assert!(outcome.stdout.is_empty() && outcome.stderr.contains("FARSIDE_GRACE accepts seconds"), "{outcome:?}");
}

#[test]
fn mpiruns_ways_to_pass_variables_work_and_the_programs_options_stay_its_own() {
    let options = "-np 1 -genvall -genv A -np -genv B=2=3 -x C -x D=4 -wdir / -l";
    let mut command = script(options, r#"echo "$A $B $C $D $PWD" "$@""#);
    let outcome = run(command.args(["sh", "-np", "-genv", "a", "b"]).env("C", "c"));
    assert_eq!(outcome.expect(0, "").stdout, "[0] -np 2=3 c 4 / -np -genv a b\n");
    run(&mut farside("run -n 1 -x NO_SUCH true")).expect(0, "farside: warning: -x names NO_SUCH, which is not set");
}

#[test]
fn an_outer_launchers_variables_do_not_reach_the_ranks() {
    let stale = ["PMI_FD", "PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_SIZE", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"];
    let mut command = farside("run -n 1 env");
    let outcome = run(command.envs(stale.iter().chain(&["SLURM_JOB_ID", "PMIX_MCA_gds"]).map(|name| (name, "77"))));
    let kept: Vec<&str> = outcome.expect(0, "").stdout.lines().filter_map(|line| line.strip_suffix("=77")).collect();
    assert_eq!(kept, ["PMIX_MCA_gds", "SLURM_JOB_ID"]);
}

#[test]
fn a_batch_job_on_this_host_alone_needs_no_ssh() {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let mut command = script("--ssh false", "echo $FARSIDE_SIZE");
    assert_eq!(run(command.env("LSB_MCPU_HOSTS", format!("{host}.invalid 2"))).expect(0, "").stdout, "2\n2\n");
}
