//! `farside doctor` on the stand-in.

use std::process::Command;

use serde_json::{Value, json};

use crate::stand_in::{on_stand_in, sysfs};

/// Whether it exits with 0, and what it prints.
fn doctor(options: &str, arguments: &[&str]) -> (bool, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_farside"));
    let output = on_stand_in(&mut command, options)
        .env("FARSIDE_IBV_TIMEOUT", "11")
        .arg("doctor")
        .args(arguments)
        .output()
        .unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    (output.status.success(), String::from_utf8(output.stdout).unwrap())
}

#[test]
fn it_reports_what_the_device_does_and_not_what_it_claims() {
    let (passed, text) = doctor("ports=2 state=1,4 inline=92", &["--json", "--conduit", "ibv"]);
    let report: Value = serde_json::from_str(&text).unwrap();
    let ports = &report["verbs"]["devices"][0]["ports"];
    assert!(passed);
    assert_eq!(report["auto"]["across_hosts"], "ibv");
    assert_eq!(ports[0]["problem"]["code"], "IBV_PORT_DOWN");
    for (field, value) in [
        ("lid", json!(2)),
        ("inline_size", json!(92)),
        ("traffic_class", json!(0)),
        ("completion_vectors", json!(4)),
        ("gigabits_per_second", json!(100.0)),
        ("loopback", json!(true)),
    ] {
        assert_eq!(ports[1][field], value, "{field}");
    }
    let capabilities = &ports[1]["capabilities"];
    assert_eq!(
        ["srq", "xrc", "atomics", "on_demand_paging"].map(|name| capabilities[name]["works"] == true),
        [true, false, false, false]
    );
    assert!(capabilities["srq"]["detail"].as_str().unwrap().contains("ibv_modify_srq"));
}

#[test]
fn it_shows_the_bus_and_the_error_counters() {
    let files = [
        ("device/numa_node", "1"),
        ("device/current_link_speed", "8.0 GT/s"),
        ("device/current_link_width", "8"),
        ("device/max_link_speed", "16.0 GT/s"),
        ("device/max_link_width", "16"),
        ("ports/1/counters/symbol_error", "17"),
        ("ports/1/counters/port_rcv_packets", "99"),
    ];
    let (_root, option) = sysfs(&files.map(|(file, text)| (format!("class/infiniband/hca0/{file}"), text)));
    let (_, text) = doctor(&option, &[]);
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for phrase in [
        "firmware 1.2.3",
        "PCIe link 8.0 GT/s x8, below the card's 16.0 GT/s x16",
        "NUMA node 1",
        "ACTIVE, InfiniBand, 100 Gb/s (4x), MTU 4096",
        "error counters symbol_error 17 loopback write and read passed",
    ] {
        assert!(words.contains(phrase), "no {phrase:?} in\n{text}");
    }
}

#[test]
fn it_fails_only_if_the_conduit_asked_for_is_unusable() {
    for (options, code) in [("state=2", "IBV_NO_SUBNET_MANAGER"), ("wire_mtu=1024", "IBV_PATH_MTU")] {
        let (passed, text) = doctor(options, &["--conduit", "ibv"]);
        assert!(!passed && text.contains(&format!("ibv   unusable  {code}")) && text.contains("fix: "), "{text}");
        let (passed, text) = doctor(options, &[]);
        assert!(passed && text.contains("and udp across hosts"), "{text}");
    }
}

#[test]
fn it_shows_what_the_tuning_settings_come_to_and_which_features_work() {
    let (_root, option) = sysfs(&[
        ("devices/system/cpu/modalias", "cpu:type:x86,ven0002fam0019mod0001:feature:,0000"),
        ("class/infiniband/hca0/tc/1/traffic_class", "Global tclass=162"),
    ]);
    let (_, text) = doctor(&format!("{option} roce=1 xrc=1 paging=1 counts=0 vectors=1"), &[]);
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for phrase in [
        "relaxed ordering on",
        "traffic class 162 completion vector 0 of 1",
        "on demand paging yes packet count no (ibv_query_qp counts 0 of 10) srq yes",
        "xrc yes",
    ] {
        assert!(words.contains(phrase), "no {phrase:?} in\n{text}");
    }
}

#[test]
fn it_says_when_paging_fails_only_over_xrc() {
    let (_, text) = doctor("xrc=1 paging=3", &[]);
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(words.contains("on demand paging yes (not over XRC)") && words.contains("xrc yes"), "{text}");
}
