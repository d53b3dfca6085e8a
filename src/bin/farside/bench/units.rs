//! The units of results, and how figures and sizes are written for people.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Nanoseconds,
    OperationsPerSecond,
    BytesPerSecond,
}

impl Unit {
    /// The unit of CSV and JSON values.
    pub fn symbol(self) -> &'static str {
        self.ladder()[0]
    }

    /// Multiples of the unit, each a thousand times the last.
    fn ladder(self) -> &'static [&'static str] {
        match self {
            Unit::Nanoseconds => &["ns", "us", "ms", "s"],
            Unit::OperationsPerSecond => &["op/s", "kop/s", "Mop/s", "Gop/s"],
            Unit::BytesPerSecond => &["B/s", "kB/s", "MB/s", "GB/s", "TB/s"],
        }
    }

    /// `value` in the largest multiple that leaves it at 1 or more, and that multiple's symbol.
    pub fn scale(self, mut value: f64) -> (f64, &'static str) {
        let mut ladder = self.ladder();
        while value >= 999.5 && ladder.len() > 1 {
            value /= 1000.0;
            ladder = &ladder[1..];
        }
        (value, ladder[0])
    }

    /// `value` to three figures, and its symbol.
    pub fn show(self, value: f64) -> (String, &'static str) {
        let (value, symbol) = self.scale(value);
        let decimals = [99.95, 9.995].iter().filter(|&&bound| value < bound).count();
        (format!("{value:.decimals$}"), symbol)
    }
}

/// A figure as CSV and JSON have it.
pub fn rounded(value: f64) -> f64 {
    (value * 1000.0).round() / 1000.0
}

/// A size, exactly.
pub fn size(bytes: usize) -> String {
    let multiples = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    let whole = multiples.into_iter().find(|&(shift, _)| bytes > 0 && bytes.trailing_zeros() >= shift);
    let (shift, symbol) = whole.unwrap_or((0, "B"));
    format!("{} {symbol}", bytes >> shift)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_keep_three_digits() {
        for (value, digits, symbol) in
            [(2.345_1, "2.35", "ns"), (9.999, "10.0", "ns"), (999.7, "1.00", "us"), (123_456.0, "123", "us")]
        {
            assert_eq!(Unit::Nanoseconds.show(value), (digits.into(), symbol));
        }
    }

    #[test]
    fn sizes_are_never_rounded() {
        assert_eq!([0, 1025, 65536, 3 << 20].map(size), ["0 B", "1025 B", "64 KiB", "3 MiB"]);
    }
}
