//! The least bandwidth or the longest latency that passes, as people write them.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Threshold {
    /// In B/s or ns.
    Fixed(f64),
    /// A multiple of the typical figure.
    Relative(f64),
}

/// Links are sold in bits and measured in bytes, so a rate must say which it means.
pub fn parse_bandwidth(text: &str) -> Result<Threshold, &'static str> {
    const EXPECTED: &str = "expected a rate above 0 such as 10GB/s or 90Gb/s, or a percentage up to 100%";
    let (number, unit) = split(text).ok_or(EXPECTED)?;
    if unit == "%" {
        return if number <= 100.0 { Ok(Threshold::Relative(number / 100.0)) } else { Err(EXPECTED) };
    }
    let unit = unit.strip_suffix("/s").or(unit.strip_suffix("ps")).unwrap_or(unit);
    let bits = unit.strip_suffix("bit").or(unit.strip_suffix('b')).map(|prefix| (prefix, 0.125));
    let (prefix, bytes) = bits.or(unit.strip_suffix('B').map(|prefix| (prefix, 1.0))).ok_or(EXPECTED)?;
    let (letter, step) = prefix.strip_suffix('i').map_or((prefix, 1000_f64), |letter| (letter, 1024.0));
    let power = ["", "k", "m", "g", "t"].iter().position(|known| known.eq_ignore_ascii_case(letter)).ok_or(EXPECTED)?;
    Ok(Threshold::Fixed(number * bytes * step.powi(power as i32)))
}

pub fn parse_latency(text: &str) -> Result<Threshold, &'static str> {
    match split(text) {
        Some((number, "%")) if number >= 100.0 => Ok(Threshold::Relative(number / 100.0)),
        Some((number, "ns")) => Ok(Threshold::Fixed(number)),
        Some((number, "us" | "\u{b5}s" | "\u{3bc}s")) => Ok(Threshold::Fixed(number * 1e3)),
        Some((number, "ms")) => Ok(Threshold::Fixed(number * 1e6)),
        Some((number, "s")) => Ok(Threshold::Fixed(number * 1e9)),
        _ => Err("expected a time above 0 such as 800ns, 5us or 1ms, or a percentage from 100%"),
    }
}

/// A positive number, small enough to scale, and what follows it.
fn split(text: &str) -> Option<(f64, &str)> {
    let text = text.trim();
    let (number, unit) = text.split_at(text.find(|letter: char| !letter.is_ascii_digit() && letter != '.')?);
    Some((number.parse().ok().filter(|&number| number > 0.0 && number < 1e18)?, unit.trim_start()))
}

#[cfg(test)]
mod tests {
    use super::Threshold::{Fixed, Relative};
    use super::*;

    #[test]
    fn bits_and_bytes_are_told_apart() {
        for text in ["10GB/s", " 10 GB ", "10000MBps", "80Gb/s", "80gbit", "80 Gbps", "80Gbit/s", "0.01TB/s"] {
            assert_eq!(parse_bandwidth(text), Ok(Fixed(1e10)), "{text}");
        }
        assert_eq!(parse_bandwidth("2MiB/s"), Ok(Fixed(2097152.0)));
        assert_eq!(parse_bandwidth("80%"), Ok(Relative(0.8)));
    }

    #[test]
    fn what_is_ambiguous_or_cannot_pass_is_refused() {
        for text in ["", "100", "100G", "0GB/s", "-1GB/s", "GB/s", "1,5GB/s", "1.2.3GB/s", "101%", "5us", "1PB/s"] {
            assert!(parse_bandwidth(text).is_err(), "{text}");
        }
        for text in ["5", "0us", "99%", "5GB/s", "infs"] {
            assert!(parse_latency(text).is_err(), "{text}");
        }
    }

    #[test]
    fn times_become_nanoseconds() {
        assert_eq!(["2500ns", "2.5 us", "2.5\u{b5}s"].map(parse_latency), [Ok(Fixed(2500.0)); 3]);
        assert_eq!(parse_latency("150%"), Ok(Relative(1.5)));
    }
}
