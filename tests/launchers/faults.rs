//! Launchers that are broken, or that farside cannot speak to. The tests stand in for them.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Command;

use crate::common;
use crate::rig::{assert_formed, assert_one_error, isolated, program, ring};

fn task(program: &[OsString], variables: &str) -> Command {
    let mut command = common::command("env");
    command.args(variables.split_whitespace()).args(program);
    command
}

#[test]
fn a_task_of_a_launcher_without_pmi_is_never_a_job_of_one() {
    let program = program(ring);
    for (rank, size, remedy) in [
        ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "--mpi=pmi2"),
        ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "PMIX_"),
        ("FLUX_TASK_RANK", "FLUX_JOB_SIZE", "pmi=simple"),
        ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "mpiexec.hydra"),
        ("PMI_RANK", "PMI_SIZE", "PMI_FD"),
    ] {
        let run = |tasks| common::run(&mut task(&program, &format!("{rank}=0 {size}={tasks}")));
        assert_one_error(&run("4"), &["NO_PROCESS_MANAGER", remedy]);
        assert_one_error(&run("many"), &["NO_PROCESS_MANAGER", remedy]);
        assert_formed(&run("1"), &[1]);
    }
}

#[test]
fn a_service_that_is_not_there_is_named() {
    let program = program(ring);
    for (variables, phrase) in [
        ("PMI_FD=99 PMI_RANK=0 PMI_SIZE=2", "not an open socket"),
        ("PMI_FD=1 PMI_RANK=0 PMI_SIZE=2", "not an open socket"),
        ("PMI_FD=-1 PMI_RANK=0 PMI_SIZE=2", "not an open socket"),
        ("PMI_PORT=nonsense PMI_ID=0", "PMI_PORT nonsense"),
        ("PMIX_NAMESPACE=a PMIX_RANK=0 FARSIDE_PMIX_LIBRARY=/absent/libpmix.so", "libpmix cannot be loaded"),
        ("PMIX_NAMESPACE=a PMIX_RANK=0 FARSIDE_PMIX_LIBRARY=libm.so.6", "libpmix cannot be loaded"),
    ] {
        assert_one_error(&common::run(&mut task(&program, variables)), &["PMI_FAILED", phrase]);
    }
}

#[test]
fn a_pmi_service_that_misbehaves_is_an_error_and_never_a_hang() {
    const GOOD: [&str; 3] = ["cmd=response_to_init rc=0\n", " kvsname=a  cmd=my_kvsname\n", "cmd=barrier_out\n"];
    let (program, endless) = (program(ring), "x".repeat(10_000));
    for (rank, good, last, phrases) in [
        (1, 0, Some("cmd=response_to_init rc=-1\n"), ["PMI_FAILED", "rc=-1"]),
        (1, 0, Some(&*endless), ["PMI_FAILED", "xxx"]),
        (1, 0, Some(""), ["PMI_FAILED", "timed out"]),
        (1, 1, Some("cmd=my_kvsname\n"), ["PMI_FAILED", "get_my_kvsname"]),
        (2, 2, Some(""), ["PMI_FAILED", "rank 2 of 2"]),
        (1, 2, None, ["PMI_FAILED", "barrier_in"]),
        (1, 2, Some(""), ["RANK_MISSING", "other tasks"]),
        (1, 3, Some("cmd=get_result rc=0 value=zz\n"), ["PMI_FAILED", "garbled"]),
    ] {
        let (server, client) = UnixStream::pair().unwrap();
        let patience = if last == Some("") && rank == 1 { 1 } else { 60 };
        let variables = format!("PMI_FD=0 PMI_RANK={rank} PMI_SIZE=2 FARSIDE_JOIN_TIMEOUT={patience}");
        let running = common::start(task(&program, &variables).stdin(OwnedFd::from(client)));
        for (answer, _request) in GOOD[..good].iter().chain(&last).zip(BufReader::new(&server).lines()) {
            let _ = (&server).write_all(answer.as_bytes());
        }
        let _open = last.map(|_| server);
        assert_one_error(&running.finish(), &phrases);
    }
}

#[test]
#[ignore = "system test: needs root and libpmix"]
fn pmix_variables_without_a_server_never_make_a_job_of_one() {
    let program = program(ring);
    let outcome = common::run(&mut isolated(r#"PMIX_NAMESPACE=gone PMIX_RANK=0 "$@""#, &program));
    assert_one_error(&outcome, &["PMI_FAILED", "PMIx_Init"]);
}
