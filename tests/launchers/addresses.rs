//! Ranks find each other on hosts whose names and first addresses lead elsewhere, or hear promptly why they cannot.

use std::ffi::OsString;

use crate::common::{self, Outcome};
use crate::lab::Lab;
use crate::rig::{HYDRA, assert_formed, assert_one_error, program, ring};

/// Each host's name is 127.0.1.1. Before its real address it has `docker0`'s, and one to which packets vanish.
fn misleading_hosts(count: usize) -> Lab {
    let lab = Lab::new(count);
    for (i, host) in lab.hosts.iter().enumerate() {
        host.sh(&format!(
            "ip link add docker0 type bridge; ip link set docker0 up; ip address add 172.17.0.1/16 dev docker0
             ip address flush dev eth0; ip address add 10.99.{i}.2/32 dev lo
             ip address add 10.77.{i}.2/24 dev eth0; ip route add default via 10.77.{i}.1
             mount -t tmpfs none /dev/shm; echo 127.0.1.1 host{i} localhost > /dev/shm/hosts
             mount --bind /dev/shm/hosts /etc/hosts"
        ));
    }
    lab.router.sh("ip route add blackhole 10.99.0.0/16");
    lab
}

/// Hydra runs on host 0, and deals the ranks round the hosts. Its sockets follow them there.
fn launch(lab: &Lab, ranks: usize, program: &[OsString]) -> Outcome {
    let hosts: Vec<String> = lab.hosts.iter().map(|host| host.id().to_string()).collect();
    let enter = format!(
        r#"host=$(echo {} | cut -d' ' -f$((PMI_RANK % {} + 1))); exec nsenter --net --uts --mount --target $host "$@""#,
        hosts.join(" "),
        hosts.len()
    );
    let mut command = lab.hosts[0].command("sh");
    command.args(["-c", &format!(r#"exec {HYDRA} -n {ranks} "$@""#), "sh", "sh", "-c", &enter, "sh"]).args(program);
    common::run(command.env("FARSIDE_CONDUIT", "udp"))
}

#[test]
#[ignore = "system test: needs root and MPICH"]
fn a_tree_forms_past_docker0_a_dead_end_and_a_host_name_at_127_0_1_1() {
    let program = program(ring);
    assert_formed(launch(&misleading_hosts(3), 40, &program).expect(0, ""), &[40]);
}

#[test]
#[ignore = "system test: needs root and MPICH"]
fn a_firewall_before_rank_0_is_named_at_once() {
    let (program, lab) = (program(ring), Lab::new(2));
    lab.router.filter("meta l4proto tcp reject with tcp reset");
    assert_one_error(&launch(&lab, 2, &program), &["ROOT_UNREACHABLE", "rank 1 (host1)", "10.77.0.2"]);
}

#[test]
#[ignore = "system test: needs root and nftables"]
fn a_firewall_before_a_parent_fails_every_rank_at_once() {
    let (program, lab) = (program(ring), Lab::new(3));
    lab.router.filter("ip saddr 10.77.2.2 ip daddr 10.77.1.2 meta l4proto tcp reject with tcp reset");
    let start = |rank: usize, host: usize| {
        let mut command = lab.hosts[host].command(&program[0]);
        command.args(&program[1..]).env("FARSIDE_RANK", rank.to_string()).env("FARSIDE_SIZE", "18");
        // Ranks that spell the root differently have no leader in common, as if each had a host of its own.
        common::start(
            command.env("FARSIDE_ROOT", format!("10.77.0.2:{}7000", "0".repeat(rank))).env("FARSIDE_JOB_KEY", "sesame"),
        )
    };
    // Rank 0's sixteen children are on host 1, so the last rank's parent is too.
    let mut ranks: Vec<_> = (0..17).map(|rank| start(rank, rank.min(1))).collect();
    common::eventually("sixteen ranks have called", || {
        lab.hosts[0].sh("ss -Htni state established").matches("data_segs_out:2 ").count() == 16
    });
    ranks.push(start(17, 2));
    for outcome in ranks.into_iter().map(common::Running::finish) {
        assert!(outcome.stderr.contains("Error: RANK_MISSING: rank 17 (host2) cannot reach rank"), "{outcome:#?}");
    }
}
