//! The fields of the command's JSON with their types, and the columns of its CSV.

use std::process::Command;

use serde_json::Value;

use crate::common::run;
use crate::facts::{Facts, hold};
use crate::farside;
use crate::lab::Cluster;
use crate::stand_in::{on_stand_in, sysfs};

/// Fields whose contents depend on the machine. Only their presence is held.
const VARYING: &[&str] =
    &[".memlock_limit", ".socket_buffer_limit", ".facts", ".measured.slow_hosts", ".measured.slow_pairs"];
/// Objects whose keys are data.
const MAPS: &[&str] = &[".settings", ".error_counters"];
const NO_VERBS: (&str, &str) = ("FARSIDE_IBV_LIBRARY", "libnone.so");

#[test]
fn info_keeps_its_fields() {
    let cases = [("FARSIDE_UNKNOWN", "1"), ("FARSIDE_CONDUIT", "none")];
    let report = |case| fields("info", farside("info --json").envs([NO_VERBS, case]));
    hold("json_info", cases.into_iter().flat_map(report).collect());
}

#[test]
fn doctor_keeps_its_fields() {
    let files = [
        ("device/numa_node", "1"),
        ("device/vendor", "0x15b3"),
        ("device/current_link_speed", "8.0 GT/s"),
        ("device/current_link_width", "8"),
        ("ports/1/counters/symbol_error", "17"),
    ];
    let (_root, option) = sysfs(&files.map(|(file, text)| (format!("class/infiniband/hca0/{file}"), text)));
    let mut facts = fields("doctor", farside("doctor --json").envs([NO_VERBS]));
    for device in ["ports=2 state=1,4", "transport=1"] {
        facts.extend(fields("doctor", on_stand_in(&mut farside("doctor --json"), &format!("{device} {option}"))));
    }
    // The cluster below has interfaces that are the same on every machine.
    facts.retain(|fact| !fact.contains(".interfaces["));
    hold("json_doctor", facts);
}

#[test]
fn bench_keeps_its_fields_units_and_columns() {
    let bench = |words: &str| farside(&format!("bench --sizes 8 --seconds 0.001 {words}"));
    let mut facts = fields("bench", &mut bench("barrier all-pairs --format json"));
    // Whether anything counts as slow here is chance. The cluster below has links that always do.
    facts.retain(|fact| !fact.contains("[]"));
    for names in ["barrier", "all-pairs"] {
        let table = run(&mut bench(&format!("{names} --format csv"))).expect(0, "").stdout.clone();
        let columns = table.lines().next().unwrap().split(',').zip(1..);
        facts.extend(columns.map(|(name, place)| format!("bench {names}: CSV column {place} is {name}")));
    }
    for names in ["", "all-pairs all-pairs-latency bisection many-to-one"] {
        let records = documents(&mut bench(&format!("{names} --format json")));
        facts.extend(records.iter().map(|record| format!("bench {} is in {}", record["bench"], record["unit"])));
    }
    hold("json_bench", facts);
}

#[test]
#[ignore = "system test: needs root, sshd, tc and nft"]
fn reports_on_many_hosts_keep_their_fields() {
    let cluster = Cluster::new(4);
    let (router, hosts) = (&cluster.lab.router, &cluster.lab.hosts);
    let report = |name, words: &str| fields(name, cluster.farside(words).envs([NO_VERBS]));
    let bench = "bench all-pairs --hostfile hostfile --conduit udp --seconds 0.03 --sizes 64KiB \
                 --min-bandwidth 4Mb/s --format json";
    // All that goes to host 2 is slow, and what host 1 sends to host 3.
    router.sh("tc qdisc add dev link2 root tbf rate 2mbit burst 8k limit 1m
               tc qdisc add dev link3 root handle 1: htb; tc class add dev link3 classid 1:1 htb rate 2mbit
               tc filter add dev link3 protocol ip u32 match ip src 10.77.1.2 flowid 1:1");
    let mut facts = report("bench", bench);
    router.sh("tc qdisc del dev link2 root; tc qdisc del dev link3 root");
    hosts[1].sh("ip link set eth0 mtu 1400");
    facts.extend(report("doctor", "doctor --hostfile hostfile --json"));
    router.filter("ip daddr 10.77.2.2 meta l4proto udp drop");
    cluster.refuse_ssh(3);
    let mut impatient = cluster.farside("doctor --hostfile hostfile --json");
    facts.extend(fields("doctor", impatient.envs([NO_VERBS, ("FARSIDE_UDP_TIMEOUT", "2")])));
    facts.extend(report("doctor", "doctor --hosts host0 --json"));
    facts.retain(|fact| !fact.contains(".report.") || fact.contains(".interfaces"));
    hold("json_cluster", facts);
}

fn documents(command: &mut Command) -> Vec<Value> {
    let outcome = run(command);
    let documents: Result<Vec<Value>, _> = serde_json::Deserializer::from_str(&outcome.stdout).into_iter().collect();
    documents.ok().filter(|documents| !documents.is_empty()).unwrap_or_else(|| panic!("{outcome:#?}"))
}

fn fields(name: &str, command: &mut Command) -> Facts {
    let mut facts = Facts::new();
    documents(command).iter().for_each(|document| walk(&format!("{name} "), document, &mut facts));
    facts
}

fn walk(path: &str, value: &Value, facts: &mut Facts) {
    let is_among = |ends: &[&str]| ends.iter().any(|end| path.ends_with(end));
    let kind = match value {
        _ if is_among(VARYING) => "present",
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(items) => {
            items.iter().for_each(|item| walk(&format!("{path}[]"), item, facts));
            "array"
        }
        Value::Object(members) => {
            for (key, member) in members {
                walk(&format!("{path}.{}", if is_among(MAPS) { "*" } else { key }), member, facts);
            }
            "object"
        }
    };
    facts.insert(format!("{path}: {kind}"));
}
