//! Reads the `NAME=VALUE` lines of a settings file, as editors save them and as shell habits write them.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::base::error::{Error, ErrorCode, Result};

const MAX_MIB: u64 = 1;

#[derive(Debug, PartialEq)]
pub(super) struct Line {
    pub number: usize,
    pub name: String,
    pub value: String,
}

pub(super) fn read(path: &str) -> Result<Vec<Line>> {
    let lines = read_text(Path::new(path), MAX_MIB).and_then(|text| parse(&text));
    lines.map_err(|why| Error::new(ErrorCode::BadSetting, format!("FARSIDE_CONFIG file {path}: {why}")))
}

/// The text of a file that a person wrote. The limit keeps a wrong path, such as a device's, from filling memory.
/// Bytes that are not UTF-8 become U+FFFD, which does no harm in a comment.
pub(crate) fn read_text(path: &Path, most_mib: u64) -> Result<String, String> {
    let mut bytes = vec![];
    let read = File::open(path).and_then(|file| file.take((most_mib << 20) + 1).read_to_end(&mut bytes));
    if read.map_err(|cause| cause.to_string())? as u64 > most_mib << 20 {
        return Err(format!("it is larger than {most_mib} MiB"));
    }
    if bytes.contains(&0) {
        return Err("it has NUL bytes, as UTF-16 has: save it as UTF-8".into());
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Each line with its number, whatever ends it, and without space at its ends or a byte-order mark.
pub(crate) fn numbered_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = text.split('\n').flat_map(|line| line.trim_end_matches('\r').split('\r'));
    (1..).zip(lines.map(|line| line.trim_start_matches('\u{feff}').trim()))
}

fn parse(text: &str) -> Result<Vec<Line>, String> {
    let (mut lines, mut first_values) = (vec![], HashMap::new());
    for (number, line) in numbered_lines(text).filter(|(_, line)| !line.is_empty() && !line.starts_with('#')) {
        let (name, value) = assignment(line).map_err(|why| format!("line {number} {why}"))?;
        let (earlier, first_value) = *first_values.entry(name).or_insert((number, value));
        if first_value != value {
            return Err(format!("lines {earlier} and {number} give {name} different values"));
        }
        lines.push(Line { number, name: name.to_owned(), value: value.to_owned() });
    }
    Ok(lines)
}

fn assignment(line: &str) -> Result<(&str, &str), &'static str> {
    let line = line.strip_prefix("export").filter(|rest| rest.starts_with(char::is_whitespace)).unwrap_or(line);
    let is_name =
        |name: &str| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let (name, value) = line.split_once('=').filter(|(name, _)| is_name(name.trim())).ok_or("is not NAME=VALUE")?;
    let (value, quote) = unquote(value).ok_or("has quotes that do not enclose the whole value")?;
    let assigns = |word: &str| word.starts_with("FARSIDE_") && word.contains('=');
    if value.contains(char::REPLACEMENT_CHARACTER) {
        Err("has a value that is not UTF-8")
    } else if quote != Some('\'') && value.contains(['$', '`']) {
        Err("has $ or `, which only a shell expands: write the value out, or put it in single quotes")
    } else if quote.is_none() && value.split([' ', '\t', ';']).any(assigns) {
        Err("has more than one setting")
    } else {
        Ok((name.trim(), value))
    }
}

/// The value without its trailing comment, and the quotes that it was in. As in a shell, a comment starts a word.
fn unquote(value: &str) -> Option<(&str, Option<char>)> {
    const QUOTES: [char; 2] = ['"', '\''];
    let trimmed = value.trim();
    let Some(quote) = trimmed.chars().next().filter(|first| QUOTES.contains(first)) else {
        let comment = value.match_indices('#').find(|&(at, _)| value[..at].ends_with(char::is_whitespace));
        let bare = value[..comment.map_or(value.len(), |(at, _)| at)].trim();
        return (!bare.contains(QUOTES)).then_some((bare, None));
    };
    let (inside, rest) = trimmed[1..].split_once(quote)?;
    (rest.is_empty() || rest.trim_start().starts_with('#')).then_some((inside, Some(quote)))
}

/// Reads `input` as a settings file, and panics unless what it accepts reads the same when it is written out again.
#[cfg(any(test, fuzzing))]
pub fn check_settings_file(input: &[u8]) {
    let Ok(lines) = parse(&String::from_utf8_lossy(input)) else { return };
    let write = |line: &Line| {
        let quote = if line.value.contains('\'') { '"' } else { '\'' };
        format!("export\t{} = {quote}{}{quote} # note\r\n", line.name, line.value)
    };
    let again = parse(&format!("\u{feff}{}", lines.iter().map(write).collect::<String>())).unwrap();
    let pair = |line: Line| (line.name, line.value);
    assert!(again.into_iter().map(pair).eq(lines.into_iter().map(pair)));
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
            "\n\t A\t= 1.5 GB  # it's $5\n",
            "export A=\"1.5 GB\"",
            "A='1.5 GB' # why",
        ] {
            let lines = parse(text).unwrap();
            assert_eq!((lines.len(), &*lines[0].name, &*lines[0].value), (1, "A", "1.5 GB"), "{text:?}");
        }
        assert_eq!(parse("A=x#y").unwrap()[0].value, "x#y");
        assert_eq!(parse("A='$x # y'").unwrap()[0].value, "$x # y");
    }

    #[test]
    fn ambiguous_lines_are_refused_by_number() {
        for (text, complaint) in [
            ("A=1\nB", "line 2 is not NAME=VALUE"),
            ("setenv A=1", "line 1 is not NAME=VALUE"),
            ("A=\"1", "line 1 has quotes"),
            ("A=1\"", "line 1 has quotes"),
            ("A=\"$HOME/x\"", "line 1 has $"),
            ("export FARSIDE_A=1 FARSIDE_B=2", "line 1 has more than one setting"),
            ("A=1\r\nA=2", "lines 1 and 2 give A different values"),
        ] {
            assert!(parse(text).unwrap_err().starts_with(complaint), "{text:?}");
        }
    }

    #[test]
    fn only_comments_may_be_in_another_encoding() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let read_bytes = |bytes: &[u8]| {
            std::fs::write(&file, bytes).unwrap();
            read(file.path().to_str().unwrap()).map_err(|error| error.to_string())
        };
        assert_eq!(read_bytes(b"A=1 # f\xfcr uns").unwrap()[0].value, "1");
        assert!(read_bytes(b"A=f\xfcr").unwrap_err().ends_with("line 1 has a value that is not UTF-8"));
        assert!(read_bytes(b"\xff\xfeA\0=\x001\0").unwrap_err().contains("UTF-16"));
        assert!(read("/dev/zero").unwrap_err().to_string().ends_with("larger than 1 MiB"));
    }

    proptest::proptest! {
        #[test]
        fn what_is_accepted_can_be_written_out_again(text in r#"((export )?[AB] ?=(["'#$ =x\t]|.){0,6}(\n|\r\n|\r)){0,3}"#) {
            check_settings_file(text.as_bytes());
        }
    }
}
