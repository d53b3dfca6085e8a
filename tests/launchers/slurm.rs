//! Slurm without a process manager, and its batch scripts.

use crate::common;
use crate::rig::{assert_formed, assert_one_error, cluster, program, ring};

#[test]
#[ignore = "system test: needs root and Slurm"]
fn plain_srun_names_the_flag_and_never_makes_jobs_of_one_rank() {
    let outcome = common::run(&mut cluster(r#"srun --mpi=none -N 2 -n 4 "$@""#, &program(ring)));
    assert_one_error(&outcome, &["NO_PROCESS_MANAGER", "4 tasks", "--mpi=pmi2"]);
}

#[test]
#[ignore = "system test: needs root and Slurm"]
fn plain_srun_forms_the_job_given_a_root_and_a_key_or_separate_jobs_if_asked() {
    let script = r#"FARSIDE_ROOT=node0:7400 FARSIDE_JOB_KEY=sesame srun --quiet --mpi=none -N 2 -n 4 "$@" &&
        FARSIDE_RANK=0 FARSIDE_SIZE=1 srun --quiet --mpi=none -n 2 "$@" && srun --quiet --mpi=none -n 1 "$@""#;
    assert_formed(&common::run(&mut cluster(script, &program(ring))), &[4, 1, 1, 1]);
}

#[test]
#[ignore = "system test: needs root and Slurm"]
fn a_batch_script_is_a_job_of_one_and_its_steps_are_jobs_of_their_own() {
    let (program, folder) = (program(ring), tempfile::tempdir().unwrap());
    let batch = "#!/bin/sh\n#SBATCH --nodes=2 --ntasks-per-node=3\n\"$@\" && srun --mpi=pmi2 \"$@\"\n";
    std::fs::write(folder.path().join("batch"), batch).unwrap();
    let script =
        r#"sbatch --quiet --output=out batch "$@" && until [ -z "$(squeue -h)" ]; do sleep 0.1; done; cat out"#;
    assert_formed(&common::run(cluster(script, &program).current_dir(&folder)), &[1, 6]);
}
