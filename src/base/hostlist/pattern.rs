//! A host's name or address, or many names in Slurm's notation, such as `rack[0-1]_blade[01-04,07]`.
//!
//! Names reach ssh's command line, and from there perhaps a `ProxyCommand`, so only harmless characters pass.

use std::net::Ipv6Addr;

use super::quote;

/// The longest name that DNS has.
const MAX_NAME: usize = 253;

pub(super) struct Pattern(Vec<Part>);

enum Part {
    Text(String),
    Numbers(Vec<Run>),
}

struct Run {
    first: u64,
    count: u64,
    /// Numbers are padded with zeros to this many digits.
    width: usize,
}

impl Pattern {
    pub fn parse(text: &str) -> Result<Pattern, String> {
        if is_ipv6(text) {
            return Ok(Pattern(vec![Part::Text(text.into())]));
        }
        let refuse = |why: &str| format!("{} is not a host name: {why}", quote(text));
        let (mut parts, mut rest, mut longest) = (vec![], text, 0);
        while !rest.is_empty() {
            if let Some(opened) = rest.strip_prefix('[') {
                let (inside, after) = opened.split_once(']').ok_or_else(|| refuse("its [ is not closed"))?;
                let runs = inside.split(',').map(Run::parse).collect::<Result<Vec<_>, _>>().map_err(refuse)?;
                longest += runs.iter().map(|run| run.spell(run.count - 1).len()).max().unwrap_or(0);
                parts.push(Part::Numbers(runs));
                rest = after;
            } else {
                let (plain, after) = rest.split_at(rest.find('[').unwrap_or(rest.len()));
                if let Some(odd) = plain.chars().find(|&letter| !is_name_letter(letter)) {
                    return Err(refuse(&format!("it contains {odd:?}")));
                }
                longest += plain.len();
                parts.push(Part::Text(plain.into()));
                rest = after;
            }
        }
        let is_number = |part: &Part| !matches!(part, Part::Text(text) if !is_digits(text));
        match text.chars().next() {
            None => Err("a host name is missing".into()),
            Some(first @ ('-' | '.')) => Err(refuse(&format!("it starts with {first:?}"))),
            _ if parts.iter().all(is_number) => Err(refuse("it is only a number")),
            _ if longest > MAX_NAME => Err(refuse("it is longer than 253 characters")),
            _ => Ok(Pattern(parts)),
        }
    }

    /// How many names it stands for, or `u64::MAX` if more.
    pub fn count(&self) -> u64 {
        self.0.iter().fold(1, |names, part| match part {
            Part::Text(_) => names,
            Part::Numbers(runs) => names.saturating_mul(runs.iter().fold(0, |sum, run| run.count.saturating_add(sum))),
        })
    }

    /// Its names, with the last number changing fastest.
    pub fn names(&self) -> Vec<String> {
        self.0.iter().fold(vec![String::new()], |mut names, part| match part {
            Part::Text(text) => {
                names.iter_mut().for_each(|name| name.push_str(text));
                names
            }
            Part::Numbers(runs) => {
                let numbers: Vec<_> = runs.iter().flat_map(|run| (0..run.count).map(|at| run.spell(at))).collect();
                names.iter().flat_map(|name| numbers.iter().map(move |number| name.clone() + number)).collect()
            }
        })
    }
}

impl Run {
    fn parse(text: &str) -> Result<Run, &'static str> {
        let (low, high) = text.split_once('-').unwrap_or((text, text));
        let (low, high) = (low.trim(), high.trim());
        if !is_digits(low) || !is_digits(high) {
            return Err("brackets hold numbers and ranges, as in [1-4,7]");
        }
        let (Ok(first), Ok(last), ..=MAX_NAME) = (low.parse::<u64>(), high.parse::<u64>(), low.len()) else {
            return Err("a number is too long");
        };
        let count = last.checked_sub(first).ok_or("a range runs backwards")?.saturating_add(1);
        let run = Run { first, count, width: low.len() };
        if format!("{last:00$}", run.width) != high {
            return Err("the ends of a range are padded differently");
        }
        Ok(run)
    }

    fn spell(&self, index: u64) -> String {
        format!("{:01$}", self.first + index, self.width)
    }
}

/// Whether it is an IPv6 address, perhaps with an interface as in `fe80::1%eth0`.
pub(super) fn is_ipv6(text: &str) -> bool {
    let (address, zone) = text.split_once('%').unwrap_or((text, "none"));
    address.parse::<Ipv6Addr>().is_ok() && (1..16).contains(&zone.len()) && zone.chars().all(is_name_letter)
}

pub(super) fn is_name_letter(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || matches!(letter, '-' | '.' | '_')
}

pub(super) fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}
