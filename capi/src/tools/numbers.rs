//! Reads and writes numbers and sizes as GASNet's users spell them.

/// Powers of 1,024, whichever way they are written.
const UNITS: [&str; 6] = ["B", "KB", "MB", "GB", "TB", "PB"];

/// A decimal or `0x` number. A `unit` other than 0 makes it a size, which may have a fraction and a unit of its own.
pub fn parse_int(text: &str, unit: u64) -> Option<i64> {
    let text = text.trim().to_ascii_uppercase();
    let (sign, text) = text.strip_prefix('-').map_or((1, text.trim_start_matches('+')), |rest| (-1, rest));
    let (radix, text) = text.strip_prefix("0X").map_or((10, text), |rest| (16, rest));
    let end = text.find(|letter: char| !letter.is_digit(radix) && letter != '.').unwrap_or(text.len());
    let (digits, suffix) = (&text[..end], text[end..].trim_start());
    let unit = match suffix {
        "" => i128::from(unit.max(1)),
        _ if unit == 0 => return None,
        _ => {
            let spellings = |name: &str| [name.into(), name[..1].into(), name.replace('B', "IB")];
            1 << (10 * UNITS.iter().position(|name| spellings(name).contains(&suffix.to_owned()))?)
        }
    };
    let magnitude = match i128::from_str_radix(digits, radix) {
        Ok(whole) => whole.checked_mul(unit)?,
        Err(_) if radix == 10 => (digits.parse::<f64>().ok()? * unit as f64) as i128,
        Err(_) => return None,
    };
    (sign * magnitude).try_into().ok()
}

/// A real number, or a fraction such as `3/8`.
pub fn parse_real(text: &str) -> Option<f64> {
    let (above, below) = text.split_once('/').unwrap_or((text, "1"));
    Some(above.trim().parse::<f64>().ok()? / below.trim().parse::<f64>().ok()?).filter(|value| value.is_finite())
}

/// A size is in the largest unit that divides it, so that it reads back as itself.
pub(super) fn show(value: i64, is_size: bool) -> String {
    if !is_size {
        return value.to_string();
    }
    let power = if value == 0 { 0 } else { (value.trailing_zeros() as usize / 10).min(UNITS.len() - 1) };
    format!("{} {}", value >> (10 * power), UNITS[power])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_their_own_unit_before_the_default() {
        let cases = [("12", 0, 12), (" -0x1F", 0, -31), ("2", 1024, 2048), ("1.5 gb", 7, 3 << 29), ("4KiB", 1, 4096)];
        for (text, unit, value) in cases.into_iter().chain([("128.0MB", 1, 128 << 20), ("3m", 1, 3 << 20)]) {
            assert_eq!(parse_int(text, unit), Some(value), "{text}");
        }
    }

    #[test]
    fn what_is_no_number_or_does_not_fit_is_refused() {
        for (text, unit) in [("", 1), ("MB", 1), ("4K", 0), ("1.2.3", 1), ("5 cows", 1), ("9999999PB", 1), ("é", 1)] {
            assert_eq!(parse_int(text, unit), None, "{text}");
        }
        assert_eq!([parse_real("3/8"), parse_real("-1e4"), parse_real("1/0")], [Some(0.375), Some(-1e4), None]);
    }

    #[test]
    fn a_size_reads_back_as_itself() {
        for value in [0, 1, -2048, 1025, 3 << 30, i64::MAX, i64::MIN] {
            assert_eq!(parse_int(&show(value, true), 99), Some(value));
        }
    }
}
