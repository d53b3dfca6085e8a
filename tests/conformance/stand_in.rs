//! Parts of this suite again, on ibv with the stand-in verbs library. The system tests run all of it on Soft-RoCE.

#[allow(dead_code, reason = "the ibv tests use the rest")]
#[path = "../ibv/stand_in/mod.rs"]
mod library;

use self::library::rerun_tests;

#[test]
fn refusals_on_ibv() {
    rerun_tests("atomics=1", &[], &["withdrawn::"]);
}

#[test]
fn refusals_on_ibv_over_xrc_and_two_rails_that_count_no_packets() {
    rerun_tests("atomics=1 xrc=1 devices=2 counts=0", &[("FARSIDE_IBV_XRC", "on")], &["withdrawn::"]);
}

#[test]
fn lanes_on_ibv() {
    rerun_tests("atomics=1", &[], &["lanes::"]);
}

#[test]
fn lanes_on_ibv_with_two_rails_and_connections_for_only_two_lanes() {
    rerun_tests("atomics=1 devices=2", &[("FARSIDE_IBV_CONNECTIONS", "4")], &["lanes::each_"]);
}
