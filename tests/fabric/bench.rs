//! `farside bench` across hosts.

use serde_json::{Value, json};

use crate::common::{Outcome, run};
use crate::lab::Cluster;
use crate::{slow_link_to, words};

/// Twice what a slowed link carries.
const BRIEFLY: &str = "--conduit udp --seconds 0.03 --sizes 64KiB --min-bandwidth 4Mb/s";

fn records(outcome: &Outcome) -> Vec<Value> {
    outcome.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
#[ignore = "system test: needs root and sshd"]
fn by_default_the_ordinary_benchmarks_cross_hosts_and_the_fabric_tests_follow() {
    let cluster = Cluster::new(3);
    let words = "bench --hosts host0,host2,host1 --ppn 2 --conduit udp --seconds 0.002 --sizes 1000 --format json";
    let records = records(run(cluster.farside(words).env("FARSIDE_SHARED_MEMORY", "on")).expect(0, ""));
    let of = |name: &'static str| records.iter().filter(move |record| record["bench"] == name);
    assert!(records.iter().all(|record| record["ranks"] == 6 && record["value"].as_f64().unwrap() > 0.0));
    assert_eq!(Vec::from_iter(of("put-latency").map(|record| &record["conduit"])), ["udp"]);
    assert_eq!(Vec::from_iter(of("barrier").map(|record| &record["conduit"])), ["smp+udp"]);
    let pairs: Vec<_> =
        of("all-pairs").filter_map(|it| Some([it["from"].as_str()?, it["to"].as_str()?].concat())).collect();
    assert_eq!(pairs, ["host0host2", "host0host1", "host2host0", "host2host1", "host1host0", "host1host2"]);
    assert_eq!(["all-pairs-latency", "bisection", "many-to-one"].map(|name| of(name).count()), [7, 5, 10]);
    cluster.await_idle();
}

#[test]
#[ignore = "system test: needs root, sshd and tc"]
fn a_slow_host_is_named_drawn_and_fails_the_threshold() {
    let cluster = Cluster::new(4);
    // The plot belongs on the machine where the command was typed: rank 0 cannot write here.
    std::fs::create_dir(cluster.directory().join("plots")).unwrap();
    cluster.lab.hosts[0].sh(&format!("mount -t tmpfs -o ro none {}/plots", cluster.directory().display()));
    let command = format!("bench all-pairs many-to-one --hostfile hostfile {BRIEFLY} --plot plots/map.svg");
    assert_eq!(
        run(&mut cluster.farside(&command)).expect(0, "").stdout.matches("Nothing is below 500 kB/s").count(),
        2
    );

    slow_link_to(&cluster, 2, "2mbit");
    let Outcome { status, stdout, stderr } = run(&mut cluster.farside(&command));
    assert_eq!((status, stderr.matches("farside: ").count()), (1, 1), "{stderr}");
    for test in ["TOO_SLOW: all-pairs", "; many-to-one"] {
        assert!(stderr.contains(&format!("{test} is below 500 kB/s (to host2: ")), "{stderr}");
    }
    assert_eq!((stderr.matches("host2").count(), stderr.matches(": ").count() - 3), (2, 2), "{stderr}");
    assert_eq!(words(&stdout).matches("FAILED, below 500 kB/s: to host2: ").count(), 2, "{stdout}");
    let first_row = stdout.lines().find(|line| line.starts_with("  host0  0")).unwrap();
    assert_eq!(
        first_row.split("B/s ").nth(2).unwrap().chars().take(3).map(|byte| byte as u8).collect::<Vec<_>>(),
        "█".as_bytes(),
        "{stdout}"
    );
    let svg = std::fs::read_to_string(cluster.directory().join("plots/map.svg")).unwrap();
    assert_eq!(svg.matches("to host2: ").count(), 2, "{svg}");
}

#[test]
#[ignore = "system test: needs root, sshd and tc"]
fn a_slow_pair_is_named_and_neither_of_its_hosts() {
    let cluster = Cluster::new(4);
    // Host 1 reaches host 3 by a slow cable of its own.
    let (near, far) = (&cluster.lab.hosts[1], &cluster.lab.router);
    near.sh(&format!("ip link add detour type veth peer name detour netns {}; ip link set detour up", far.id()));
    far.sh("ip address add 10.78.0.1/32 dev detour; ip link set detour up
            for name in all detour; do echo 0 > /proc/sys/net/ipv4/conf/$name/rp_filter; done");
    let address = far.sh("cat /sys/class/net/detour/address");
    near.sh(&format!(
        "ip neighbour add 10.78.0.1 lladdr {} dev detour
         ip route add 10.77.3.2 via 10.78.0.1 dev detour onlink src 10.77.1.2
         tc qdisc add dev detour root tbf rate 2mbit burst 8k limit 1m",
        address.trim()
    ));
    for test in ["all-pairs", "bisection"] {
        let outcome = run(&mut cluster.farside(&format!("bench {test} --hostfile hostfile {BRIEFLY} --format json")));
        let summary = records(&outcome).pop().unwrap();
        assert_eq!(
            (outcome.status, &summary["passed"], &summary["slow_hosts"]),
            (1, &json!(false), &json!([])),
            "{outcome:?}"
        );
        let pairs = summary["slow_pairs"].as_array().unwrap().iter().map(|pair| [&pair["from"], &pair["to"]]);
        // With both directions at once, the acknowledgements of the other one queue on the slow cable too.
        let pairs = pairs.filter(|pair| test != "bisection" || *pair != ["host3", "host1"]);
        assert_eq!(Vec::from_iter(pairs), [["host1", "host3"]], "{outcome:?}");
    }
}

#[test]
#[ignore = "system test: needs root and sshd"]
fn a_host_that_refuses_ssh_fails_the_run_and_is_named() {
    let cluster = Cluster::new(2);
    cluster.refuse_ssh(1);
    let Outcome { status, stdout, stderr } = run(&mut cluster.farside("bench --hostfile hostfile --conduit udp"));
    assert!(
        status != 0 && stdout.is_empty() && stderr.contains("HOST_UNREACHABLE") && stderr.contains("host1"),
        "{stderr}"
    );
}
