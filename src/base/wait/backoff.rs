//! When a wait that has found nothing should stop spinning, and when it should stop yielding.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::sharing;
use crate::base::machine::Allowance;

/// With this many spins left, each starts to pause.
const EAGER_UNTIL: u32 = 250;
const HANG_BACK: u32 = 12;

/// Most waits among ranks that take turns end within this many yields, so those need not be timed.
const UNTIMED_YIELDS: u32 = 2;
/// Even the fewest yields end after this long.
const LONGEST_YIELDING: Duration = Duration::from_millis(10);

/// What an embedder runs in place of `sched_yield`.
pub(crate) type YieldHook = Arc<dyn Fn() + Send + Sync>;

/// The ranks on a host, against the CPUs that they really have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Crowding {
    /// Each has a CPU, so spinning harms nobody.
    Roomy,
    /// They take turns, so the awaited rank may need this very CPU.
    Crowded,
    /// Each has a CPU but a cgroup rations their time, which yielding burns as fast as spinning.
    Rationed,
}

impl Crowding {
    /// How it is for `mine`, which is one of `host`.
    pub fn assess(mine: &Allowance, host: &[Allowance]) -> Crowding {
        let cpus = |its: &Allowance| its.cpus.iter().map(|word| word.count_ones()).sum::<u32>().max(1);
        // Each rank spreads a load of one evenly over its mask. This is the load that lands on ours.
        let load: f64 = host
            .iter()
            .map(|other| {
                let shared: u32 = mine.cpus.iter().zip(&other.cpus).map(|(a, b)| (a & b).count_ones()).sum();
                f64::from(shared) / f64::from(cpus(other))
            })
            .sum();
        let sharers = host.iter().filter(|other| other.cpu_quota == mine.cpu_quota).count() as u64;
        if load > f64::from(cpus(mine)) + 1e-6 {
            Crowding::Crowded
        } else if mine.cpu_quota.is_some_and(|quota| quota.amount < 1000 * sharers) {
            Crowding::Rationed
        } else {
            Crowding::Roomy
        }
    }

    /// Looks to spin for; then the fewest yields, and the least time that they last.
    #[inline]
    fn patience(self) -> (u32, u32, Duration) {
        match self {
            Crowding::Roomy => (500, 1, Duration::from_micros(500)),
            Crowding::Crowded => (0, 16, Duration::from_micros(50)),
            Crowding::Rationed => (500, 1, Duration::from_micros(10)),
        }
    }
}

/// One wait's count of fruitless looks.
pub(crate) struct Backoff {
    crowding: Crowding,
    spins_left: u32,
    yields: u32,
    yielding_since: Option<Instant>,
}

impl Backoff {
    #[inline]
    pub fn new(crowding: Crowding) -> Backoff {
        let crowding = if sharing::takes_turns() { Crowding::Crowded } else { crowding };
        Backoff { crowding, spins_left: crowding.patience().0, yields: 0, yielding_since: None }
    }

    /// Lets a few hundred nanoseconds pass, unless another rank needs this CPU.
    #[inline]
    pub fn hang_back(&self) {
        if self.crowding != Crowding::Crowded {
            (0..HANG_BACK).for_each(|_| std::hint::spin_loop());
        }
    }

    /// Spins or yields once, or returns `false` when it is time to sleep. `hook` says whether it yielded for us.
    #[inline(always)]
    pub fn snooze(&mut self, pauses: bool, hook: impl FnOnce() -> bool) -> bool {
        if self.spins_left > 0 {
            self.spins_left -= 1;
            // A pause spares the core's other hardware thread, but delays an answer that comes soon.
            if pauses || self.spins_left < EAGER_UNTIL {
                std::hint::spin_loop();
            }
            return true;
        }
        let is_hooked = hook();
        if !is_hooked && self.yields < UNTIMED_YIELDS && sharing::try_untimed_yield() {
            self.yields += 1;
            return true;
        }
        self.yield_once(is_hooked)
    }

    fn yield_once(&mut self, is_hooked: bool) -> bool {
        let (_, fewest, least) = self.crowding.patience();
        let now = Instant::now();
        let lasted = now - *self.yielding_since.get_or_insert(now);
        let patient = lasted < if self.yields < fewest { LONGEST_YIELDING } else { least };
        self.yields = self.yields.saturating_add(1);
        if is_hooked { patient } else { patient && sharing::try_yield(now) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::machine::CgroupLimit;

    fn assess(masks: &[u64], quota: Option<u64>) -> Crowding {
        let cpu_quota = quota.map(|amount| CgroupLimit { amount, cgroup: 1 });
        let host: Vec<_> =
            masks.iter().map(|&mask| Allowance { cpus: vec![mask], cpu_quota, ..Default::default() }).collect();
        Crowding::assess(&host[0], &host)
    }

    #[test]
    fn crowding_follows_masks_and_the_quota() {
        assert_eq!(assess(&[0b01, 0b10], None), Crowding::Roomy);
        assert_eq!(assess(&[0b111; 3], Some(3000)), Crowding::Roomy);
        assert_eq!(assess(&[0b11; 3], None), Crowding::Crowded);
        assert_eq!(assess(&[0b01, 0b01, 0b1110], None), Crowding::Crowded);
        assert_eq!(assess(&[0b01, 0b10], Some(1500)), Crowding::Rationed);
    }
}
