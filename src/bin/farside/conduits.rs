//! Tries each conduit on this host, for `farside info` and `farside doctor`.

use farside::tools::{self, Settings};
use farside::{Builder, Job, Result};
use serde_json::{Value, json};

use crate::console::Failure;

/// What `--conduit` accepts.
pub const CHOICES: [&str; 4] = ["auto", "smp", "udp", "ibv"];

/// Each conduit, with a line on its state or the reason why it is unusable.
pub struct Conduits(pub [(&'static str, Result<String>); 3]);

impl Conduits {
    pub fn probe(settings: &Settings) -> Conduits {
        let smp = job_of_one().and_then(Job::finalize);
        Conduits([
            ("smp", smp.map(|()| "a job of one rank starts, attaches its segment and ends".into())),
            ("udp", tools::udp::status(settings)),
            ("ibv", tools::ibv::status(settings)),
        ])
    }

    pub fn is_usable(&self, conduit: &str) -> bool {
        self.0.iter().any(|(name, status)| *name == conduit && status.is_ok())
    }

    pub fn to_json(&self) -> Value {
        let entry = |status: &Result<String>| match status {
            Ok(detail) => json!({ "usable": true, "detail": detail, "error": null }),
            Err(error) => {
                json!({ "usable": false, "detail": error.to_string(), "error": Failure::of(error).to_json() })
            }
        };
        self.0.iter().map(|(name, status)| (*name, entry(status))).collect()
    }
}

/// A job on smp, with the segment that the settings give it. It joins no launcher's job, prints nothing, and leaves the
/// user's trace as it is.
pub fn job_of_one() -> Result<Job> {
    let settings = [
        ("FARSIDE_RANK", "0"),
        ("FARSIDE_SIZE", "1"),
        ("FARSIDE_CONDUIT", "smp"),
        ("FARSIDE_SHARED_MEMORY", "on"),
        ("FARSIDE_LOG", "off"),
        ("FARSIDE_STATS", "off"),
        ("FARSIDE_TRACE", "/dev/null"),
    ];
    settings.into_iter().fold(Builder::new(), |builder, (name, value)| builder.set(name, value)).init()
}
