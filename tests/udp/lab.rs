//! Hosts made of network namespaces, each joined by a veth pair to a router that can misbehave.
//!
//! A namespace has no name, and lasts only as long as the process that holds it, so a failed test leaves nothing.

use std::ffi::{OsStr, OsString};
use std::process::{Command, Stdio};

use crate::common::{self, Outcome, Running};

/// Host 0's address.
pub const ROOT: &str = "10.77.0.2";

pub struct Node(Running);

impl Node {
    fn new(name: &str) -> Node {
        let script = format!("hostname {name} && ip link set lo up && echo ready && exec cat");
        let mut command = common::command("unshare");
        let mut holder =
            common::start(command.args(["--net", "--uts", "--mount", "sh", "-c", &script]).stdin(Stdio::piped()));
        assert_eq!(holder.line(), "ready");
        Node(holder)
    }

    pub fn id(&self) -> u32 {
        self.0.child.id()
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = common::command("nsenter");
        command.args(["--net", "--uts", "--mount", "--target", &self.id().to_string()]).arg(program);
        command
    }

    /// Runs a script here, and returns its output.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        common::run(self.command("sh").args(["-ec", script])).expect(0, "").stdout.clone()
    }

    /// Replaces the firewall's rules for packets that this node forwards.
    #[track_caller]
    pub fn filter(&self, rules: &str) {
        let chain = format!("chain forward {{ type filter hook forward priority 0; {rules}; }}");
        self.sh(&format!("nft 'flush ruleset; table inet lab {{ {chain}; }}'"));
    }

    /// The packets that one of the firewall's counters has seen.
    pub fn counted(&self, counter: usize) -> u64 {
        let rules = self.sh("nft list ruleset");
        rules.split("counter packets ").nth(1 + counter).unwrap().split(' ').next().unwrap().parse().unwrap()
    }

    /// One of the kernel's counters, such as `IpFragCreates`.
    pub fn statistic(&self, name: &str) -> u64 {
        self.sh(&format!("nstat -asz {name}")).split_whitespace().rev().nth(1).unwrap().parse().unwrap()
    }
}

/// Host `i` is called `hosti`, and has 10.77.`i`.2 on `eth0`. The router's end of that link is `linki`.
pub struct Lab {
    pub router: Node,
    pub hosts: Vec<Node>,
}

impl Lab {
    /// Links carry datagrams one by one, as a wire does, so that each is lost on its own.
    pub fn new(hosts: usize) -> Lab {
        let lab =
            Lab { router: Node::new("router"), hosts: (0..hosts).map(|i| Node::new(&format!("host{i}"))).collect() };
        lab.router.sh("echo 1 > /proc/sys/net/ipv4/ip_forward; echo 1 > /proc/sys/net/ipv6/conf/all/forwarding");
        for (i, host) in lab.hosts.iter().enumerate() {
            lab.router.sh(&format!(
                "ip link add link{i} type veth peer name eth0 netns {}
                 ip address add 10.77.{i}.1/24 dev link{i}; ip link set link{i} up",
                host.id()
            ));
            host.sh(&format!(
                "ip address add 10.77.{i}.2/24 dev eth0; ip link set eth0 up gso_max_segs 1
                 ip route add default via 10.77.{i}.1"
            ));
        }
        lab
    }

    /// Starts `program` as a job of `per_host` ranks on each host.
    pub fn start(&self, program: &[OsString], per_host: usize, settings: &[(&str, &str)]) -> Vec<Running> {
        let size = per_host * self.hosts.len();
        let start = |rank: usize| {
            let mut command = self.hosts[rank / per_host].command(&program[0]);
            command.args(&program[1..]).arg("--include-ignored");
            command.env("FARSIDE_RANK", rank.to_string()).env("FARSIDE_SIZE", size.to_string());
            command
                .env("FARSIDE_ROOT", format!("{ROOT}:7000"))
                .env("FARSIDE_JOB_KEY", "lab")
                .env("FARSIDE_CONDUIT", "udp");
            common::start(command.envs(settings.iter().copied()))
        };
        (0..size).map(start).collect()
    }

    /// Runs such a job, and returns all that it wrote to standard error. Every rank must end with `status`.
    #[track_caller]
    pub fn run(&self, program: &[OsString], per_host: usize, settings: &[(&str, &str)], status: i32) -> String {
        finish(self.start(program, per_host, settings), status)
    }
}

#[track_caller]
pub fn finish(ranks: Vec<Running>, status: i32) -> String {
    let outcomes: Vec<Outcome> = ranks.into_iter().map(Running::finish).collect();
    assert!(outcomes.iter().all(|outcome| outcome.status == status), "{outcomes:#?}");
    outcomes.into_iter().map(|outcome| outcome.stderr).collect()
}
