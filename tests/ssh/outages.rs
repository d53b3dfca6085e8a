//! A network that fails between the hosts, while the launcher still reaches them all.

use std::time::Duration;

use rustix::process::Signal;

use crate::common::{Outcome, eventually, is_alive, program, start};
use crate::lab::Cluster;
use crate::{endless_barriers, processes};

/// Gives every host a second interface, `data0`, on a bridge of the router's.
fn add_data_network(cluster: &Cluster) {
    cluster.lab.router.sh("ip link add switch type bridge; ip link set switch up");
    for (i, host) in cluster.lab.hosts.iter().enumerate() {
        let id = host.id();
        cluster.lab.router.sh(&format!(
            "ip link add port{i} type veth peer name data0 netns {id}; ip link set port{i} master switch up"
        ));
        host.sh(&format!("ip address add 10.78.0.{}/24 dev data0; ip link set data0 up", i + 1));
    }
}

/// Runs two ranks on each host, and `cut` on the router, in which `on_host1` runs a command there, once they are under way. With `carries_tcp` the control tree uses
/// the data network too, since the router then forwards nothing.
fn outcome_of(hosts: usize, carries_tcp: bool, cut: &str, program: &[std::ffi::OsString]) -> Outcome {
    let cluster = Cluster::new(hosts);
    add_data_network(&cluster);
    if carries_tcp {
        cluster.lab.router.filter(r#"iifname "link*" drop"#);
    }
    let timeout = if carries_tcp { "FARSIDE_LINK_TIMEOUT" } else { "FARSIDE_UDP_TIMEOUT" };
    let mut command = cluster.farside("run --ppn 2 --hostfile hostfile --conduit udp");
    command.env(timeout, "3").env("FARSIDE_UDP_INTERFACE", "data0");
    let mut job = start(command.args(program).arg("--ignored"));
    processes(&mut job, 2 * hosts);
    cluster.lab.router.sh(&cut.replace("on_host1", &format!("nsenter --net --target {}", cluster.lab.hosts[1].id())));
    job.finish()
}

/// Checks that the job's one diagnosis names exactly these hosts in its first line.
#[track_caller]
fn expect_blamed(outcome: &Outcome, hosts: &[usize]) {
    let errors: Vec<&str> = outcome.stderr.lines().filter(|line| line.starts_with("farside: error")).collect();
    let is_named = |host: &usize| errors.iter().any(|line| line.contains(&format!("host{host}")));
    let named: Vec<usize> = (0..4).filter(is_named).collect();
    assert!(outcome.status == 1 && errors.len() == 1 && named == hosts, "{outcome:#?}");
    println!("{}", outcome.stderr);
}

/// Each case has a number of hosts, a way to cut the network, and the hosts to blame.
fn check(carries_tcp: bool) {
    let program = program(endless_barriers);
    let isolate = "bridge link set dev port0 isolated on; bridge link set dev port1 isolated on";
    let cases = [
        // The carrier is lost, which only that host sees.
        (2, "ip link set port1 down", &[1][..]),
        (2, "ip link set port0 down", &[0]),
        (2, "on_host1 ip link set data0 down", &[1]),
        // The switch drops a host, which only third hosts can tell.
        (3, "ip link set port1 nomaster", &[1]),
        (3, "ip link set port0 nomaster", &[0]),
        (2, "ip link set port1 nomaster", &[0, 1]),
        (3, isolate, &[0, 1]),
    ];
    std::thread::scope(|scope| {
        for (hosts, cut, blamed) in cases {
            let program = &program;
            scope.spawn(move || expect_blamed(&outcome_of(hosts, carries_tcp, cut, program), blamed));
        }
    });
}

#[test]
#[ignore = "system test: needs root and sshd"]
fn a_cut_in_the_network_of_the_control_tree_is_blamed_on_the_right_host() {
    check(true);
}

#[test]
#[ignore = "system test: needs root and sshd"]
fn a_cut_in_a_network_that_only_udp_uses_is_blamed_on_the_right_host() {
    check(false);
}

#[test]
#[ignore = "system test: needs root and sshd"]
fn ranks_outlast_a_stopped_launcher_until_its_host_is_cut_off() {
    let (program, cluster) = (program(endless_barriers), Cluster::new(2));
    let mut command = cluster.farside("run --hostfile hostfile --conduit udp --env FARSIDE_HOST_TIMEOUT=3");
    let mut job = start(command.args(program).arg("--ignored"));
    let ranks = processes(&mut job, 2);
    job.signal(Signal::STOP);
    std::thread::sleep(Duration::from_secs(5));
    assert!(ranks.iter().copied().all(is_alive));
    cluster.lab.router.sh("nft 'table inet lab { chain input { type filter hook input priority 0; drop; }; }'");
    eventually("the ranks end", || !ranks.iter().copied().any(is_alive));
}
