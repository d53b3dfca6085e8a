//! Parts of this suite again, on ibv with the stand-in verbs library. The system tests run all of it on Soft-RoCE.

#[allow(dead_code, reason = "the ibv tests use the rest")]
#[path = "../ibv/stand_in/mod.rs"]
mod library;

fn conforms(device: &str, settings: &[(&str, &str)], filters: &[&str]) {
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    library::on_stand_in(&mut command, device).envs([("FARSIDE_CONDUIT", "ibv"), ("FARSIDE_SHARED_MEMORY", "off")]);
    let output = command.envs(settings.iter().copied()).args(filters).output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success() && !text.contains(" 0 passed"),
        "{text}{}",
        String::from_utf8_lossy(&output.stderr)
    );
}

#[test]
fn refusals_on_ibv() {
    conforms("atomics=1", &[], &["withdrawn::"]);
}

#[test]
fn refusals_on_ibv_over_xrc_and_two_rails_that_count_no_packets() {
    conforms("atomics=1 xrc=1 devices=2 counts=0", &[("FARSIDE_IBV_XRC", "on")], &["withdrawn::"]);
}

#[test]
fn lanes_on_ibv() {
    conforms("atomics=1", &[], &["lanes::"]);
}

#[test]
fn lanes_on_ibv_with_two_rails_and_connections_for_only_two_lanes() {
    conforms("atomics=1 devices=2", &[("FARSIDE_IBV_CONNECTIONS", "4")], &["lanes::each_"]);
}
