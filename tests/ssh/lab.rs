//! A small cluster: hosts made of network namespaces, each with a real sshd that plain `ssh host2` reaches.
//!
//! Hosts share the file system, as on a cluster, and each has its own mounts. As on Debian, a host's own name resolves
//! to 127.0.1.1. A lab has no name or port outside its namespaces, so any number can run at once. It needs root.

#![allow(dead_code, reason = "each test binary uses a part")]

#[path = "../udp/lab.rs"]
pub mod network;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::common::{self, FARSIDE, Running};
use network::{Lab, Node};

/// Host `i` is `hosti`, at 10.77.`i`.2. The router, which reaches them all, serves as the login node.
pub struct Cluster {
    pub lab: Lab,
    servers: Vec<Running>,
    directory: TempDir,
}

impl Cluster {
    pub fn new(hosts: usize) -> Cluster {
        let mut cluster = Cluster { lab: Lab::new(hosts), servers: vec![], directory: tempfile::tempdir().unwrap() };
        let at = cluster.directory().display().to_string();
        cluster.lab.router.sh(&format!(
            "cd {at}; ssh-keygen -q -t ed25519 -N '' -f host_key; ssh-keygen -q -t ed25519 -N '' -f user_key
             echo \"* $(cat host_key.pub)\" > known_hosts"
        ));
        cluster.write(
            "ssh_config",
            &format!(
                "IdentityFile {at}/user_key\nUserKnownHostsFile {at}/known_hosts\nKexAlgorithms curve25519-sha256\n"
            ),
        );
        // With a home of their own, logins run none of root's start-up files, which may be slow or take locks.
        cluster.write(
            "sshd_config",
            &format!(
                "HostKey {at}/host_key\nAuthorizedKeysFile {at}/user_key.pub\nPidFile none\nStrictModes no\n\
                 PasswordAuthentication no\nKbdInteractiveAuthentication no\nMaxStartups 100\nSetEnv HOME={at}\n"
            ),
        );
        cluster.write("hostfile", &(0..hosts).map(|i| format!("host{i}\n")).collect::<String>());
        for (own, node) in cluster.lab.hosts.iter().chain([&cluster.lab.router]).enumerate() {
            let address = |i| if i == own { "127.0.1.1".into() } else { format!("10.77.{i}.2") };
            let names: String = (0..hosts).map(|i| format!("{} host{i}\n", address(i))).collect();
            cluster.write(&format!("hosts{own}"), &format!("127.0.0.1 localhost\n{names}"));
            node.sh(&format!(
                "mount --bind {at}/hosts{own} /etc/hosts; mount --bind {at}/ssh_config /etc/ssh/ssh_config
                 mount -t tmpfs -o mode=755 run /run; mkdir /run/sshd; mount -t sysfs sys /sys"
            ));
        }
        // The server ends when its input does, so also when the test is killed.
        let serve = format!("/usr/sbin/sshd -D -f {at}/sshd_config -E {at}/sshd.log & read -r _; kill $!");
        let start = |host: &Node| common::start(host.command("sh").args(["-c", &serve]).stdin(Stdio::piped()));
        cluster.servers = cluster.lab.hosts.iter().map(start).collect();
        for host in &cluster.lab.hosts {
            common::eventually("sshd listens (is openssh-server installed?)", || !host.sh("ss -Hltn").is_empty());
        }
        cluster
    }

    /// A scratch directory that all hosts see. Commands start in it, and its `hostfile` names every host once.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Writes a file in that directory.
    pub fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.directory().join(name);
        fs::write(&path, text).unwrap();
        path
    }

    /// `farside` on the login node, with these words as its arguments.
    pub fn farside(&self, words: &str) -> Command {
        self.farside_on(&self.lab.router, words)
    }

    pub fn farside_on(&self, node: &Node, words: &str) -> Command {
        let mut command = node.command("env");
        command.arg("--chdir").arg(self.directory()).arg(FARSIDE).args(words.split_whitespace());
        command
    }

    /// The sshd that listens on a host. Its limits are those of later logins.
    pub fn server(&self, host: usize) -> Pid {
        let starter = self.servers[host].child.id().to_string();
        let is_server = |id: &Pid| common::process_status(*id, "PPid").as_ref() == Some(&starter);
        self.processes(host).into_iter().map(|(id, _)| id).find(is_server).expect("sshd runs")
    }

    /// Ends a host's sshd, and returns once its port is closed.
    pub fn refuse_ssh(&self, host: usize) {
        kill_process(self.server(host), Signal::KILL).unwrap();
        common::eventually("sshd ends", || self.lab.hosts[host].sh("ss -Hltn").is_empty());
    }

    /// The live processes of a host, with their names.
    pub fn processes(&self, host: usize) -> Vec<(Pid, String)> {
        processes_in(&self.lab.hosts[host])
    }

    /// Waits until no host runs anything but its sshd, nor the login node anything at all.
    #[track_caller]
    pub fn await_idle(&self) {
        // A namespace has its holder, and a host also the server and the shell that started it.
        common::eventually("no process of the job is left", || {
            processes_in(&self.lab.router).len() == 1 && self.lab.hosts.iter().all(|host| processes_in(host).len() == 3)
        });
    }
}

fn processes_in(node: &Node) -> Vec<(Pid, String)> {
    let namespace = |id: Pid| fs::read_link(format!("/proc/{}/ns/net", id.as_raw_pid())).ok();
    let Some(ours) = Pid::from_raw(node.id() as i32).and_then(namespace) else { return vec![] };
    let entries = fs::read_dir("/proc").unwrap().flatten();
    let ids = entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
    let members = ids.filter(|&id| namespace(id).as_ref() == Some(&ours));
    members.filter_map(|id| Some((id, common::process_status(id, "Name")?))).collect()
}

/// Whatever runs in these namespaces was started by the test, directly or through its servers.
impl Drop for Cluster {
    fn drop(&mut self) {
        for (id, _) in self.lab.hosts.iter().chain([&self.lab.router]).flat_map(processes_in) {
            let _ = kill_process(id, Signal::KILL);
        }
    }
}
