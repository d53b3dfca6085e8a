//! Which ranks run on which host: the options that say so, and the outcome.

use std::ops::Range;
use std::path::PathBuf;

use farside::Result;
use farside::tools::host_name;
use farside::tools::launch::{Demand, HostList};
use serde::{Deserialize, Serialize};

// Which hosts, and how to reach them. (Clap would show a doc comment as the command's own.)
#[derive(Clone, clap::Args)]
pub struct Hosts {
    /// The hosts, each with its slots if it has a limit, as in a:4,node[01-16]:2
    #[arg(long, value_name = "LIST", group = "host_list")]
    hosts: Vec<String>,
    /// A file of hosts, as for Open MPI, Hydra, PBS, LSF or Grid Engine
    #[arg(long, value_name = "FILE", group = "host_list")]
    hostfile: Option<PathBuf>,
    /// The command that reaches other hosts, instead of FARSIDE_SSH or srun
    #[arg(long, value_name = "COMMAND", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    ssh: Option<String>,
}

// The same, and how many ranks each host takes.
#[derive(Clone, clap::Args)]
pub struct HostOptions {
    #[command(flatten)]
    list: Hosts,
    /// Ranks on each host, whatever the host list says
    #[arg(long, value_name = "K", value_parser = clap::value_parser!(u32).range(1..=1 << 24))]
    ppn: Option<u32>,
    /// Use only the first K hosts, and spread the ranks evenly over them
    #[arg(long, value_name = "K", value_parser = clap::value_parser!(u32).range(1..=1 << 24))]
    nodes: Option<u32>,
    /// Allow more ranks than slots
    #[arg(long)]
    oversubscribe: bool,
}

/// The hosts that have ranks, in rank order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Placement {
    pub hosts: Vec<Host>,
    /// The command that the user named for reaching them.
    pub(super) ssh: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Host {
    pub name: String,
    pub ranks: Range<usize>,
    pub(super) user: Option<String>,
    /// It is plainly this host and this user. No name server is asked: any other name for it works over ssh.
    pub(super) is_here: bool,
}

impl Hosts {
    /// Whether the command line names any host.
    pub fn is_given(&self) -> bool {
        !self.hosts.is_empty() || self.hostfile.is_some()
    }
}

impl From<Hosts> for HostOptions {
    fn from(list: Hosts) -> HostOptions {
        HostOptions { list, ppn: None, nodes: None, oversubscribe: false }
    }
}

impl HostOptions {
    pub fn is_given(&self) -> bool {
        self.list.is_given()
    }

    /// Whether a number of ranks follows from the options or the batch job.
    pub(super) fn has_slots(&self) -> Result<bool> {
        Ok(self.is_given() || self.ppn.is_some() || HostList::from_allocation()?.is_some())
    }

    /// Places `ranks`, or one for each slot, on the hosts named, or else on the batch job's, or else on this one.
    pub fn place(&self, ranks: Option<usize>) -> Result<Placement> {
        let [per_host, hosts] = [self.ppn, self.nodes].map(|count| count.map(|count| count as usize));
        let demand = Demand { ranks, per_host, hosts, oversubscribe: self.oversubscribe };
        let list = match &self.list.hostfile {
            Some(path) => Some(HostList::from_file(path)?),
            None if self.is_given() => Some(HostList::from_list(&self.list.hosts.join(","), "--hosts")?),
            None => HostList::from_allocation()?,
        };
        let Some(list) = list else {
            return Ok(Placement::here(HostList::from_list("localhost", "this host")?.place(demand)?[0]));
        };
        list.warning().into_iter().for_each(crate::console::warn);
        let own = host_name();
        let own_names = ["localhost", "127.0.0.1", "::1", &own, without_domain(&own)];
        let is_here = |index, name: &str| {
            // A batch script runs on the first host, which PBS may know by a longer name than it does itself.
            let name = if index == 0 && !self.is_given() { without_domain(name) } else { name };
            own_names.iter().any(|own| own.eq_ignore_ascii_case(name))
        };
        let placed = list.hosts().iter().zip(list.place(demand)?).enumerate().filter(|&(_, (_, count))| count > 0);
        let hosts = placed.map(|(index, (host, count))| Host {
            name: host.name.clone(),
            ranks: 0..count,
            user: host.user.clone(),
            is_here: host.user.is_none() && is_here(index, &host.name),
        });
        Ok(Placement { hosts: numbered(hosts), ssh: self.list.ssh.clone() })
    }

    /// Places one rank on each host, or as many as `--ppn` says.
    pub fn one_per_host(&self) -> Result<Placement> {
        HostOptions { ppn: self.ppn.or(Some(1)), ..self.clone() }.place(None)
    }
}

impl Placement {
    pub fn here(ranks: usize) -> Placement {
        Placement { hosts: vec![Host { name: host_name(), ranks: 0..ranks, user: None, is_here: true }], ssh: None }
    }

    pub fn ranks(&self) -> usize {
        self.hosts.last().map_or(0, |host| host.ranks.end)
    }

    /// The same without some hosts and their ranks.
    pub fn only(&self, mut keep: impl FnMut(&Host) -> bool) -> Placement {
        Placement { hosts: numbered(self.hosts.iter().filter(|host| keep(host)).cloned()), ssh: self.ssh.clone() }
    }
}

/// Gives the hosts consecutive ranks, as many as each had.
fn numbered(hosts: impl Iterator<Item = Host>) -> Vec<Host> {
    let renumber = |next: &mut usize, host: Host| {
        let ranks = *next..*next + host.ranks.len();
        *next = ranks.end;
        Some(Host { ranks, ..host })
    };
    hosts.scan(0, renumber).collect()
}

fn without_domain(name: &str) -> &str {
    name.split('.').next().unwrap_or_default()
}
