//! `farside doctor` across hosts.

use serde_json::{Value, json};

use crate::common::{FARSIDE, Outcome, run};
use crate::lab::Cluster;
use crate::{slow_link_to, words};

#[track_caller]
fn report(cluster: &Cluster, options: &str, status: i32) -> Value {
    let outcome = run(&mut cluster.farside(&format!("doctor --hostfile hostfile --json {options}")));
    assert_eq!((outcome.status, outcome.stderr.as_str()), (status, ""), "{}", outcome.stdout);
    serde_json::from_str(&outcome.stdout).unwrap()
}

#[track_caller]
fn says(cluster: &Cluster, options: &str, status: i32, phrases: &[&str]) {
    let Outcome { status: found, stdout, stderr } =
        run(&mut cluster.farside(&format!("doctor --hostfile hostfile {options}")));
    assert_eq!((found, stderr.as_str()), (status, ""), "{stdout}");
    for phrase in phrases {
        assert!(words(&stdout).contains(phrase), "no {phrase:?} in\n{stdout}");
    }
}

#[test]
#[ignore = "system test: needs root and sshd"]
fn like_hosts_form_one_group_and_pass_traffic() {
    let cluster = Cluster::new(4);
    let report = report(&cluster, "", 0);
    assert_eq!(report["groups"].as_array().unwrap().len(), 1, "{report:#}");
    assert_eq!(report["groups"][0]["hosts"], json!(["host0", "host1", "host2", "host3"]));
    assert_eq!(report["groups"][0]["facts"]["eth0 speed"], "10 Gb/s");
    assert_eq!(report["hosts"][3]["report"]["machine"]["interfaces"][0]["addresses"], json!(["10.77.3.2"]));
    let traffic = &report["traffic"];
    assert_eq!(
        json!([traffic["passed"], traffic["measured"]["conduit"], traffic["measured"]["pairs"]]),
        json!([true, "udp", 12])
    );
    cluster.await_idle();
}

#[test]
#[ignore = "system test: needs root and sshd"]
fn another_mtu_a_lower_memlock_and_a_dead_port_each_make_an_odd_host() {
    let cluster = Cluster::new(4);
    for host in &cluster.lab.hosts {
        host.sh("ip link add ib0 type veth peer name plug; ip link set ib0 up; ip link set plug up
                 ip address add 10.99.0.1/24 dev ib0");
    }
    cluster.lab.hosts[1].sh("ip link set eth0 mtu 1400");
    cluster.lab.hosts[2].sh(&format!("prlimit --pid {} --memlock=32768:32768", cluster.server(2).as_raw_pid()));
    cluster.lab.hosts[3].sh("ip link set plug down");
    let phrases = [
        "host1: the odd one out eth0 MTU 1400, below 1500 on 3 hosts host2",
        "host2: the odd one out locked memory 32.0 KiB, below",
        "host3: the odd one out ib0 state no carrier, against up on 3 hosts traffic: passed over udp among host[0-3]",
        "A job can run on all 4 hosts: unlike the rest: host[1-3]",
    ];
    says(&cluster, "", 0, &phrases);
    let difference = json!([{ "fact": "eth0 MTU", "value": "1400", "usual": "1500", "usual_on": 3 }]);
    assert_eq!(report(&cluster, "--strict", 1)["groups"][1]["differences"], difference);
}

#[test]
#[ignore = "system test: needs root and sshd"]
fn a_host_with_another_version_is_named() {
    let cluster = Cluster::new(3);
    let (ours, other) = (env!("CARGO_PKG_VERSION"), env!("CARGO_PKG_VERSION").replace(|it: char| it != '.', "9"));
    cluster.lab.hosts[1].sh(&format!(
        "cd {}; LC_ALL=C sed 's/{}/{other}/g' {FARSIDE} > other; chmod +x other; mount --bind other {FARSIDE}",
        cluster.directory().display(),
        ours.replace('.', "\\.")
    ));
    says(
        &cluster,
        "",
        1,
        &["host[0,2] (2 hosts): alike", "host1: no report VERSION_MISMATCH", &other, "among host[0,2]"],
    );
}

#[test]
#[ignore = "system test: needs root, sshd and tc"]
fn a_slow_link_shows_in_the_traffic() {
    let cluster = Cluster::new(3);
    slow_link_to(&cluster, 1, "8mbit");
    let measured = &report(&cluster, "--strict", 1)["traffic"]["measured"];
    let is_it = |host: &Value| host["host"] == "host1" && host["receiving"] == true;
    assert!(measured["slow_hosts"].as_array().unwrap().iter().any(is_it), "{measured:#}");
}

#[test]
#[ignore = "system test: needs root, sshd and nft"]
fn hosts_that_refuse_or_never_answer_are_findings_and_the_rest_are_tested() {
    let cluster = Cluster::new(4);
    cluster.refuse_ssh(0);
    cluster.lab.hosts[2].sh("nft 'table inet mute { chain input { type filter hook input priority 0; drop; }; }'");
    let phrases = [
        "host[1,3] (2 hosts): alike",
        "host0: no report HOST_UNREACHABLE",
        "Connection refused",
        "host2: no report HOST_UNREACHABLE",
        "traffic: passed over udp among host[1,3]",
        "A job cannot run on all 4 hosts: no report from host[0,2]",
    ];
    says(&cluster, "--timeout 8", 1, &phrases);
    crate::common::eventually("no ssh is left", || cluster.lab.router.sh("ss -Htn state syn-sent").is_empty());
}

#[test]
#[ignore = "system test: needs root, sshd and nft"]
fn a_host_behind_a_firewall_is_cut_off_and_the_rest_are_tested() {
    let cluster = Cluster::new(4);
    cluster.lab.router.filter("ip daddr 10.77.2.2 meta l4proto udp drop");
    let outcome = run(cluster.farside("doctor --hostfile hostfile --json").env("FARSIDE_UDP_TIMEOUT", "2"));
    let traffic = &serde_json::from_str::<Value>(&outcome.expect(1, "").stdout).unwrap()["traffic"];
    assert_eq!(json!([traffic["error"]["code"], traffic["cut_off"]]), json!(["UDP_BLOCKED", ["host2"]]), "{traffic:#}");
    assert_eq!(traffic["measured"]["hosts"], json!(["host0", "host1", "host3"]));
}

#[test]
#[ignore = "system test: needs root and sshd"]
fn a_conduit_that_no_host_has_is_explained_once() {
    let cluster = Cluster::new(2);
    let outcome =
        run(cluster.farside("doctor --hostfile hostfile --conduit ibv").env("FARSIDE_IBV_LIBRARY", "libnone.so"));
    let text = words(&outcome.expect(1, "").stdout);
    assert!(text.contains("ibv unusable: IBV_NO_LIBRARY") && text.matches("fix: ").count() == 1, "{text}");
    assert!(text.ends_with("the conduit is unusable on host[0-1]"), "{text}");
}

#[test]
#[ignore = "system test: needs root and sshd"]
fn an_rdma_port_that_is_down_or_slower_makes_an_odd_host() {
    let cluster = Cluster::new(4);
    let (tests, library) = (concat!(env!("CARGO_MANIFEST_DIR"), "/tests"), cluster.directory().join("verbs.so"));
    cluster.lab.router.sh(&format!(
        "cd {tests}; cc -Wall -Wextra -Werror -shared -fPIC -pthread -o {} ibv/stand_in/*.c fabric/per_host.c",
        library.display()
    ));
    for (host, options) in cluster.lab.hosts.iter().zip(["state=1", "", "mtu=3 speed=4", ""]) {
        host.sh(&format!("printf '{options} fabric=own' > /run/hca"));
    }
    let mut command = cluster.farside("doctor --hostfile hostfile --conduit udp");
    let text = words(&run(command.env("FARSIDE_IBV_LIBRARY", &library)).expect(0, "").stdout);
    for phrase in [
        "host[1,3] (2 hosts): alike",
        "host0: the odd one out hca0:1 state DOWN (IBV_PORT_DOWN), against ACTIVE on 3 hosts",
        "ibv unusable: IBV_PORT_DOWN, against usable on 3 hosts",
        "host2: the odd one out hca0:1 speed 40 Gb/s (4x), below 100 Gb/s (4x) on 2 hosts hca0:1 MTU 1024, below 4096",
    ] {
        assert!(text.contains(phrase), "no {phrase:?} in\n{text}");
    }
}
