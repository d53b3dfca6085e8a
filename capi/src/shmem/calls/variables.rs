//! The `SHMEM_*` variables, and their deprecated `SMA_*` spellings.

use farside::{Builder, Job};

use crate::base::error::{Result, fault};
use crate::tools::{say, variable};

/// The heap is a multiple of this, so that it starts on such a boundary on every PE.
const HEAP_GRAIN: u64 = 2 << 20;

const HELP: &str = "OpenSHMEM's variables:
  SHMEM_VERSION         if set, print the version at start-up
  SHMEM_INFO            if set, print this text
  SHMEM_SYMMETRIC_SIZE  the bytes of each PE's symmetric heap, with k, m, g or t for a power of 1,024
  SHMEM_DEBUG           if set, print what the library chooses, as FARSIDE_LOG=debug does
  `farside info` lists the other settings.";

/// The name that is set, and its value.
fn find(name: &str) -> Option<(String, String)> {
    ["SHMEM", "SMA"]
        .map(|prefix| format!("{prefix}_{name}"))
        .into_iter()
        .find_map(|name| Some((name.clone(), variable(&name)?)))
}

pub fn builder() -> Result<Builder> {
    let mut builder = Builder::new();
    if let Some((name, text)) = find("SYMMETRIC_SIZE") {
        let bytes = parse_size(&text).and_then(|bytes| bytes.max(1).checked_next_multiple_of(HEAP_GRAIN));
        let bytes =
            bytes.ok_or_else(|| fault!(BadSetting, "{name} is {text:?}, which is no size such as 512M or 1.5g"))?;
        builder = builder.set("FARSIDE_SEGMENT_SIZE", format!("{bytes}B"));
    }
    Ok(if find("DEBUG").is_some() { builder.suggest("FARSIDE_LOG", "debug") } else { builder })
}

/// A number and perhaps a letter, after which the specification has the rest ignored.
fn parse_size(text: &str) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(['b', 'k', 'm', 'g', 't']).unwrap_or(text.len()));
    let power = unit.chars().next().and_then(|letter| "bkmgt".find(letter)).unwrap_or(0);
    let bytes = number.trim().parse::<f64>().ok()? * 1024f64.powi(power as i32);
    (0.0..2f64.powi(63)).contains(&bytes).then(|| bytes.ceil() as u64)
}

/// Prints what the variables ask for, once for the job.
pub fn report(job: &Job, heap: usize) {
    let wants_help = find("INFO").is_some();
    if job.rank() == 0 && (wants_help || find("VERSION").is_some()) {
        say(format_args!(
            "version {}, OpenSHMEM 1.6, on {}, with a heap of {heap} bytes",
            env!("CARGO_PKG_VERSION"),
            job.conduit()
        ));
    }
    if job.rank() == 0 && wants_help {
        say(HELP);
    }
}

#[cfg(test)]
mod tests {
    use super::parse_size;

    #[test]
    fn sizes_are_read_as_the_specification_says() {
        let good = [
            ("20m", 20 << 20),
            ("3.1M", 3250586),
            ("20kk", 20 << 10),
            (".5m", 1 << 19),
            (" 2 GiB\r", 2 << 30),
            ("0", 0),
        ];
        good.into_iter().for_each(|(text, bytes)| assert_eq!(parse_size(text), Some(bytes), "{text}"));
        ["m", "-1k", "1,5g", "nan", "inf", "1x", "9999999999t"]
            .into_iter()
            .for_each(|text| assert_eq!(parse_size(text), None));
    }
}
