//! Which ranks share a host.

use std::collections::HashMap;

use crate::base::machine::Machine;

/// The job's hosts, numbered in the order of their lowest ranks.
pub(crate) struct Hosts {
    /// By rank.
    indices: Vec<u32>,
    /// By host: its name, and its ranks in order.
    hosts: Vec<(String, Vec<usize>)>,
}

impl Hosts {
    pub fn new<'a>(machines: impl Iterator<Item = &'a Machine> + Clone) -> Hosts {
        let (mut indices, mut hosts, mut known) = (Vec::new(), Vec::new(), HashMap::new());
        // A rank without `/proc` is on the host of the first rank that has its host name and network namespace.
        let mut identities = HashMap::new();
        for machine in machines.clone().filter(|machine| machine.identity.is_some()) {
            identities.entry((&machine.name, machine.network)).or_insert(machine.identity);
        }
        for (rank, machine) in machines.enumerate() {
            let named = (&machine.name, machine.network);
            let identity = machine.identity.or_else(|| *identities.get(&named)?).ok_or(named);
            let index = *known.entry(identity).or_insert_with(|| {
                hosts.push((machine.name.clone(), Vec::new()));
                hosts.len() - 1
            });
            hosts[index].1.push(rank);
            indices.push(index as u32);
        }
        Hosts { indices, hosts }
    }

    pub fn count(&self) -> usize {
        self.hosts.len()
    }

    pub fn index_of(&self, rank: usize) -> usize {
        self.indices[rank] as usize
    }

    pub fn name_of(&self, rank: usize) -> &str {
        &self.hosts[self.index_of(rank)].0
    }

    pub fn ranks_on(&self, host: usize) -> &[usize] {
        &self.hosts[host].1
    }
}
