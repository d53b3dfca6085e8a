//! Reads the `NAME=VALUE` lines of a settings file, as editors save them and as shell habits write them.

use std::fs::File;
use std::io::Read;

use crate::base::error::{Error, ErrorCode, Result};

/// Keeps a wrong path, such as a device or a core file, from filling memory.
const MAX_BYTES: u64 = 1 << 20;

#[derive(Debug, PartialEq)]
pub(super) struct Line {
    pub number: usize,
    pub name: String,
    pub value: String,
}

pub(super) fn read(path: &str) -> Result<Vec<Line>> {
    let refuse = |why: String| Error::new(ErrorCode::BadSetting, format!("FARSIDE_CONFIG file {path}: {why}"));
    let mut text = String::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_string(&mut text))
        .map_err(|cause| refuse(cause.to_string()))?;
    if text.len() as u64 > MAX_BYTES {
        return Err(refuse("larger than 1 MiB".into()));
    }
    parse(&text).map_err(refuse)
}

fn parse(text: &str) -> Result<Vec<Line>, String> {
    let mut lines: Vec<Line> = Vec::new();
    for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").split(['\n', '\r'])) {
        let line = line.trim();
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let line = line.strip_prefix("export").filter(|rest| rest.starts_with(char::is_whitespace)).unwrap_or(line);
        let (name, value) = line.split_once('=').ok_or_else(|| format!("line {number} is not NAME=VALUE"))?;
        let name = name.trim();
        let value = unquote(value).ok_or_else(|| format!("line {number} has unbalanced quotes"))?;
        if let Some(earlier) = lines.iter().find(|earlier| earlier.name == name && earlier.value != value) {
            return Err(format!("lines {} and {number} give {name} different values", earlier.number));
        }
        lines.push(Line { number, name: name.to_owned(), value: value.to_owned() });
    }
    Ok(lines)
}

/// The value without its quotes or trailing comment. As in a shell, a comment starts a word.
fn unquote(value: &str) -> Option<&str> {
    let trimmed = value.trim();
    let Some(quote) = trimmed.chars().next().filter(|first| ['"', '\''].contains(first)) else {
        let comment = value.match_indices('#').find(|&(at, _)| value[..at].ends_with(char::is_whitespace));
        return Some(value[..comment.map_or(value.len(), |(at, _)| at)].trim());
    };
    let (inside, rest) = trimmed[1..].split_once(quote)?;
    (rest.is_empty() || rest.trim_start().starts_with('#')).then_some(inside)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_usual_spelling_gives_the_same_value() {
        for text in [
            "A=1.5 GB",
            "\u{feff}A=1.5 GB\r\n",
            "# note\r\rA=1.5 GB\r",
            "\n\t A\t= 1.5 GB  # why\n",
            "export A=\"1.5 GB\"",
            "A='1.5 GB' # why",
        ] {
            let lines = parse(text).unwrap();
            assert_eq!((lines.len(), &*lines[0].name, &*lines[0].value), (1, "A", "1.5 GB"), "{text:?}");
        }
        assert_eq!(parse("A=x#y").unwrap()[0].value, "x#y");
    }

    #[test]
    fn ambiguous_lines_are_refused_by_number() {
        assert_eq!(parse("A=1\nB").unwrap_err(), "line 2 is not NAME=VALUE");
        assert_eq!(parse("A=\"1").unwrap_err(), "line 1 has unbalanced quotes");
        assert_eq!(parse("A=1\r\nA=2").unwrap_err(), "lines 1 and 2 give A different values");
    }
}
