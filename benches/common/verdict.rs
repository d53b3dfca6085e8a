//! Decides from the measured figures whether a target is met, and by which rule. `tests/verdicts.rs` tests the rules.

use super::probe::BARE;
use super::report::Figure;
use super::rows::{Row, Target};
use super::samples::{Samples, Unit, three_figures};

/// A latency within this factor of the bare machine's leaves nothing to gain.
pub const NEAR_BARE: f64 = 1.15;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    Met,
    /// The ratio of the medians and the median of the ratios disagree.
    Unclear,
    Missed,
}

pub struct Verdict {
    pub standing: Standing,
    /// Empty if the figure or ratio itself decided.
    pub rule: String,
}

/// A figure that has readings.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub label: &'a str,
    pub samples: &'a Samples,
}

impl Verdict {
    /// Of one of our figures by itself.
    pub fn of_figure(unit: Unit, samples: &Samples, target: Target) -> Verdict {
        Verdict { standing: standing(&[samples.median()], unit, target, 1.0), rule: String::new() }
    }

    pub fn of_ratio(row: &Row<Figure>, ours: Side<'_>, theirs: Side<'_>, target: Target) -> Verdict {
        let ratios = ours.samples.ratios(theirs.samples);
        let plain = Verdict { standing: standing(&ratios, row.unit, target, 1.0), rule: String::new() };
        if plain.standing == Standing::Met {
            return plain;
        }
        let spread = ours.samples.spread().max(theirs.samples.spread());
        if matches!(target, Target::NoSlower) && standing(&ratios, row.unit, target, 1.0 + spread) == Standing::Met {
            return Verdict { standing: Standing::Met, rule: format!("spread: {:.1}%", 100.0 * spread) };
        }
        by_floor(row, ours).filter(|_| !theirs.label.starts_with(BARE)).unwrap_or(plain)
    }
}

fn by_floor(row: &Row<Figure>, ours: Side<'_>) -> Option<Verdict> {
    let (bare, share) = row.floor.as_ref()?;
    let [plain, paired] = ours.samples.ratios(bare.samples.as_ref().ok()?).map(|ratio| ratio / share);
    let worse = plain.max(paired);
    (worse <= NEAR_BARE).then(|| Verdict { standing: Standing::Met, rule: format!("bare: {}x", three_figures(worse)) })
}

/// "No slower" allows a factor of `slack`.
fn standing(values: &[f64], unit: Unit, target: Target, slack: f64) -> Standing {
    let meets = |value: f64| match target {
        Target::AtMost(bound) => value <= bound,
        Target::AtLeast(bound) => value >= bound,
        Target::NoSlower if unit.is_rate() => value * slack >= 1.0,
        Target::NoSlower => value <= slack,
    };
    match values.iter().filter(|&&value| meets(value)).count() {
        0 => Standing::Missed,
        met if met == values.len() => Standing::Met,
        _ => Standing::Unclear,
    }
}
