//! `farside run` across hosts, over a real sshd in each of several network namespaces, and inside a real Slurm.

#![cfg(feature = "cli")]

#[path = "../common/mod.rs"]
mod common;
mod lab;

#[test]
#[ignore = "system test: needs root and sshd"]
fn every_host_of_the_lab_reaches_every_other_by_ssh() {
    let cluster = lab::Cluster::new(2);
    assert_eq!(cluster.lab.router.sh("ssh host0 hostname; ssh host1 ssh host0 hostname"), "host0\nhost0\n");
    cluster.await_idle();
}
