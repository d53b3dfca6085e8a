//! Makes the path afresh for each reading, so that none inherits what the kernel learned in another.
//!
//! Data goes from host 0 through the router, which has the queue and the loss, and then through the delay to host 1.

use std::ffi::OsString;
use std::process::Stdio;

use tempfile::TempDir;

use crate::common::{self, Running};
use crate::ends::{self, FLAG};
use crate::figures::{Failure, Outcome, Place, number};
use crate::lab::Lab;

const ONE_WAY_MS: u32 = 10;

#[derive(Clone, Copy)]
pub struct Path {
    /// In bytes.
    pub queue: usize,
    /// Of the packets towards host 1.
    pub loss_percent: u32,
}

impl Path {
    /// Bytes a second, with this size of socket buffers.
    pub fn farside(self, operation: &str, buffer: &str) -> Outcome<f64> {
        let (lab, _delay) = self.make()?;
        figure(lab.start(&program("farside", operation)?, 1, &[("FARSIDE_UDP_BUFFER", buffer)]))
    }

    pub fn tcp(self, algorithm: &str) -> Outcome<f64> {
        if !ends::has_algorithm(algorithm) {
            return Err(Failure::Absent(format!("this kernel's TCP lacks {algorithm}")));
        }
        let (lab, _delay) = self.make()?;
        let start = |host: usize, part| {
            let words = program(part, algorithm)?;
            Outcome::Ok(common::start(lab.hosts[host].command(&words[0]).args(&words[1..])))
        };
        let mut receiver = start(1, "tcp-receiver")?;
        assert_eq!(receiver.line(), "listening");
        figure(vec![start(0, "tcp-sender")?, receiver])
    }

    fn make(self) -> Outcome<(Lab, Option<Delay>)> {
        if !rustix::process::geteuid().is_root() {
            return Err(Failure::Absent("making network namespaces needs root".into()));
        }
        let lab = Lab::new(2);
        let delay = if add_netem(&lab) { None } else { Some(add_wirefilter(&lab)?) };
        let parent = if delay.is_some() { "root" } else { "parent 1:" };
        lab.router.sh(&format!("tc qdisc add dev link1 {parent} tbf rate 200mbit burst 8k limit {}", self.queue));
        lab.router.filter(&format!("oifname link1 numgen random mod 100 < {} drop", self.loss_percent));
        Ok((lab, delay))
    }
}

fn add_netem(lab: &Lab) -> bool {
    let command = |device| format!("qdisc add dev {device} root handle 1: netem delay {ONE_WAY_MS}ms limit 100000");
    ["link0", "link1"]
        .iter()
        .all(|device| common::run(lab.router.command("tc").args(command(device).split(' '))).status == 0)
}

/// The processes that delay packets where the kernel cannot, and the folder of their sockets.
struct Delay {
    _processes: [Running; 3],
    _folder: TempDir,
}

/// Replaces host 1's link with two tap devices, each on a switch. `wirefilter` joins the switches.
fn add_wirefilter(lab: &Lab) -> Outcome<Delay> {
    ["vde_switch", "wirefilter"].iter().try_for_each(|tool| Place::default().command(tool).map(drop))?;
    lab.router.sh("ip link delete link1; echo 4096 > /proc/sys/net/unix/max_dgram_qlen");
    let folder = tempfile::tempdir()?;
    // Each of them ends with its standard input.
    let start =
        |tool, arguments: &[&str]| common::start(lab.router.command(tool).args(arguments).stdin(Stdio::piped()));
    let socket = |device| format!("{}/{device}", folder.path().display());
    let [near, far] = ["link1", "eth0"].map(|device| {
        let switch = start("vde_switch", &["--tap", device, "--sock", &socket(device)]);
        let is_ready = || std::path::Path::new(&socket(device)).join("ctl").exists();
        common::eventually("the switch starts", || is_ready() && lab.router.sh("ip link").contains(device));
        switch
    });
    let plugs = format!("{}:{}", socket("link1"), socket("eth0"));
    let filter = start("wirefilter", &["--delay", &ONE_WAY_MS.to_string(), "--vde-plug", &plugs]);
    lab.router.sh(&format!(
        "ip link set eth0 netns {}; ip address add 10.77.1.1/24 dev link1; ip link set link1 up txqueuelen 10000",
        lab.hosts[1].id()
    ));
    lab.hosts[1].sh(
        "ip address add 10.77.1.2/24 dev eth0; ip link set eth0 up txqueuelen 10000; ip route add default via 10.77.1.1",
    );
    Ok(Delay { _processes: [filter, near, far], _folder: folder })
}

fn program(part: &str, detail: &str) -> Outcome<Vec<OsString>> {
    Ok(vec![std::env::current_exe()?.into(), FLAG.into(), part.into(), detail.into()])
}

/// The figure that one of the ends prints.
fn figure(ends: Vec<Running>) -> Outcome<f64> {
    let outcomes: Vec<_> = ends.into_iter().map(Running::finish).collect();
    if outcomes.iter().any(|outcome| outcome.status != 0) {
        return Err(Failure::Broken(format!("{outcomes:#?}")));
    }
    number(&outcomes.iter().map(|outcome| &outcome.stdout[..]).collect::<String>())
}
