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
    /// The victim is the first of its neighbourhood, and dies as it hands out shared memory.
    Handout,
    Traffic,
    Collectives,
    Finalize,
}

#[derive(Debug)]
pub struct Plan {
    pub seed: u64,
    pub size: usize,
    pub conduit: String,
    /// How many ranks share memory. Between 1 and all, the job mixes that with the network.
    pub neighbours: usize,
    pub has_launcher: bool,
    /// Whether each rank puts from many threads at once.
    pub has_threads: bool,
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
        // Any 39 seeds in a row have each fault in each phase, on shared memory, the network and both.
        let (phase, fault) = match seed as usize % 13 {
            12 => (Phase::Handout, Fault::Kill),
            case => (
                [Phase::Init, Phase::Traffic, Phase::Collectives, Phase::Finalize][case % 4],
                [Fault::Kill, Fault::Pause, Fault::Stop][case / 4],
            ),
        };
        let layout = seed / 13 % 3;
        let is_mixed = layout == 2 || (phase == Phase::Handout && (layout == 1 || other.is_some()));
        // With more than 17 ranks, the host has a leader and the control tree has inner nodes.
        let sizes: &[usize] = if is_mixed { &[4, 4, 5, 6, 7, 19] } else { &[2, 2, 3, 3, 4, 5, 6, 19] };
        let size = if other.is_some() { 3 } else { *random.choice(sizes).unwrap() };
        let neighbours = match layout {
            _ if is_mixed => {
                if phase == Phase::Handout {
                    2
                } else {
                    random.usize(2..size.min(4))
                }
            }
            0 if other.is_none() => size,
            _ => 1,
        };
        let victim = match phase {
            // The root completes every gather, so its death is never overtaken. Any other first rank's can be.
            Phase::Handout if size >= 2 * neighbours => random.usize(1..size / neighbours) * neighbours,
            Phase::Handout => 0,
            _ => random.usize(..size),
        };
        let longest = if phase == Phase::Init { 4000.0 * size as f64 } else { 1000.0 };
        Plan {
            seed,
            size,
            neighbours,
            has_launcher: other.is_none() && random.bool(),
            has_threads: seed % 2 == 1,
            conduit: other.unwrap_or(if neighbours == size { "smp" } else { "udp" }.into()),
            fault,
            victim,
            phase,
            progress: random.f64(),
            delay: Duration::from_micros((longest * random.f64().powi(2)) as u64) * slowness(),
        }
    }
}

pub fn slowness() -> u32 {
    std::env::var("FARSIDE_TEST_SLOWNESS").map_or(1, |factor| factor.parse().unwrap())
}
