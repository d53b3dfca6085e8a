//! Prints a report as medians, spreads and ratios beside their targets.

use std::collections::HashSet;

use super::probe::Failure;
use super::report::{Figure, Report};
use super::rows::{Other, Row, Target};
use super::samples::three_figures;
use super::verdict::{NEAR_BARE, Side, Standing, Verdict};

const HEADINGS: [&str; 11] =
    ["row", "measured", "median", "spread", "of", "ratio", "paired", "range", "target", "", "rule"];
const RIGHT_ALIGNED: std::ops::Range<usize> = 2..8;
const OF: usize = 4;
const TARGET: usize = 8;
const STANDING: usize = 9;
const RULE: usize = 10;

type Line = Vec<String>;

pub fn print(report: &Report) {
    let mut lines = vec![HEADINGS.map(String::from).to_vec()];
    lines.extend(report.rows.iter().flat_map(lines_of));
    let cells = |column: usize| lines.iter().filter_map(move |line| line.get(column));
    let widths: Vec<usize> =
        (0..HEADINGS.len()).map(|column| cells(column).map(String::len).max().unwrap_or(0)).collect();
    println!("{}\n", report.title);
    for line in &lines {
        let cells = line.iter().zip(&widths).enumerate().map(|(column, (cell, &width))| {
            if RIGHT_ALIGNED.contains(&column) { format!("{cell:>width$}") } else { format!("{cell:<width$}") }
        });
        println!("{}", cells.collect::<Vec<_>>().join("  ").trim_end());
    }
    let [met, unclear, missed] = [Standing::Met, Standing::Unclear, Standing::Missed]
        .map(|standing| cells(STANDING).filter(|cell| *cell == word(standing)).count());
    println!("\nTargets: {met} met, {unclear} unclear, {missed} missed.");
    println!("spread: half the distance between the quartiles. ratio: our median over theirs.");
    println!("paired, range: the median and extremes of the ratios within rounds. unclear: ratio and paired disagree.");
    if cells(RULE).skip(1).any(|rule| !rule.is_empty()) {
        println!("rule: what decided, where the ratio did not.");
        println!("  spread: slower, but by less than the larger of the two spreads.");
        println!("  bare: a latency within {NEAR_BARE}x of the bare machine's meets any target against a peer.");
    }
    explain_failures(report);
}

fn explain_failures(report: &Report) {
    let mut explained = HashSet::new();
    for row in &report.rows {
        for Figure { label, samples } in row.all_figures() {
            if let Err(Failure::Absent(why) | Failure::Broken(why)) = samples
                && explained.insert(why)
            {
                println!("{}, {label}: {why}", row.name);
            }
        }
    }
}

fn lines_of(row: &Row<Figure>) -> Vec<Line> {
    let mut lines = Vec::new();
    for (figure, target) in &row.ours {
        let mut line = figure_cells(row, figure);
        if let (Ok(samples), Some(target)) = (&figure.samples, *target) {
            line.resize(TARGET, String::new());
            let verdict = Verdict::of_figure(row.unit, samples, target);
            line.extend(verdict_cells(target, verdict, |bound| row.unit.show(bound)));
        }
        lines.push(line);
    }
    for other in &row.others {
        let mut comparisons = row.ours.iter().filter_map(|(ours, _)| comparison_cells(row, ours, other));
        lines.push([figure_cells(row, &other.figure), comparisons.next().unwrap_or_default()].concat());
        lines.extend(comparisons.map(|cells| [vec![String::new(); OF], cells].concat()));
    }
    if let Some(first) = lines.first_mut() {
        first[0].clone_from(&row.name);
    }
    lines
}

fn figure_cells(row: &Row<Figure>, figure: &Figure) -> Line {
    let (median, spread) = match &figure.samples {
        Err(Failure::Absent(_)) => ("absent".into(), String::new()),
        Err(Failure::Broken(_)) => ("FAILED".into(), String::new()),
        Ok(samples) if samples.0.len() == 1 => (row.unit.show(samples.median()), String::new()),
        Ok(samples) => (row.unit.show(samples.median()), format!("{:.0}%", 100.0 * samples.spread())),
    };
    vec![String::new(), figure.label.clone(), median, spread]
}

fn comparison_cells(row: &Row<Figure>, ours: &Figure, other: &Other<Figure>) -> Option<Line> {
    let target = other.target.filter(|_| other.binds.contains(&ours.label));
    let (ours, theirs) = (side(ours)?, side(&other.figure)?);
    let [least, greatest] = [0.0, 1.0].map(|end| three_figures(ours.samples.over(theirs.samples).quantile(end)));
    let mut cells = vec![ours.label.strip_prefix("farside ").unwrap_or_default().into()];
    cells.extend(ours.samples.ratios(theirs.samples).map(|ratio| format!("{}x", three_figures(ratio))));
    cells.push(format!("{least}-{greatest}"));
    if let Some(target) = target {
        cells.extend(verdict_cells(target, Verdict::of_ratio(row, ours, theirs, target), |bound| format!("{bound}x")));
    }
    Some(cells)
}

fn side(figure: &Figure) -> Option<Side<'_>> {
    Some(Side { label: &figure.label, samples: figure.samples.as_ref().ok()? })
}

fn verdict_cells(target: Target, verdict: Verdict, show: impl Fn(f64) -> String) -> [String; 3] {
    let target = match target {
        Target::AtMost(bound) => format!("at most {}", show(bound)),
        Target::AtLeast(bound) => format!("at least {}", show(bound)),
        Target::NoSlower => "no slower".into(),
    };
    [target, word(verdict.standing).into(), verdict.rule]
}

fn word(standing: Standing) -> &'static str {
    match standing {
        Standing::Met => "met",
        Standing::Unclear => "unclear",
        Standing::Missed => "MISSED",
    }
}
