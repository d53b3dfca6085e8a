//! Jobs in processes that are restricted, or that treat their resources in unusual ways.
//!
//! The tests whose names end in `on_each_conduit` need no launcher, and also run on Soft-RoCE.

#![cfg(feature = "cli")]

#[path = "../common/mod.rs"]
mod common;
mod descriptors;
mod limits;
mod namespaces;
mod placement;
mod sandboxes;
mod stacks;
mod wake_ups;

use farside::testing::Test;
use farside::{Job, Result};

/// A job on smp and one on udp, or else one on the conduit in `FARSIDE_TEST_CONDUIT`.
fn on_each_conduit(ranks: usize) -> Vec<Test> {
    let conduits = std::env::var("FARSIDE_TEST_CONDUIT").unwrap_or("smp udp".into());
    let test =
        |conduit| Test::new(ranks).set("FARSIDE_CONDUIT", conduit).set("FARSIDE_SHARED_MEMORY", conduit == "smp");
    conduits.split(' ').map(test).collect()
}

/// Options of `farside run` for smp and for udp.
const CONDUITS: [&str; 2] = ["--conduit smp", "--conduit udp --env FARSIDE_SHARED_MEMORY=off"];

/// Like [`common::program`], for a test that may be ignored.
fn program(body: impl FnOnce() -> Result<()>) -> Vec<std::ffi::OsString> {
    [common::program(body), vec!["--include-ignored".into()]].concat()
}

/// Runs two ranks under a real `srun` with this process manager, each on a node of its own.
fn on_two_nodes(manager: &str, program: &[std::ffi::OsString]) -> common::Outcome {
    let mut slurm = common::command(common::SLURM);
    slurm.args(["--nodes", "2", "srun", "--quiet", "-N2", &format!("--mpi={manager}")]).args(program);
    common::run(slurm.env("FARSIDE_CONDUIT", "udp"))
}

/// A whole job, which says how large it was.
fn ring() -> Result<()> {
    let job = farside::init()?;
    pass_on(&job)?;
    println!("one of {}", job.size());
    job.finalize()
}

#[track_caller]
fn assert_ring(outcome: &common::Outcome, size: usize) {
    assert_eq!(outcome.expect(0, "").stdout.matches(&format!("one of {size}\n")).count(), size, "{outcome:#?}");
}

/// Checks that a put reaches the next rank.
fn pass_on(job: &Job) -> Result<()> {
    let inbox = job.alloc::<usize>(1)?;
    job.store(inbox.on((job.rank() + 1) % job.size()).at(0), job.rank())?;
    job.barrier()?;
    assert_eq!((job.load(inbox.on(job.rank()).at(0))? + 1) % job.size(), job.rank());
    job.barrier()
}
