//! What a seed decides.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Kill,
    /// The rank is stopped, and later goes on. The job must succeed.
    Pause,
    /// The rank is stopped for good, and `FARSIDE_STALL_ABORT` must end the job.
    Stop,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Init,
    Traffic,
    Collectives,
    Finalize,
}

#[derive(Debug)]
pub struct Plan {
    pub seed: u64,
    pub size: usize,
    pub conduit: String,
    /// Neighbourhoods of two ranks mix shared memory with the network.
    pub is_mixed: bool,
    pub has_launcher: bool,
    pub fault: Fault,
    pub victim: usize,
    pub phase: Phase,
    /// The fault's timer starts this far into the phase's rounds, from 0 to 1.
    pub progress: f64,
    pub delay: Duration,
}

impl Plan {
    pub fn new(seed: u64) -> Plan {
        let mut random = fastrand::Rng::with_seed(seed);
        let other = std::env::var("FARSIDE_TEST_CONDUIT").ok();
        // With more than 17 ranks, the control tree has an inner node.
        let size = if other.is_some() { 3 } else { *random.choice(&[2, 2, 3, 3, 4, 5, 6, 19]).unwrap() };
        // Any 24 seeds in a row have each fault in each phase, on each conduit.
        let phase = [Phase::Init, Phase::Traffic, Phase::Collectives, Phase::Finalize][seed as usize % 4];
        let longest = if phase == Phase::Init { 4000.0 * size as f64 } else { 1000.0 };
        Plan {
            seed,
            size,
            is_mixed: other.is_none() && random.u8(..3) == 0,
            has_launcher: other.is_none() && random.bool(),
            conduit: other.unwrap_or(["smp", "udp"][seed as usize / 12 % 2].into()),
            fault: [Fault::Kill, Fault::Pause, Fault::Stop][seed as usize / 4 % 3],
            victim: random.usize(..size),
            phase,
            progress: random.f64(),
            delay: Duration::from_micros((longest * random.f64().powi(2)) as u64) * slowness(),
        }
    }
}

pub fn slowness() -> u32 {
    std::env::var("FARSIDE_TEST_SLOWNESS").map_or(1, |factor| factor.parse().unwrap())
}
