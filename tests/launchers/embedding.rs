//! A runtime that has processes already lends its all-gather.

use std::path::PathBuf;

use farside::testing::Test;
use farside::{Builder, ErrorCode};

use crate::common::{self, eventually};
use crate::rig::{HYDRA, JOBS, Launcher, MPIRUN, assert_formed, cycle, isolated, pass_on, program};

/// A runtime whose all-gather goes through files. Its ranks are the test's in reverse, so that the environment is wrong.
struct Runtime {
    rank: usize,
    size: usize,
    folder: PathBuf,
    gathers: usize,
}

impl Runtime {
    fn run(size: usize, body: impl FnOnce(Runtime) -> farside::Result<()>) {
        // A rank repeats what comes before the call, and never returns from it to clean up.
        let folder = std::env::var_os("GATHER_IN").is_none().then(|| tempfile::tempdir().unwrap());
        let test =
            Test::new(size).set("GATHER_IN", folder.as_ref().map_or("", |folder| folder.path().to_str().unwrap()));
        test.run_unjoined(|rank| {
            body(Runtime {
                rank: size - 1 - rank,
                size,
                folder: std::env::var("GATHER_IN").unwrap().into(),
                gathers: 0,
            })
        });
    }

    fn all_gather(&mut self, mine: &[u8], all: &mut [u8]) -> std::io::Result<()> {
        self.gathers += 1;
        let file = |rank| self.folder.join(format!("{}-{rank}", self.gathers));
        std::fs::write(file(self.rank), mine)?;
        for (rank, part) in all.chunks_mut(mine.len()).enumerate() {
            eventually("a part arrives", || std::fs::metadata(file(rank)).is_ok_and(|about| about.len() > 0));
            part.copy_from_slice(&std::fs::read(file(rank))?);
        }
        Ok(())
    }
}

#[test]
fn jobs_form_from_one_all_gather_each_and_leak_nothing() {
    Runtime::run(20, |mut runtime| {
        let (rank, size) = (runtime.rank, runtime.size);
        cycle(false, || {
            let job = Builder::new().init_with(rank, size, |mine, all| runtime.all_gather(mine, all))?;
            assert_eq!((job.rank(), job.size()), (rank, size));
            Ok(job)
        })?;
        assert_eq!(runtime.gathers, JOBS);
        Ok(())
    });
}

#[test]
fn a_wrong_rank_is_an_error_on_every_rank_and_the_next_job_forms() {
    Runtime::run(3, |mut runtime| {
        let (rank, builder) = (runtime.rank, Builder::new().set("FARSIDE_LOG", "off"));
        for claimed in [rank.min(1), rank + rank / 2] {
            let error = builder.clone().init_with(claimed, 3, |mine, all| runtime.all_gather(mine, all)).unwrap_err();
            assert!(error.to_string().starts_with("BAD_ARGUMENT: part 2 of 3"), "{error}");
        }
        let job = builder.init_with(rank, 3, |mine, all| runtime.all_gather(mine, all))?;
        pass_on(&job)?;
        job.finalize()
    });
}

#[test]
fn a_bad_size_and_an_all_gather_that_fails_or_does_nothing_are_errors() {
    let connect = |size, outcome: Result<(), &str>| {
        Builder::new().set("FARSIDE_LOG", "off").connect_with(0, size, |_, _| outcome).unwrap_err()
    };
    for size in [0, 1, 2, usize::MAX] {
        assert_eq!(connect(size, Ok(())).code(), ErrorCode::BadArgument);
    }
    assert_eq!(
        connect(1, Err("no route")).to_string(),
        "PMI_FAILED: the program's all-gather failed on rank 0: no route"
    );
}

#[test]
#[ignore = "system test: needs root, MPICH and Open MPI"]
fn puts_complete_while_the_target_sits_in_an_mpi_barrier() {
    let example = common::build("--example", "beside_mpi");
    for (launch, library) in [(MPIRUN, "libmpi.so.40"), (HYDRA, "libmpich.so.12")] {
        let mut command = isolated(&format!(r#"{launch} -n 3 "$@" {library}"#), &[&example]);
        let outcome = common::run(command.env("FARSIDE_CONDUIT", "udp").env("FARSIDE_SHARED_MEMORY", "off"));
        let line = |rank| format!("rank {rank} of 3 got its data over udp while in MPI_Barrier");
        assert!(outcome.status == 0 && outcome.sorted_lines()[1..] == [line(1), line(2)], "{outcome:#?}");
    }
}

#[test]
#[ignore = "system test: needs root, MPICH and Open MPI"]
fn plain_init_shares_the_launcher_with_an_mpi_that_started_first() {
    let program = program(|| {
        let mpi = crate::mpi::Mpi::init(&std::env::var("MPI").unwrap()).unwrap();
        crate::rig::ring()?;
        let job = farside::init()?;
        mpi.barrier();
        assert_eq!((job.rank(), job.size()), (mpi.rank(), mpi.size()));
        mpi.finalize();
        pass_on(&job)?;
        job.finalize()
    });
    for (launcher, library) in [(Launcher::Mpirun, "libmpi.so.40"), (Launcher::Hydra, "libmpich.so.12")] {
        assert_formed(&common::run(launcher.script(r#"$LAUNCH -n 3 "$@""#, &program).env("MPI", library)), &[3]);
    }
}
