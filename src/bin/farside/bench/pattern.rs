//! The data that benchmarks move. Each byte depends on its offset, so a lost, short or misplaced copy shows.

use farside::{Error, ErrorCode, Result, tools};

#[derive(Clone, Copy)]
pub enum Pattern {
    /// What a source holds.
    Sent,
    /// What a destination holds beforehand. It differs from `Sent` in every byte.
    Stale,
}

impl Pattern {
    /// Writes the pattern as it is from `offset`, a multiple of 8.
    pub fn fill(self, offset: usize, bytes: &mut [u8]) {
        let word = |index: usize| {
            let word = (index as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            match self {
                Pattern::Sent => word.to_be_bytes(),
                Pattern::Stale => (!word).to_be_bytes(),
            }
        };
        let (words, rest) = bytes.as_chunks_mut();
        words.iter_mut().zip(offset / 8..).for_each(|(bytes, index)| *bytes = word(index));
        rest.copy_from_slice(&word(offset / 8 + words.len())[..rest.len()]);
    }
}

/// Checks that `found`, which lies at `offset` on `rank`, is what was sent.
pub fn check(rank: usize, offset: usize, found: &[u8]) -> Result<()> {
    const PIECE: usize = 4096;
    let mut expected = [0; PIECE];
    for (found, offset) in found.chunks(PIECE).zip((offset..).step_by(PIECE)) {
        let expected = &mut expected[..found.len()];
        Pattern::Sent.fill(offset, expected);
        if found != expected {
            let index = found.iter().zip(&*expected).take_while(|(found, expected)| found == expected).count();
            let (offset, found, expected) = (offset + index, found[index], expected[index]);
            return Err(wrong_data(format!("byte {offset} on rank {rank} is {found:#04x}, not {expected:#04x}")));
        }
    }
    Ok(())
}

pub fn wrong_data(summary: String) -> Error {
    let fix = "run `farside doctor`; if the hardware is sound, report this with the output of `farside info`";
    tools::error(ErrorCode::WrongData, summary, Some(fix))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(pattern: Pattern, offset: usize, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        pattern.fill(offset, &mut bytes);
        bytes
    }

    #[test]
    fn one_wrong_byte_is_named() {
        let mut bytes = filled(Pattern::Sent, 64, 10_003);
        assert_eq!(check(3, 64, &bytes), Ok(()));
        bytes[10_002] ^= 1;
        let error = check(3, 64, &bytes).unwrap_err().to_string();
        assert!(error.starts_with("WRONG_DATA: byte 10066 on rank 3 is"), "{error}");
    }

    #[test]
    fn data_that_never_came_or_went_elsewhere_is_wrong() {
        assert!(check(0, 0, &filled(Pattern::Stale, 0, 1)).is_err());
        assert!(check(0, 0, &filled(Pattern::Sent, 64, 1)).is_err());
    }
}
