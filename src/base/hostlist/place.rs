//! Decides how many ranks each host of a list gets.

use super::HostList;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::settings::table::MAX_RANKS;

/// What the user asked for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Demand {
    /// The number of ranks, or else one for each slot.
    pub ranks: Option<usize>,
    /// Every host's slots, instead of the list's counts.
    pub per_host: Option<usize>,
    /// Uses so many hosts, the first of the list, and spreads the ranks evenly instead of filling each.
    pub hosts: Option<usize>,
    /// Spreads ranks that have no slot over the hosts, up to their `max_slots`.
    pub oversubscribe: bool,
}

impl HostList {
    /// The number of ranks on each host, in order. Hosts at the end may get none, or be left out.
    pub fn place(&self, demand: Demand) -> Result<Vec<usize>> {
        let used = self.hosts.get(..demand.hosts.unwrap_or(self.hosts.len())).ok_or_else(|| {
            let summary = format!(
                "{} hosts are asked for, but {} has {}",
                demand.hosts.unwrap_or(0),
                self.source,
                self.hosts.len()
            );
            Error::new(ErrorCode::NotEnoughSlots, summary).fix("lower --nodes, or name or allocate more hosts")
        })?;
        let slots: Vec<u64> = used.iter().map(|host| demand.per_host.map_or(host.slots, |each| each as u64)).collect();
        let total = slots.iter().copied().fold(0, u64::saturating_add);
        let ranks = demand.ranks.map_or(total, |ranks| ranks as u64);
        if ranks > MAX_RANKS as u64 {
            let summary = format!("{} has {total} slots, and a job has at most {MAX_RANKS} ranks", self.source);
            return Err(Error::new(ErrorCode::BadArgument, summary).fix("give the number of ranks with -n"));
        }
        let (mut left, mut counts) = (ranks, vec![0; slots.len()]);
        match demand.hosts {
            Some(hosts) if hosts as u64 > ranks => {
                let summary =
                    format!("--nodes asks for {hosts} hosts, which is more than the number of ranks, {ranks}");
                return Err(Error::new(ErrorCode::BadArgument, summary));
            }
            Some(_) => left = spread(&mut counts, left, |host| slots[host]),
            None => counts = slots.iter().map(|&slots| take(&mut left, slots)).collect(),
        }
        if left > 0 && (demand.oversubscribe || !self.counted && demand.per_host.is_none()) {
            left = spread(&mut counts, left, |host| used[host].max_slots.unwrap_or(u64::MAX));
        }
        if left > 0 {
            return Err(self.shortage(ranks, &counts, demand));
        }
        Ok(counts.into_iter().map(|count| count as usize).collect())
    }

    fn shortage(&self, ranks: u64, counts: &[u64], demand: Demand) -> Error {
        let (slots, source) = (counts.iter().sum::<u64>(), &self.source);
        let named = self.hosts.iter().zip(counts).take(8).map(|(host, count)| format!("{}:{count}", host.name));
        let mut hosts = named.collect::<Vec<_>>().join(", ");
        if counts.len() > 8 {
            hosts += &format!(" and {} more hosts", counts.len() - 8);
        }
        let (limit, remedy) = match (demand.oversubscribe, demand.per_host) {
            (true, _) => (" within max_slots".into(), "raise max_slots"),
            (false, Some(each)) => (format!(" at {each} a host"), "raise --ppn"),
            (false, None) => (String::new(), "add --oversubscribe or --ppn"),
        };
        let summary = format!("{ranks} ranks do not fit {source}, which has room for {slots}{limit} ({hosts})");
        Error::new(ErrorCode::NotEnoughSlots, summary).fix(format!("ask for fewer ranks or more hosts, or {remedy}"))
    }
}

/// Adds `extra` ranks evenly, earlier hosts first and each up to its `most`, and returns how many found no room.
fn spread(counts: &mut [u64], mut extra: u64, most: impl Fn(usize) -> u64) -> u64 {
    let mut open: Vec<usize> = (0..counts.len()).collect();
    loop {
        let room = |host: usize, count| most(host).saturating_sub(count);
        open.retain(|&host| room(host, counts[host]) > 0);
        if extra == 0 || open.is_empty() {
            return extra;
        }
        let each = (extra / open.len() as u64).max(1);
        open.iter().for_each(|&host| counts[host] += take(&mut extra, each.min(room(host, counts[host]))));
    }
}

fn take(left: &mut u64, most: u64) -> u64 {
    let taken = most.min(*left);
    *left -= taken;
    taken
}
