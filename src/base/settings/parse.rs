//! Readers for the kinds of value that settings take. Each gives `None` for text that it does not accept.

use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

/// One of `choices`, in any case.
pub(crate) fn choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> Option<T> {
    choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)).map(|&(_, value)| value)
}

pub(crate) fn switch(text: &str) -> Option<bool> {
    let on = [("on", true), ("1", true), ("yes", true), ("true", true)];
    let off = [("off", false), ("0", false), ("no", false), ("false", false)];
    choice(text, &on).or_else(|| choice(text, &off))
}

pub(crate) fn number<T: FromStr + PartialOrd>(text: &str, range: RangeInclusive<T>) -> Option<T> {
    text.parse().ok().filter(|number| range.contains(number))
}

/// A size in bytes. `K`, `M`, `G` and `T` alone are powers of 1,024, as for `ulimit` and Slurm; `MB` is a million.
pub fn size(text: &str) -> Option<u64> {
    let text = text.trim();
    let bare_prefix = text.ends_with(['k', 'K', 'm', 'M', 'g', 'G', 't', 'T']);
    let size: bytesize::ByteSize = format!("{text}{}", if bare_prefix { "iB" } else { "" }).parse().ok()?;
    Some(size.as_u64()).filter(|&bytes| bytes <= isize::MAX as u64)
}

/// A positive number of seconds, short enough to add to an `Instant`.
pub(crate) fn seconds(text: &str) -> Option<Duration> {
    number(text.strip_suffix('s').unwrap_or(text).trim_end(), 1e-6..=1e9).map(Duration::from_secs_f64)
}

pub(crate) fn seconds_or_never(text: &str) -> Option<Option<Duration>> {
    choice(text, &[("never", None)]).or_else(|| seconds(text).map(Some))
}

/// `Some(None)` for "auto", else what `parse` makes of the text.
pub(crate) fn auto_or<T>(text: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<Option<T>> {
    if text.eq_ignore_ascii_case("auto") { Some(None) } else { parse(text).map(Some) }
}

/// `Some(None)` for no text, else what `parse` makes of it.
pub(crate) fn unset_or<T>(text: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<Option<T>> {
    if text.is_empty() { Some(None) } else { parse(text).map(Some) }
}

pub(crate) fn optional_text(text: &str) -> Option<Option<String>> {
    unset_or(text, |text| Some(text.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_as_people_write_them() {
        for (text, bytes) in [
            ("512M", 512 << 20),
            ("2GiB", 2 << 30),
            ("1.5 GB", 1_500_000_000),
            ("64k", 65536),
            ("4096", 4096),
            ("0", 0),
        ] {
            assert_eq!(size(text), Some(bytes), "{text}");
        }
    }

    #[test]
    fn nonsense_is_not_a_size() {
        for text in ["", "M", "-1", "lots", "1,5G", "1 2", "1e400", "99999999999999999999999", "999999999T"] {
            assert_eq!(size(text), None, "{text}");
        }
    }

    #[test]
    fn seconds_are_positive_and_finite() {
        assert_eq!(seconds("1.5s"), Some(Duration::from_millis(1500)));
        for text in ["0", "-1", "nan", "inf", "1e30", "soon"] {
            assert_eq!(seconds(text), None, "{text}");
        }
    }
}
