//! Prints measured rows as medians, spreads and ratios beside their targets.

use super::rows::{Failure, Probe, Row, Target};
use super::samples::{Samples, three_figures};

const HEADINGS: [&str; 9] = ["row", "measured", "median", "spread", "ratio", "paired", "range", "target", ""];
const RIGHT_ALIGNED: std::ops::Range<usize> = 2..7;

pub fn print(title: &str, rows: &[Row]) {
    let mut lines = vec![HEADINGS.map(String::from).to_vec()];
    for row in rows {
        lines.extend((0..row.probes.len()).map(|index| line(row, index)));
    }
    let width = |column: usize| lines.iter().filter_map(|line| line.get(column)).map(String::len).max().unwrap_or(0);
    println!("{title}\n");
    for line in &lines {
        let cells = line.iter().enumerate().map(|(column, cell)| match RIGHT_ALIGNED.contains(&column) {
            true => format!("{cell:>0$}", width(column)),
            false => format!("{cell:<0$}", width(column)),
        });
        println!("{}", cells.collect::<Vec<_>>().join("  ").trim_end());
    }
    println!("\nspread: half the distance between the quartiles. ratio: our median over theirs.");
    println!("paired, range: the median and extremes of the ratios within rounds. unclear: ratio and paired disagree.");
    let mut explained = std::collections::HashSet::new();
    for row in rows {
        for (Probe { label, samples, .. }, _) in &row.probes {
            if let Err(Failure::Absent(why) | Failure::Broken(why)) = samples
                && explained.insert(why)
            {
                println!("{}, {label}: {why}", row.name);
            }
        }
    }
}

fn line(row: &Row, index: usize) -> Vec<String> {
    let (probe, target) = &row.probes[index];
    let mut cells = vec![if index == 0 { row.name.clone() } else { String::new() }, probe.label.clone()];
    match &probe.samples {
        Err(Failure::Absent(_)) => cells.push("absent".into()),
        Err(Failure::Broken(_)) => cells.push("FAILED".into()),
        Ok(samples) => {
            let spread = if samples.0.len() > 1 { format!("{:.0}%", 100.0 * samples.spread()) } else { String::new() };
            cells.extend([row.unit.show(samples.median()), spread]);
            if index == 0 {
                cells.resize(RIGHT_ALIGNED.end, String::new());
                cells.extend(verdict(*target, &[samples.median()], |bound| row.unit.show(bound)));
            } else if let Ok(ours) = &row.probes[0].0.samples {
                cells.extend(comparison(ours, samples, *target));
            }
        }
    }
    cells
}

fn comparison(ours: &Samples, theirs: &Samples, target: Option<Target>) -> Vec<String> {
    // A machine that changes speed between rounds can leave the two medians at different speeds. Pairs show that.
    let by_round = ours.over(theirs);
    let ratios = [ours.median() / theirs.median(), by_round.median()];
    let [least, greatest] = [0.0, 1.0].map(|end| three_figures(by_round.quantile(end)));
    let mut cells = Vec::from(ratios.map(|ratio| format!("{}x", three_figures(ratio))));
    cells.push(format!("{least}-{greatest}"));
    cells.extend(verdict(target, &ratios, |bound| format!("{bound}x")));
    cells
}

fn verdict(target: Option<Target>, values: &[f64], show: impl Fn(f64) -> String) -> Vec<String> {
    let (words, bound, met) = match target {
        None => return vec![],
        Some(Target::AtMost(bound)) => ("at most", bound, values.iter().filter(|&&value| value <= bound).count()),
        Some(Target::AtLeast(bound)) => ("at least", bound, values.iter().filter(|&&value| value >= bound).count()),
    };
    let outcome = match met {
        0 => "MISSED",
        _ if met == values.len() => "met",
        _ => "unclear",
    };
    vec![format!("{words} {}", show(bound)), outcome.into()]
}
