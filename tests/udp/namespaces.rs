//! Jobs across hosts whose network loses, blocks, narrows or misleads.

use std::ffi::OsString;
use std::process::Command;
use std::time::{Duration, Instant};

use crate::lab::{self, Lab, ROOT};
use crate::{common, event, exchange, exchange_on_threads, own_socket};

const INFO: (&str, &str) = ("FARSIDE_LOG", "info");

/// Ranks that each exchange data with a rank on the next host.
fn exchanger(per_host: usize, rounds: u64) -> Vec<OsString> {
    common::program(|| {
        let job = farside::init()?;
        exchange(&job, per_host, rounds)?;
        eprintln!("listening at {}", own_socket());
        job.finalize()
    })
}

#[track_caller]
fn assert_says(text: &str, phrases: &[&str]) {
    phrases.iter().for_each(|phrase| assert!(text.contains(phrase), "no {phrase:?} in:\n{text}"));
}

fn conformance_at_loss(percent: u64) {
    let (binary, lab) = (crate::common::build("--test", "conformance"), Lab::new(2));
    let rules = ["counter", &format!("numgen random mod 100 < {percent} counter drop"), "meta length > 1500 counter"];
    lab.router.filter(&rules.map(|rule| format!("meta l4proto udp {rule}")).join("; "));
    let start = |index: usize| {
        let mut command = lab.hosts[index].command(&binary);
        command.arg("--test-threads=1").env("FARSIDE_CONDUIT", "udp");
        common::start(command.env("FARSIDE_TEST_HOSTS", format!("{index}/2@{ROOT}:7000")))
    };
    // The whole suite may outlast the patience of `finish`. Its own tests time out.
    for mut host in [start(0), start(1)] {
        let report = std::io::read_to_string(host.child.stdout.take().unwrap()).unwrap();
        assert!(host.finish().status == 0 && !report.contains(" 0 passed"), "{report}");
    }
    let [sent, dropped, trains] = [0, 1, 2].map(|counter| lab.router.counted(counter));
    assert!(sent > 10_000 && dropped >= sent * percent / 125 && trains == 0, "{dropped} and {trains} of {sent}");
    lab.hosts.iter().for_each(|host| assert_eq!(host.statistic("IpFragCreates"), 0));
}

#[test]
#[ignore = "system test: needs root, iproute2 and nftables"]
fn the_conformance_suite_passes_at_1_percent_loss() {
    conformance_at_loss(1);
}

#[test]
#[ignore = "system test: needs root, iproute2 and nftables"]
fn the_conformance_suite_passes_at_10_percent_loss() {
    conformance_at_loss(10);
}

#[test]
#[ignore = "system test: needs root, iproute2 and nftables"]
fn the_lanes_of_many_threads_each_recover_from_loss() {
    let program = common::program(|| {
        let job = farside::init()?;
        exchange_on_threads(&job, 40)?;
        assert!(event(&job, "udp.retransmits") > 100 && event(&job, "udp.malformed") == 0);
        job.finalize()
    });
    let lab = Lab::new(2);
    lab.router.filter("meta l4proto udp numgen random mod 100 < 5 drop");
    lab.run(&program, 1, &[("FARSIDE_LANES", "6")], 0);
}

/// Ranks that exchange data until a round has taken four seconds, and then some more.
fn partitioned() -> Vec<OsString> {
    common::program(|| {
        let job = farside::init()?;
        let done = job.alloc::<u32>(1)?.on(0).at(0);
        let mut start = Instant::now();
        println!("started");
        while job.load(done)? == 0 {
            exchange(&job, 1, 1)?;
            if job.rank() == 0 && std::mem::replace(&mut start, Instant::now()).elapsed() > Duration::from_secs(4) {
                job.store(done, 1)?;
            }
            job.barrier()?;
        }
        exchange(&job, 1, 2)?;
        job.finalize()
    })
}

fn start_and_cut(lab: &Lab, program: &[OsString], timeout: &str) -> Vec<common::Running> {
    let mut ranks = lab.start(program, 1, &[("FARSIDE_UDP_TIMEOUT", timeout)]);
    ranks.iter_mut().for_each(|rank| drop(common::read_until(rank.child.stdout.as_mut().unwrap(), "started")));
    lab.router.filter("counter drop");
    ranks
}

#[test]
#[ignore = "system test: needs root, iproute2 and nftables"]
fn a_partition_of_five_seconds_heals_with_nothing_lost() {
    let (program, lab) = (partitioned(), Lab::new(2));
    let ranks = start_and_cut(&lab, &program, "60");
    std::thread::sleep(Duration::from_secs(5));
    assert!(lab.router.counted(0) > 0);
    lab.router.filter("accept");
    assert_eq!(lab::finish(ranks, 0), "");
}

#[test]
#[ignore = "system test: needs root, iproute2 and nftables"]
fn a_lasting_partition_is_an_error_that_names_both_ends() {
    let program = common::program(|| {
        let job = farside::init()?;
        let word = job.alloc::<u32>(1)?.on(1 - job.rank()).at(0);
        println!("started");
        std::iter::repeat(1).try_for_each(|value| job.store(word, value))
    });
    let lab = Lab::new(2);
    let errors = lab::finish(start_and_cut(&lab, &program, "3"), 1);
    assert_says(&errors, &["UDP_UNREACHABLE: rank 0 (host0) and rank 1 (host1) are out of", "10.77.1.2:"]);
}

#[test]
#[ignore = "system test: needs root, iproute2 and nftables"]
fn a_narrow_hop_is_found_with_or_without_icmp_and_nothing_is_fragmented() {
    let program = exchanger(1, 20);
    for (mtu, silent) in [(1400, false), (1400, true), (1000, true)] {
        let lab = Lab::new(2);
        for i in 0..2 {
            lab.router.sh(&format!("ip route replace 10.77.{i}.0/24 dev link{i} mtu lock {mtu}"));
            // The control tree's TCP is not under test.
            lab.hosts[i].sh(&format!("ip route replace default via 10.77.{i}.1 advmss 900"));
        }
        lab.router.filter(&format!("meta l4proto udp meta length {}-{mtu} counter", mtu - 50));
        if silent {
            lab.router
                .sh("nft 'add chain inet lab output { type filter hook output priority 0; meta l4proto icmp drop; }'");
        }
        lab.run(&program, 1, &[], 0);
        assert!(lab.router.counted(0) > 10_000, "datagrams grow to nearly {mtu} bytes");
        lab.hosts.iter().chain([&lab.router]).for_each(|node| assert_eq!(node.statistic("IpFragCreates"), 0));
    }
}

#[test]
#[ignore = "system test: needs root, iproute2 and nftables"]
fn a_path_that_narrows_during_the_job_is_followed() {
    let program = common::program(|| {
        let job = farside::init()?;
        exchange(&job, 1, 4)?;
        let narrowed = Command::new("ip").args(["link", "set", "eth0", "mtu", "1300"]).status().unwrap();
        assert!(narrowed.success());
        exchange(&job, 1, 4)?;
        assert!(event(&job, "udp.path_shrinks") > 0);
        job.finalize()
    });
    for offload in ["on", "off"] {
        Lab::new(2).run(&program, 1, &[("FARSIDE_UDP_OFFLOAD", offload)], 0);
    }
}

#[test]
#[ignore = "system test: needs root, iproute2 and nftables"]
fn docker0_a_dead_end_and_a_host_name_at_127_0_1_1_mislead_nobody() {
    let (program, lab) = (exchanger(2, 1), Lab::new(3));
    let directory = tempfile::tempdir().unwrap();
    for (i, host) in lab.hosts.iter().enumerate() {
        let hosts = directory.path().join(i.to_string());
        std::fs::write(&hosts, format!("127.0.0.1 localhost\n127.0.1.1 host{i}\n")).unwrap();
        // Its large MTU makes the dead end look like the best interface.
        host.sh(&format!(
            "mount --bind {} /etc/hosts; getent hosts host{i} | grep -q 127.0.1.1
             ip link add docker0 type veth peer name dead0 mtu 9000; ip link set docker0 up; ip link set dead0 up
             ip address add 172.17.0.1/16 dev docker0; ip address add 10.78.0.{}/24 dev dead0",
            hosts.display(),
            i + 1
        ));
    }
    let log = lab.run(&program, 2, &[INFO], 0);
    assert_says(
        &log,
        &["udp on host0: eth0 10.77.0.2", "udp on host1: eth0 10.77.1.2", "udp on host2: eth0 10.77.2.2"],
    );
}

#[test]
#[ignore = "system test: needs root, iproute2 and nftables"]
fn settings_choose_among_interfaces_and_between_ipv4_and_ipv6() {
    let (program, lab) = (exchanger(2, 2), Lab::new(2));
    lab.hosts[0]
        .sh(&format!("ip link add eth1 mtu 9000 type veth peer name eth1 mtu 9000 netns {}", lab.hosts[1].id()));
    for (host, number) in lab.hosts.iter().zip(1..) {
        host.sh(&format!(
            "ip address add 10.79.0.{number}/24 dev eth1; ip address add fd77::{number}/64 dev eth1 nodad
             ip link set eth1 up"
        ));
    }
    let run = |interface| lab.run(&program, 2, &[INFO, ("FARSIDE_UDP_INTERFACE", interface)], 0);
    assert_says(&run("fd77::/16"), &["udp on host1: eth1 fd77::2", "listening at [fd77::2]:"]);
    assert_says(&run("eth0"), &["udp on host1: eth0 10.77.1.2", "listening at 10.77.1.2:"]);
    assert_says(&run("eth1"), &["udp on host1: eth1 10.79.0.2"]);
    assert_says(&run("10.79.0.0/24,eth0"), &["udp on host1: eth1 10.79.0.2"]);
    let errors = lab.run(&program, 2, &[("FARSIDE_UDP_INTERFACE", "ib0")], 1);
    assert_says(&errors, &["UDP_NO_ADDRESS", "found eth0 10.77.0.2"]);
    // The control tree's interface is no part of the choice: UDP goes where it passes.
    lab.router.filter("meta l4proto udp drop");
    assert_says(&run("eth0,eth1"), &["udp on host1: eth1 10.79.0.2"]);
}

#[test]
#[ignore = "system test: needs root, iproute2 and nftables"]
fn blocked_udp_fails_init_and_an_open_port_range_cures_it() {
    let (program, lab) = (exchanger(2, 1), Lab::new(2));
    lab.router.filter("udp dport != 50000-50001 drop");
    let ports = |range| [("FARSIDE_UDP_PORTS", range), ("FARSIDE_UDP_TIMEOUT", "2")];
    let errors = lab.run(&program, 2, &ports("40000-40001"), 1);
    assert_says(&errors, &["between host0 (ports 40000-40001) and host1 (ports 40000-40001)", "FARSIDE_UDP_PORTS"]);
    assert_eq!(errors.matches("farside: error UDP_BLOCKED").count(), 1, "{errors}");
    // One closed port is enough.
    assert_says(&lab.run(&program, 2, &ports("50001-50002"), 1), &["UDP_BLOCKED"]);
    lab.run(&program, 2, &ports("50000-50001")[..1], 0);
}

#[test]
#[ignore = "system test: needs root, iproute2 and nftables"]
fn auto_falls_back_to_udp_with_one_warning() {
    let (program, lab) = (exchanger(2, 1), Lab::new(2));
    let log = lab.run(&program, 2, &[("FARSIDE_CONDUIT", "auto"), ("FARSIDE_IBV_PORTS", "absent0")], 0);
    assert_eq!(log.matches("farside: warning").count(), 1, "{log}");
}

#[test]
#[ignore = "system test: needs root, iproute2 and nftables"]
fn a_slow_link_fills_the_senders_socket_and_data_still_moves() {
    let (program, lab) = (exchanger(1, 4), Lab::new(2));
    lab.hosts.iter().for_each(|host| drop(host.sh("tc qdisc add dev eth0 root tbf rate 200mbit burst 32k limit 8m")));
    lab.hosts[0].sh("ip link set eth0 gso_max_segs 64");
    // Host 1 offers a window that is larger than host 0's send buffer.
    let small = [
        &[
            "sh".into(),
            "-c".into(),
            "[ $FARSIDE_RANK = 1 ] || export FARSIDE_UDP_BUFFER=64K; exec \"$@\"".into(),
            "sh".into(),
        ],
        &program[..],
    ];
    lab.run(&small.concat(), 1, &[], 0);
    assert!(lab.hosts[0].statistic("UdpSndbufErrors") > 0);
}
