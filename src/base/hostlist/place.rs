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
    /// Spreads ranks that have no slot over the hosts, up to their `max_slots`.
    pub oversubscribe: bool,
}

impl HostList {
    /// The number of ranks on each host, in order. Hosts at the end may get none.
    pub fn place(&self, demand: Demand) -> Result<Vec<usize>> {
        let slots = self.hosts.iter().map(|host| demand.per_host.map_or(host.slots, |each| each as u64));
        let total = slots.clone().fold(0, u64::saturating_add);
        let ranks = demand.ranks.map_or(total, |ranks| ranks as u64);
        if ranks > MAX_RANKS as u64 {
            let summary = format!("{} has {total} slots, and a job has at most {MAX_RANKS} ranks", self.source);
            return Err(Error::new(ErrorCode::BadArgument, summary).fix("give the number of ranks with -n"));
        }
        let mut left = ranks;
        let mut counts: Vec<u64> = slots.map(|slots| take(&mut left, slots)).collect();
        if left > 0 && (demand.oversubscribe || !self.counted && demand.per_host.is_none()) {
            left = self.spread(&mut counts, left);
        }
        if left > 0 {
            return Err(self.shortage(ranks, &counts, demand));
        }
        Ok(counts.into_iter().map(|count| count as usize).collect())
    }

    /// Adds `extra` ranks evenly, earlier hosts first, and returns how many found no room.
    fn spread(&self, counts: &mut [u64], mut extra: u64) -> u64 {
        let mut open: Vec<usize> = (0..counts.len()).collect();
        loop {
            let room = |host: usize, count| self.hosts[host].max_slots.unwrap_or(u64::MAX).saturating_sub(count);
            open.retain(|&host| room(host, counts[host]) > 0);
            if extra == 0 || open.is_empty() {
                return extra;
            }
            let each = (extra / open.len() as u64).max(1);
            open.iter().for_each(|&host| counts[host] += take(&mut extra, each.min(room(host, counts[host]))));
        }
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

fn take(left: &mut u64, most: u64) -> u64 {
    let taken = most.min(*left);
    *left -= taken;
    taken
}
