//! This suite again, on ibv with the stand-in verbs library.

#[allow(dead_code, reason = "the ibv tests use the rest")]
#[path = "../ibv/stand_in/mod.rs"]
mod library;

#[test]
fn on_ibv() {
    library::rerun_tests("atomics=1", &[], &["--skip", "stand_in::"]);
}
