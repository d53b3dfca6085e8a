//! `farside doctor` and `farside bench` on several hosts: network namespaces, reached by ssh, with real faults.

#![cfg(feature = "cli")]

mod bench;
#[path = "../common/mod.rs"]
mod common;
mod doctor;
#[path = "../ssh/lab.rs"]
mod lab;

use lab::Cluster;

/// Limits what the router forwards to `host`. Even a loaded machine is many times faster without the limit.
fn slow_link_to(cluster: &Cluster, host: usize) {
    cluster.lab.router.sh(&format!("tc qdisc add dev link{host} root tbf rate 8mbit burst 32k latency 100ms"));
}

/// Text with every run of white space made one space.
fn words(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}
