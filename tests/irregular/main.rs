//! Serde values, handlers that send and borrow, async, and arrays that are borrowed in place, on real processes.
//!
//! Each test runs on smp, on udp, and on a job that mixes the two and forwards its batches. If `FARSIDE_CONDUIT` is set,
//! it runs only as the environment says.

mod arrays;
mod awaiting;
mod cascades;
mod collectives;
mod functions;
mod map;
mod stand_in;

use farside::testing::Test;
use farside::{Error, ErrorCode, Job, Result};

fn configurations(ranks: usize) -> Vec<Test> {
    let test = Test::new(ranks).set("FARSIDE_SEGMENT_SIZE", "16MiB").timeout(std::time::Duration::from_secs(150));
    if std::env::var_os("FARSIDE_CONDUIT").is_some() && std::env::var_os("IRREGULAR_DEFAULTS").is_none() {
        return vec![test];
    }
    // The ranks repeat this choice, and see the conduit that is set here.
    let test = test.set("IRREGULAR_DEFAULTS", 1);
    let udp = test.clone().set("FARSIDE_CONDUIT", "udp");
    let mixed = udp.clone().set("FARSIDE_NEIGHBOURHOOD_SIZE", 2).set("FARSIDE_FORWARDING", "on");
    vec![test.set("FARSIDE_CONDUIT", "smp"), udp.set("FARSIDE_SHARED_MEMORY", "off"), mixed]
}

#[track_caller]
fn everywhere(ranks: usize, body: impl Fn(&Job) -> Result<()>) {
    for test in configurations(ranks) {
        test.run(&body);
    }
}

fn next(job: &Job) -> usize {
    (job.rank() + 1) % job.size()
}

fn pattern(seed: usize, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed as u64).fill(&mut bytes);
    bytes
}

/// Checks that a call failed with `code`, and that its error names a line of the calling test's file.
#[track_caller]
fn expect_located<T>(outcome: Result<T>, code: ErrorCode) -> Error {
    let (error, file) = (expect(outcome, code), std::panic::Location::caller().file());
    assert!(error.to_string().contains(&format!("{file}:")), "{error}");
    error
}

#[track_caller]
fn expect<T>(outcome: Result<T>, code: ErrorCode) -> Error {
    let error = outcome.err().expect("the call should have failed");
    assert_eq!(error.code(), code, "{error}");
    error
}

/// It encodes, and `Odd(1)` does not decode. `Odd(2)` does not encode.
#[derive(Clone, Debug, PartialEq, serde::Deserialize)]
#[serde(try_from = "u8")]
struct Odd(u8);

impl TryFrom<u8> for Odd {
    type Error = &'static str;

    fn try_from(number: u8) -> Result<Odd, &'static str> {
        if number == 1 { Err("not this one") } else { Ok(Odd(number)) }
    }
}

impl serde::Serialize for Odd {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        if self.0 == 2 { Err(serde::ser::Error::custom("not this one")) } else { to.serialize_u8(self.0) }
    }
}
