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
    /// `machines` are the distinct ones, in the order of their lowest ranks. `numbers` has each rank's place among them.
    pub fn new(machines: &[&Machine], numbers: impl Iterator<Item = usize>) -> Hosts {
        let (mut hosts, mut known) = (Vec::new(), HashMap::new());
        // A rank without `/proc` is on the host of the first rank that has its host name and network namespace.
        let mut identities = HashMap::new();
        for machine in machines.iter().filter(|machine| machine.identity.is_some()) {
            identities.entry((&machine.name, machine.network)).or_insert(machine.identity);
        }
        let mut host_of = Vec::new();
        for machine in machines {
            let named = (&machine.name, machine.network);
            let identity = machine.identity.or_else(|| *identities.get(&named)?).ok_or(named);
            host_of.push(*known.entry(identity).or_insert_with(|| {
                hosts.push((machine.name.clone(), Vec::new()));
                hosts.len() as u32 - 1
            }));
        }
        let indices: Vec<u32> = numbers.map(|number| host_of[number]).collect();
        indices.iter().enumerate().for_each(|(rank, &host)| hosts[host as usize].1.push(rank));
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
