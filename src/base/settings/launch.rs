//! The part of the table of settings that concerns `farside run`.

use std::time::Duration;

use super::{About, Entry, Setting, Settings, parse};

pub(super) const ALL: &[&dyn Entry] = &[&GRACE, &SSH, &SRUN, &REMOTE_PATH, &HOST_TIMEOUT];

pub(crate) const GRACE: Setting<Duration> = Setting {
    about: About {
        name: "FARSIDE_GRACE",
        default: "0.4",
        accepts: "seconds, or 0",
        meaning: "How long `farside run` lets the other ranks go on after one has failed, so that they can save their \
                  work. `SIGTERM` follows, and `SIGKILL` 1 s later. If it is set, the ranks of a C client also \
                  have at least this long after another has exited.",
    },
    parse: |text| {
        if text.trim_end_matches('s').parse() == Ok(0.0) { Some(Duration::ZERO) } else { parse::seconds(text) }
    },
};

const SSH: Setting<String> = Setting {
    about: About {
        name: "FARSIDE_SSH",
        default: "ssh -T -x -o BatchMode=yes -o ConnectTimeout=10",
        accepts: "a shell command",
        meaning: "How `farside run` reaches another host. It adds two arguments: the host, and a command to run there.",
    },
    parse: |text| Some(text.into()),
};

const SRUN: Setting<Option<String>> = Setting {
    about: About {
        name: "FARSIDE_SRUN",
        default: "srun",
        accepts: "a shell command, or off",
        meaning: "How `farside run` reaches the hosts of a Slurm allocation. With `off` it uses `FARSIDE_SSH`.",
    },
    parse: |text| Some((!text.eq_ignore_ascii_case("off")).then(|| text.into())),
};

const REMOTE_PATH: Setting<Option<String>> = Setting {
    about: About {
        name: "FARSIDE_REMOTE_PATH",
        default: "",
        accepts: "a path, or a name in the other hosts' `PATH`",
        meaning: "Where other hosts have the `farside` command, if not at the same path as the launcher's host.",
    },
    parse: parse::optional_text,
};

const HOST_TIMEOUT: Setting<Duration> = Setting {
    about: About {
        name: "FARSIDE_HOST_TIMEOUT",
        default: "30",
        accepts: "seconds",
        meaning: "How long `farside run` and another host may hear nothing from each other, at the start or later, \
                  before each gives the other up and ends its ranks.",
    },
    parse: parse::seconds,
};

/// The values of these settings.
pub struct LaunchSettings {
    /// `FARSIDE_GRACE`
    pub grace: Duration,
    /// `FARSIDE_SSH`
    pub ssh: String,
    /// `FARSIDE_SRUN`
    pub srun: Option<String>,
    /// `FARSIDE_REMOTE_PATH`
    pub remote_path: Option<String>,
    /// `FARSIDE_HOST_TIMEOUT`
    pub host_timeout: Duration,
}

impl LaunchSettings {
    /// Loads them, with `options` first. A bad value in any other setting is left for the ranks to report.
    pub fn load(options: &[(String, String)]) -> crate::base::error::Result<LaunchSettings> {
        let settings = Settings::load(options);
        let is_ours = |name: &str| ALL.iter().any(|entry| entry.about().name == name);
        // A file that cannot be read may have been meant to hold one of ours.
        let concerns_us =
            |summary: &str| summary.split(' ').next().is_some_and(|name| is_ours(name) || name == "FARSIDE_CONFIG");
        if let Some(fault) = settings.faults.iter().find(|fault| concerns_us(fault.summary())) {
            return Err(fault.clone());
        }
        Ok(LaunchSettings {
            grace: settings.get(&GRACE),
            ssh: settings.get(&SSH),
            srun: settings.get(&SRUN),
            remote_path: settings.get(&REMOTE_PATH),
            host_timeout: settings.get(&HOST_TIMEOUT),
        })
    }
}
