//! One launcher inside another: the inner one's job forms, though the outer one's variables are still set.

use crate::common::{self, FARSIDE};
use crate::rig::{HYDRA, MPIRUN, assert_formed, assert_one_error, cluster, isolated, program, ring};

#[test]
#[ignore = "system test: needs root, MPICH and Open MPI"]
fn farside_run_hydra_and_mpirun_nest_in_either_order() {
    let (program, run) = (program(ring), format!("{FARSIDE} run"));
    for (outer, inner) in
        [(&*run, HYDRA), (&run, MPIRUN), (HYDRA, &run), (HYDRA, MPIRUN), (MPIRUN, &run), (MPIRUN, HYDRA)]
    {
        let script = format!(r#"{outer} -n 1 {inner} -n 3 sh -c '"$@"; exit' sh "$@""#);
        assert_formed(&common::run(&mut isolated(&script, &program)), &[3]);
    }
}

#[test]
#[ignore = "system test: needs root, Slurm, MPICH and Open MPI"]
fn a_launcher_inside_a_slurm_step_or_allocation_wins() {
    let script = format!(
        r#"srun --quiet --mpi=pmix -N 1 -n 2 {HYDRA} -hosts localhost -n 3 "$@" &&
        srun --quiet --mpi=pmi2 -N 1 -n 2 {FARSIDE} run --hosts localhost:4 -n 4 "$@" &&
        salloc --quiet -N 2 -n 6 {MPIRUN} -x FARSIDE_CONDUIT -x FARSIDE_TEST_AS_RANK=1 -n 5 "$@" &&
        salloc --quiet -N 2 -n 6 mpiexec.hydra -n 6 "$@""#
    );
    assert_formed(&common::run(&mut cluster(&script, &program(ring))), &[3, 3, 4, 4, 5, 6]);
}

#[test]
#[ignore = "system test: needs root, Slurm and Open MPI"]
fn srun_inside_another_launcher_wins_even_when_it_offers_nothing() {
    let program = program(ring);
    let script = format!(r#"{FARSIDE} run -n 1 srun --mpi=pmi2 -N 2 -n 3 "$@""#);
    assert_formed(&common::run(&mut cluster(&script, &program)), &[3]);
    for outer in [&format!("{FARSIDE} run"), MPIRUN] {
        let script = format!(r#"{outer} -n 1 srun --mpi=none -N 2 -n 3 "$@""#);
        assert_one_error(&common::run(&mut cluster(&script, &program)), &["NO_PROCESS_MANAGER", "--mpi=pmi2"]);
    }
}
