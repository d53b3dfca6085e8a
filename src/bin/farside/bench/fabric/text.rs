//! A survey for a person: its headline, a heat map, and who is slow.

use super::super::catalog::Benchmark;
use super::super::units;
use super::heat::{self, Cell, HeatMap};
use super::{Figure, Survey};

/// By grade. They need no colour, so a log keeps them.
const SHADES: [char; 5] = ['·', '░', '▒', '▓', '█'];
/// Up to this many ends, the cells show their figures.
const FEW: usize = 8;
const MOST_COLUMNS: usize = 48;
/// A longer list of slow hosts or pairs is cut short.
const MOST_NAMED: usize = 20;

pub fn render(survey: &Survey, colour: bool) -> String {
    let Survey { test, path, .. } = survey;
    let mut lines = vec![format!("\n{test} over {path}, {}. {}.", extent(survey), test.description())];
    let values = || survey.judged().map(|figure| figure.value);
    let [least, most] = [f64::min, f64::max].map(|pick| survey.show(values().reduce(pick).unwrap_or_default()));
    let (value, typical) = (survey.show(survey.value), survey.show(survey.typical));
    lines.push(match test {
        Benchmark::Bisection => format!("  {value} in all; flows from {least} to {most}, typically {typical}"),
        _ => format!("  median {value}; from {least} to {most}, typically {typical}"),
    });
    lines.push(String::new());
    lines.extend(heat_map(survey, colour));
    lines.push(String::new());
    let limit = limit(survey);
    match culprits(survey) {
        culprits if culprits.is_empty() => lines.push(format!("  Nothing is {limit}.")),
        culprits => {
            lines.push(format!("  {}, {limit}:", if survey.is_binding { "FAILED" } else { "Slow" }));
            lines.extend(abridged(culprits, MOST_NAMED).iter().map(|culprit| format!("    {culprit}")));
        }
    }
    lines.iter().map(|line| format!("{}\n", line.trim_end())).collect()
}

/// As in "4 hosts, 8 ranks, 1 MiB".
pub fn extent(survey: &Survey) -> String {
    let hosts = if survey.spans_hosts { format!("{} hosts", survey.ends.len()) } else { "1 host".into() };
    format!("{hosts}, {} ranks, {}", survey.ranks, units::size(survey.bytes))
}

/// As in "below 10.0 GB/s".
pub fn limit(survey: &Survey) -> String {
    format!("{} {}", if survey.is_latency() { "above" } else { "below" }, survey.show(survey.limit))
}

/// A phrase for each slow host, then for each slow pair.
pub fn culprits(survey: &Survey) -> Vec<String> {
    let blame = survey.blame();
    if blame.everything {
        let best = survey.judged().map(|figure| figure.value);
        let best = best.reduce(if survey.is_latency() { f64::min } else { f64::max }).unwrap_or_default();
        return vec![format!("everything: {} at best", survey.show(best))];
    }
    let hosts = blame.hosts.iter().map(|host| {
        let direction = match (host.sending, host.receiving) {
            (true, true) => "to and from",
            (true, false) => "from",
            (false, _) => "to",
        };
        format!("{direction} {}: {}", survey.ends[host.end], survey.show(host.value))
    });
    let pairs = blame.pairs.iter().map(|&Figure { from, to, value }| {
        format!("from {} to {}: {}", from.map_or("all", |from| &survey.ends[from]), survey.ends[to], survey.show(value))
    });
    hosts.chain(pairs).collect()
}

pub fn abridged(mut phrases: Vec<String>, most: usize) -> Vec<String> {
    if phrases.len() > most {
        let rest = phrases.split_off(most).len();
        phrases.push(format!("and {rest} more"));
    }
    phrases
}

fn heat_map(survey: &Survey, colour: bool) -> Vec<String> {
    let map = HeatMap::new(survey, MOST_COLUMNS);
    let shows_figures = survey.ends.len() <= FEW;
    let cell = |cell: &Option<Cell>| {
        let text = match cell {
            None => " ".repeat(if shows_figures { 12 } else { 2 }),
            Some(cell) if shows_figures => format!("{:>10} {}", survey.show(cell.value), SHADES[cell.grade]),
            Some(cell) => SHADES[cell.grade].to_string().repeat(2),
        };
        if colour && cell.is_some_and(|cell| cell.is_slow) { format!("\x1b[31m{text}\x1b[0m") } else { text }
    };
    let numbers = 0..map.columns.len();
    let heading: String = match shows_figures {
        true => numbers.map(|number| format!("{number:>10}  ")).collect(),
        false => numbers.step_by(4).map(|number| format!("{number:<8}")).collect(),
    };
    let width = map.rows.iter().map(|(name, _)| name.chars().count()).max().unwrap_or(0);
    let mut lines = vec![format!("  {:width$}    {heading}", "")];
    for (number, (name, cells)) in map.rows.iter().enumerate() {
        let number = if number < map.columns.len() { number.to_string() } else { String::new() };
        lines.push(format!("  {name:width$} {number:>2} {}", String::from_iter(cells.iter().map(cell))));
    }
    let legend: Vec<_> = SHADES.iter().zip(heat::legend()).map(|(shade, range)| format!("{shade} {range}")).collect();
    lines.push(format!("  {} Of the typical speed: {}", map.caption(), legend.join("  ")));
    lines
}

#[cfg(test)]
mod tests {
    use super::super::tests::simulate;
    use super::*;

    #[test]
    fn one_slow_pair_among_many_hosts_shows_in_a_map_that_fits_a_terminal() {
        let survey =
            simulate(Benchmark::AllPairs, 200, |flow, _| if (flow.from, flow.to) == (7, 151) { 1 } else { 100 });
        let text = render(&survey, false);
        let rows: Vec<&str> = text.lines().filter(|line| line.starts_with("  n")).collect();
        assert!(rows.len() == 40 && rows.iter().all(|row| row.chars().count() <= 120), "{text}");
        let dark: Vec<_> = rows.iter().filter(|row| row.contains('█')).collect();
        assert_eq!(dark, [&format!("  n5    1 {}██{}", "··".repeat(30), "··".repeat(9))]);
        assert!(text.ends_with("Slow, below 70.0 B/s:\n    from n7 to n151: 1.00 B/s\n"), "{text}");
    }
}
