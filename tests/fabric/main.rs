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
fn slow_link_to(cluster: &Cluster, host: usize, rate: &str) {
    cluster.lab.router.sh(&format!("tc qdisc add dev link{host} root tbf rate {rate} burst 8k limit 1m"));
}

/// Text with every run of white space made one space.
fn words(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}
