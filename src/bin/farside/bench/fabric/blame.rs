//! Explains a survey's slow figures by as few causes as it can: slow hosts first, then the pairs that are left.

use serde_json::{Value, json};

use super::super::units::rounded;
use super::survey::{Figure, Survey, quantile};

#[derive(Default)]
pub struct Blame {
    /// Nothing passed, so nobody stands out, and the lists are empty.
    pub everything: bool,
    pub hosts: Vec<SlowHost>,
    /// The slow figures that no host explains, worst first.
    pub pairs: Vec<Figure>,
}

pub struct SlowHost {
    pub end: usize,
    pub sending: bool,
    pub receiving: bool,
    /// The median of its slow figures.
    pub value: f64,
}

/// The figures out of one end, or into it, that are not yet explained.
#[derive(Clone, Default)]
struct Side {
    figures: Vec<usize>,
    open: usize,
    slow: usize,
}

impl Survey {
    /// The limit and who misses it, as fields of JSON.
    pub fn verdict(&self) -> [(&'static str, Value); 4] {
        let (blame, name) = (self.blame(), |end: usize| &self.ends[end]);
        let host = |it: &SlowHost| {
            let (host, value) = (name(it.end), rounded(it.value));
            json!({ "host": host, "sending": it.sending, "receiving": it.receiving, "value": value })
        };
        let pair = |it: &Figure| json!({ "from": it.from.map(name), "to": name(it.to), "value": rounded(it.value) });
        [
            ("typical", json!(rounded(self.typical))),
            ("limit", json!(rounded(self.limit))),
            ("slow_hosts", blame.hosts.iter().map(host).collect()),
            ("slow_pairs", blame.pairs.iter().map(pair).collect()),
        ]
    }

    /// A host is slow if more than two thirds of the figures out of it, or into it, are. Those then count against no
    /// other host, so the sound partners of several slow hosts stay clear.
    pub fn blame(&self) -> Blame {
        let figures: Vec<&Figure> = self.judged().collect();
        if figures.iter().all(|figure| self.is_slow(figure)) {
            return Blame { everything: true, ..Blame::default() };
        }
        let sides_of = |figure: &Figure| figure.from.map(|from| 2 * from).into_iter().chain([2 * figure.to + 1]);
        let mut sides = vec![Side::default(); 2 * self.ends.len()];
        for (index, figure) in figures.iter().enumerate() {
            for side in sides_of(figure) {
                sides[side].figures.push(index);
                sides[side].open += 1;
                sides[side].slow += usize::from(self.is_slow(figure));
            }
        }
        // One figure cannot tell its two ends apart, unless it is a total into one.
        let fewest = if figures[0].from.is_none() { 1 } else { 2 };
        let (mut explained, mut guilty) = (vec![false; figures.len()], vec![false; sides.len()]);
        while let Some(worst) = worst_side(&sides, fewest) {
            guilty[worst] = true;
            for index in sides[worst].figures.clone() {
                if !std::mem::replace(&mut explained[index], true) {
                    for side in sides_of(figures[index]) {
                        sides[side].open -= 1;
                        sides[side].slow -= usize::from(self.is_slow(figures[index]));
                    }
                }
            }
        }
        // What is left of a slow host's other direction is its fault too, however little that is.
        for (index, figure) in figures.iter().enumerate().filter(|(_, figure)| self.is_slow(figure)) {
            let own = sides_of(figure).find(|&side| guilty[side ^ 1] && sides[side].slow == sides[side].open);
            if let Some(side) = own.filter(|_| !explained[index]) {
                (guilty[side], explained[index]) = (true, true);
            }
        }

        let host = |end: usize| {
            let [sending, receiving] = [guilty[2 * end], guilty[2 * end + 1]];
            let own = (2 * end..2 * end + 2).filter(|&side| guilty[side]).flat_map(|side| &sides[side].figures);
            let slow = own.map(|&index| figures[index]).filter(|figure| self.is_slow(figure));
            (sending || receiving).then(|| SlowHost {
                end,
                sending,
                receiving,
                value: quantile(slow.map(|figure| figure.value), 0.5),
            })
        };
        let left = figures.iter().zip(explained).filter(|(figure, explained)| !explained && self.is_slow(figure));
        let mut pairs: Vec<Figure> = left.map(|(&&figure, _)| figure).collect();
        pairs.sort_by(|one, other| self.merit(one.value, self.limit).total_cmp(&self.merit(other.value, self.limit)));
        Blame { everything: false, hosts: (0..self.ends.len()).filter_map(host).collect(), pairs }
    }
}

fn worst_side(sides: &[Side], fewest: usize) -> Option<usize> {
    let suspects = sides.iter().enumerate().filter(|(_, side)| side.slow >= fewest && 3 * side.slow > 2 * side.open);
    let worst = suspects.max_by(|(_, a), (_, b)| (a.slow * b.open, a.slow).cmp(&(b.slow * a.open, b.slow)));
    worst.map(|(index, _)| index)
}

#[cfg(test)]
mod tests {
    use super::super::super::catalog::Benchmark;
    use super::super::tests::simulate;

    /// The slow hosts, as "2 out in", and pairs, as "1>3".
    fn blamed(hosts: usize, is_slow: impl Fn(usize, usize) -> bool) -> Vec<String> {
        let survey = simulate(Benchmark::AllPairs, hosts, |flow, _| if is_slow(flow.from, flow.to) { 9 } else { 99 });
        let blame = survey.blame();
        let word = |applies, word| if applies { word } else { "" };
        let hosts = blame.hosts.iter();
        let hosts =
            hosts.map(|host| format!("{}{}{}", host.end, word(host.sending, " out"), word(host.receiving, " in")));
        hosts.chain(blame.pairs.iter().map(|pair| format!("{}>{}", pair.from.unwrap(), pair.to))).collect()
    }

    #[test]
    fn a_slow_host_is_named_and_its_partners_are_not() {
        for hosts in [3, 4, 5, 40] {
            assert_eq!(blamed(hosts, |from, to| from == 2 || to == 2), ["2 out in"]);
            assert_eq!(blamed(hosts, |_, to| to == 1), ["1 in"]);
            assert_eq!(blamed(hosts, |_, _| false), [""; 0]);
        }
    }

    #[test]
    fn hosts_and_pairs_are_told_apart() {
        let is_slow = |from, to| from == 0 || [from, to].contains(&5) || (from, to) == (2, 3);
        assert_eq!(blamed(8, is_slow), ["0 out", "5 out in", "2>3"]);
        assert_eq!(blamed(2, |from, _| from == 1), ["1>0"]);
    }
}
