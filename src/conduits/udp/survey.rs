//! Finds out at init, by sending to each, which of a host's addresses other hosts really reach.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};

use super::interfaces::Candidate;
use super::socket::{Arrivals, Socket};
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::wait::await_readable;
use crate::bootstrap::{Control, Hosts};

/// How many other hosts a rank tries. In a larger job, they are spread over all of them.
const HOSTS_TRIED: usize = 16;
/// Once some address of every host has answered, how long a better one may take.
const GRACE: Duration = Duration::from_millis(250);
const INTERVAL: Duration = Duration::from_millis(10);

/// A question, which its target sends back as the answer.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Hello {
    token: u64,
    asker: u32,
    target: u32,
    /// Which of the asker's trials, and which of the target's addresses.
    trial: u32,
    candidate: u32,
}

/// One rank's attempt to reach another.
struct Trial {
    target: usize,
    /// Bit `i` says that the target answered at address `i` of its host.
    reached: u32,
    refusal: Option<io::Error>,
}

/// Hosts, each with the set of its addresses at which a rank reached it.
pub type Findings = Vec<(u32, u32)>;

pub struct Survey<'a> {
    pub rank: usize,
    pub socket: &'a Socket,
    /// Not the token of data: a wrong address may belong to a stranger.
    pub token: u64,
    pub control: &'a Control,
    pub hosts: &'a Hosts,
    /// By host, and by rank.
    pub candidates: &'a [Vec<Candidate>],
    pub ports: &'a [u16],
    pub arrivals: Arrivals,
}

impl Survey<'_> {
    /// Tries this rank's targets for up to `patience`, while it answers others.
    pub fn run(&mut self, patience: Duration) -> Result<Findings> {
        let targets = targets(self.hosts, self.rank);
        let mut trials: Vec<_> =
            targets.into_iter().map(|target| Trial { target, reached: 0, refusal: None }).collect();
        // Rounds are counted, and time is not, so that a rank that was kept off its CPU still makes all its attempts.
        let (mut waited, mut graced, mut was_stopped) = (Duration::ZERO, Duration::ZERO, false);
        while !Self::is_ideal(&trials) && graced < GRACE {
            let unanswered = trials.iter().find(|trial| trial.reached == 0);
            if let Some(trial) = unanswered.filter(|_| waited >= patience) {
                // The silence of a rank that is stopped, or was until just now, says nothing of the network.
                let is_stopped = self.control.finds_stopped(trial.target);
                if !std::mem::replace(&mut was_stopped, is_stopped) && !is_stopped {
                    return Err(self.blocked(trial, waited));
                }
                waited = Duration::ZERO;
            }
            let interval = if unanswered.is_some() { (waited / 8).clamp(INTERVAL, GRACE) } else { INTERVAL };
            *if unanswered.is_some() { &mut waited } else { &mut graced } += interval;
            // There is no service thread yet, and a child may still wait for the rest of the ports.
            self.control.check()?;
            self.ask(&mut trials);
            self.listen(&mut trials, Instant::now() + interval);
        }
        Ok(trials.iter().map(|trial| (self.hosts.index_of(trial.target) as u32, trial.reached)).collect())
    }

    fn is_ideal(trials: &[Trial]) -> bool {
        trials.iter().all(|trial| trial.reached & 1 == 1)
    }

    fn ask(&self, trials: &mut [Trial]) {
        for (number, trial) in trials.iter_mut().enumerate().filter(|(_, trial)| trial.reached & 1 == 0) {
            for (index, candidate) in self.candidates[self.hosts.index_of(trial.target)].iter().enumerate() {
                let (asker, target) = (self.rank as u32, trial.target as u32);
                let hello = Hello { token: self.token, asker, target, trial: number as u32, candidate: index as u32 };
                let to = SocketAddr::new(candidate.ip, self.ports[trial.target]);
                if let Err(error) = self.socket.send_to(bytemuck::bytes_of(&hello), to) {
                    trial.refusal = Some(error);
                }
            }
        }
    }

    fn listen(&mut self, trials: &mut [Trial], until: Instant) {
        loop {
            self.exchange(trials);
            let Some(rest) = until.checked_duration_since(Instant::now()).filter(|_| !Self::is_ideal(trials)) else {
                return;
            };
            // An interruption only brings the next look forward.
            await_readable(&[self.socket.as_fd()], Some(rest));
        }
    }

    /// Answers the questions that have arrived.
    pub fn answer(&mut self) {
        self.exchange(&mut []);
    }

    fn exchange(&mut self, trials: &mut [Trial]) {
        for _ in 0..1024 {
            let Some((train, from)) = self.socket.receive_from(&mut self.arrivals) else { return };
            let hellos = train.chunks_exact(size_of::<Hello>()).map(bytemuck::pod_read_unaligned::<Hello>);
            for hello in hellos.filter(|hello| hello.token == self.token) {
                if hello.target as usize == self.rank && hello.asker != hello.target {
                    // If this is lost, the question comes again.
                    let _ = self.socket.send_to(bytemuck::bytes_of(&Hello { target: u32::MAX, ..hello }), from);
                } else if let Some(trial) = trials.get_mut(hello.trial as usize)
                    && (hello.asker as usize, hello.target) == (self.rank, u32::MAX)
                {
                    trial.reached |= 1_u32.checked_shl(hello.candidate).unwrap_or(0);
                }
            }
        }
    }

    fn blocked(&self, trial: &Trial, waited: Duration) -> Error {
        let (here, there) = (self.hosts.index_of(self.rank), self.hosts.index_of(trial.target));
        // Both ends give the same summary, so that the job reports it once.
        let [first, second] = [here.min(there), here.max(there)].map(|host| {
            let ranks = self.hosts.ranks_on(host);
            let ports = ranks.iter().map(|&rank| self.ports[rank]);
            let (low, high) = (ports.clone().min().unwrap_or(0), ports.max().unwrap_or(0));
            let ports = if low == high { format!("port {low}") } else { format!("ports {low}-{high}") };
            format!("{} ({ports})", self.hosts.name_of(ranks[0]))
        });
        let mut error = Error::new(ErrorCode::UdpBlocked, format!("UDP does not pass between {first} and {second}"));
        for candidate in &self.candidates[there] {
            let (to, seconds) = (SocketAddr::new(candidate.ip, self.ports[trial.target]), waited.as_secs_f64());
            error = error.evidence(format!(
                "rank {} at port {} had no answer in {seconds:.1} s from rank {} at {to} ({})",
                self.rank, self.ports[self.rank], trial.target, candidate.interface
            ));
        }
        if let Some(refusal) = &trial.refusal {
            error = error.evidence(format!("the kernel refused to send: {refusal}"));
        }
        error
            .fix("open a range of UDP ports in both directions, and name it in FARSIDE_UDP_PORTS")
            .fix("if the hosts share another network, name it in FARSIDE_UDP_INTERFACE")
    }
}

/// The ranks that `rank` tries. Between them, the ranks of a host try every port of each host that they visit.
fn targets(hosts: &Hosts, rank: usize) -> Vec<usize> {
    let (here, others) = (hosts.index_of(rank), hosts.count() - 1);
    let mine = hosts.ranks_on(here);
    let place = mine.partition_point(|&other| other < rank);
    if others == 0 {
        return Some(mine[(place + 1) % mine.len()]).filter(|&next| next != rank).into_iter().collect();
    }
    let tried = others.min(HOSTS_TRIED);
    let visited = (0..tried).map(|step| hosts.ranks_on((here + 1 + step * others / tried) % hosts.count()));
    visited.flat_map(|theirs| theirs.iter().copied().skip(place % theirs.len()).step_by(mine.len())).collect()
}

/// For each of `count` hosts, the address that host `here` should use: the best that everybody who tried has reached.
/// Where there is none, as with a cable for each pair, it is the best that `here` reached. Failing that, it is the best
/// that all reached who did not stop at the first address, or else that anybody did.
pub fn choose<'a>(count: usize, here: usize, findings: impl Iterator<Item = (usize, &'a Findings)>) -> Vec<usize> {
    let mut sets = vec![(u32::MAX, 0, u32::MAX, 0); count];
    for (asker, findings) in findings {
        for &(host, reached) in findings {
            let (everybody, ours, outsiders, anybody) = &mut sets[host as usize];
            *everybody &= reached;
            *ours |= if asker == here { reached } else { 0 };
            *outsiders &= if reached & 1 == 0 { reached } else { u32::MAX };
            *anybody |= reached;
        }
    }
    let best = |sets: [u32; 4]| sets.into_iter().find(|&set| set != 0).map_or(0, |set| set.trailing_zeros() as usize);
    sets.into_iter().map(|sets| best(sets.into())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_address_that_all_reach_beats_a_better_one_that_some_do() {
        let findings = [vec![(2, 0b011)], vec![(2, 0b110)]];
        assert_eq!(choose(3, 0, findings.iter().enumerate())[2], 1);
    }

    #[test]
    fn a_host_that_did_not_try_avoids_an_address_that_only_some_reach() {
        let findings = [vec![(2, 0b01)], vec![(2, 0b10)]];
        assert_eq!(choose(4, 3, findings.iter().enumerate())[2], 1);
    }

    #[test]
    fn hosts_with_a_cable_for_each_pair_use_their_own() {
        let findings = [vec![(2, 0b01)], vec![(2, 0b10)]];
        assert_eq!([0, 1].map(|here| choose(3, here, findings.iter().enumerate())[2]), [0, 1]);
    }
}
