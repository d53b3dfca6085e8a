//! Reads one line of a host file, or one list from a command line: hosts, with their user and counts.

use super::pattern::{Pattern, is_digits, is_ipv6, is_name_letter};
use super::quote;
use crate::base::settings::table::MAX_RANKS;

pub(super) struct Entry {
    pub pattern: Pattern,
    pub user: Option<String>,
    pub slots: Option<u64>,
    pub max_slots: Option<u64>,
}

/// Hosts between commas or spaces, each with an optional `:COUNT`.
pub(super) fn parse_list(text: &str) -> Result<Vec<Entry>, String> {
    split(text, |letter| letter == ',' || letter.is_whitespace()).map(Entry::parse).collect()
}

/// One host or pattern with its attributes, or several between commas, or nothing.
pub(super) fn parse_line(line: &str) -> Result<Vec<Entry>, String> {
    let mut words = words(line.split('#').next().unwrap_or_default());
    if is_grid_engines(&words) {
        words.truncate(2);
    }
    let Some((hosts, attributes)) = words.split_first() else { return Ok(vec![]) };
    let mut entries = parse_list(hosts)?;
    match (&mut entries[..], attributes.first()) {
        (_, None) => {}
        ([entry], _) => attributes.iter().try_for_each(|word| entry.apply(word))?,
        (_, Some(word)) => return Err(format!("it is not clear which host {} is for: give each a line", quote(word))),
    }
    if let [Entry { slots: Some(slots), max_slots: Some(most), .. }] = entries[..]
        && slots > most
    {
        return Err(format!("{slots} slots are more than max_slots={most}"));
    }
    Ok(entries)
}

/// `n1 2 all.q@n1 UNDEFINED`: a host, its slots, its queue, and the cores to bind to. A second host, as in `n1 2 me@n2`,
/// must not pass for a queue.
fn is_grid_engines(words: &[String]) -> bool {
    let ([host, slots, queue] | [host, slots, queue, _]) = words else { return false };
    let short = |name: &str| name.split('.').next().unwrap_or_default().to_ascii_lowercase();
    let is_binding = |word: &String| {
        ["UNDEFINED", "<NULL>"].contains(&&*word.to_ascii_uppercase())
            || word.split([',', ':', '-']).all(is_digits) && word.contains([',', '-'])
    };
    let is_own_queue = queue.split_once('@').is_some_and(|(_, at)| short(at) == short(host));
    is_digits(slots)
        && !words.iter().any(|word| word.contains('='))
        && (is_own_queue || words.get(3).is_some_and(is_binding))
}

/// Splits at spaces, except those that people put around `=`, a comma or a count's `:`.
fn words(line: &str) -> Vec<String> {
    let mut words: Vec<String> = vec![];
    for word in split(line, char::is_whitespace) {
        let is_open = |last: &str| last.ends_with(['=', ',']) || last.ends_with(':') && !last.ends_with("::");
        let continues = word.starts_with(['=', ',']) || word.starts_with(':') && !word.starts_with("::");
        match words.last_mut() {
            // After an IPv6 address, a colon and a number would make another address.
            Some(last) if word.starts_with(':') && last.contains(':') && !last.ends_with(']') => {
                words.push(word.into())
            }
            Some(last) if continues || is_open(last) => last.push_str(word),
            _ => words.push(word.into()),
        }
    }
    words
}

/// The pieces between separators that stand outside brackets.
fn split(text: &str, is_separator: fn(char) -> bool) -> impl Iterator<Item = &str> {
    let mut inside = false;
    let ends_piece = move |letter| {
        inside = letter == '[' || inside && letter != ']';
        !inside && is_separator(letter)
    };
    text.split(ends_piece).filter(|piece| !piece.is_empty())
}

impl Entry {
    /// `[USER@]HOST[:COUNT]`
    pub fn parse(word: &str) -> Result<Entry, String> {
        let (user, host) = word.rsplit_once('@').map_or((None, word), |(user, host)| (Some(user), host));
        let (host, slots) = match host.rsplit_once(':') {
            _ if is_ipv6(host) || is_ipv6(unbracket(host)) => (host, None),
            Some((name, slots)) if !name.contains(':') || name.starts_with('[') => (name, Some(slots)),
            Some(_) => {
                return Err(format!("{} is not HOST:COUNT, an IPv6 address or [ADDRESS]:COUNT", quote(host)));
            }
            None => (host, None),
        };
        Ok(Entry {
            pattern: Pattern::parse(if is_ipv6(unbracket(host)) { unbracket(host) } else { host })?,
            user: user.map(parse_user).transpose()?,
            slots: slots.map(parse_count).transpose()?,
            max_slots: None,
        })
    }

    fn apply(&mut self, word: &str) -> Result<(), String> {
        let (name, value) = match word.split_once('=') {
            Some(pair) => pair,
            None if is_digits(word) => ("slots", word),
            None => {
                return Err(format!("{} follows a host: give each host a line, and a count as slots=4", quote(word)));
            }
        };
        match name.to_ascii_lowercase().as_str() {
            "slots" | "cpu" | "count" => set(&mut self.slots, parse_count(value)?, "counts"),
            "max_slots" | "max-slots" => set(&mut self.max_slots, parse_count(value)?, "values of max_slots"),
            "user" | "username" => set(&mut self.user, parse_user(value)?, "users"),
            // Hydra's, which we do without. A value with `=` is an empty one that has swallowed the next word.
            "binding" | "ifhn" if !value.contains('=') => Ok(()),
            _ => Err(format!("{} is none of slots=, max_slots=, user=, binding= and ifhn=", quote(word))),
        }
    }
}

fn set<T: PartialEq>(field: &mut Option<T>, value: T, plural: &str) -> Result<(), String> {
    if field.as_ref().is_some_and(|earlier| *earlier != value) {
        return Err(format!("the host is given two different {plural}"));
    }
    *field = Some(value);
    Ok(())
}

fn unbracket(text: &str) -> &str {
    text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text)
}

pub(super) fn parse_count(text: &str) -> Result<u64, String> {
    let count = text.parse().ok().filter(|count| is_digits(text) && (1..=MAX_RANKS as u64).contains(count));
    count.ok_or_else(|| format!("a count is a whole number from 1 to {MAX_RANKS}, not {}", quote(text)))
}

/// A directory service's names have an `@` of their own.
fn parse_user(text: &str) -> Result<String, String> {
    let starts_well = text.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_');
    if starts_well && text.len() <= 64 && text.chars().all(|letter| is_name_letter(letter) || letter == '@') {
        return Ok(text.into());
    }
    Err(format!("{} is not a user name", quote(text)))
}
