//! Writes many host names briefly, in the form that `--hosts` and Slurm read.

/// As in "node[01-03,07],login". Only neighbours in the list are joined, so its order is kept.
pub fn condense<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let names: Vec<Name<'_>> = names.into_iter().map(Name::new).collect();
    let family = |names: &[Name<'_>]| match names {
        [Name { before, digits, after }] => format!("{before}{digits}{after}"),
        _ => {
            let run = |run: &[Name<'_>]| match run {
                [first, .., last] => format!("{}-{}", first.digits, last.digits),
                _ => run[0].digits.to_owned(),
            };
            let runs: Vec<String> = names.chunk_by(Name::precedes).map(run).collect();
            format!("{}[{}]{}", names[0].before, runs.join(","), names[0].after)
        }
    };
    Vec::from_iter(names.chunk_by(Name::is_like).map(family)).join(",")
}

/// A name, split at the last number of its first label. An address has no such number.
struct Name<'a> {
    before: &'a str,
    digits: &'a str,
    after: &'a str,
}

impl Name<'_> {
    fn new(name: &str) -> Name<'_> {
        let is_address = name.contains(':') || name.parse::<std::net::IpAddr>().is_ok();
        let label = name.split('.').next().filter(|_| !is_address).unwrap_or("");
        let end = label.trim_end_matches(|letter: char| !letter.is_ascii_digit()).len();
        let start = label[..end].trim_end_matches(|letter: char| letter.is_ascii_digit()).len();
        Name { before: &name[..start], digits: &name[start..end], after: &name[end..] }
    }

    fn is_like(&self, next: &Self) -> bool {
        !self.digits.is_empty() && !next.digits.is_empty() && (self.before, self.after) == (next.before, next.after)
    }

    fn precedes(&self, next: &Self) -> bool {
        let following = self.digits.parse::<u32>().map(|number| u64::from(number) + 1);
        following.is_ok_and(|number| next.digits == format!("{number:00$}", self.digits.len()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_become_ranges_and_padding_matters() {
        for (names, expected) in [
            ("n01 n02 n03 n07 login", "n[01-03,07],login"),
            ("n9 n10 n011", "n[9-10,011]"),
            ("r1n1.site r1n2.site r2n1.site", "r1n[1-2].site,r2n1.site"),
            ("10.0.0.1 10.0.0.2 fd00::1 fd00::2 a b", "10.0.0.1,10.0.0.2,fd00::1,fd00::2,a,b"),
        ] {
            assert_eq!(condense(names.split(' ')), expected);
        }
    }
}
