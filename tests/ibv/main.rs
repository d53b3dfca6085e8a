//! The ibv conduit and its diagnoses: on a stand-in verbs library, and as system tests on Soft-RoCE.

mod atomics;
#[path = "../common/mod.rs"]
mod common;
mod conduit;
mod diagnosis;
#[cfg(feature = "cli")]
mod doctor;
mod exactly_once;
mod fabrics;
mod jobs;
mod leaders;
mod ordering;
mod programs;
mod rails;
mod repairs;
mod scale;
#[cfg(feature = "cli")]
mod softroce;
mod stand_in;

/// This test is also how the others start a rank: with `FARSIDE_TEST_IBV` set, it runs that program and exits.
#[test]
fn rank() {
    let Ok(program) = std::env::var("FARSIDE_TEST_IBV") else {
        return programs::run("exercise").expect("the exercise passes in a job of one rank");
    };
    let outcome = programs::run(&program);
    let line = outcome.as_ref().map_or_else(|error| format!("outcome: {error}\n"), |()| "outcome: ok\n".into());
    eprint!("{line}");
    std::process::exit(outcome.is_err().into());
}
