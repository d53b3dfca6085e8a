//! The table of settings, which feeds validation, `farside info` and `docs/settings.md`.

use std::time::Duration;

use super::{About, Entry, Setting, ibv, join, launch, parse, udp, watch};
use crate::base::diagnostics::Level;
use crate::base::lane::MAX_LANES;

/// Every setting, in the order that people see them.
pub(crate) fn all() -> impl Iterator<Item = &'static dyn Entry> {
    const GENERAL: &[&dyn Entry] = &[
        &CONDUIT,
        &SEGMENT_SIZE,
        &SHARED_MEMORY,
        &HUGE_PAGES,
        &LANES,
        &MESSAGE_MEMORY,
        &FORWARDING,
        &CONFIG,
        &LOG,
        &STATS,
        &RANK,
        &SIZE,
        &ROOT,
        &JOB_KEY,
        &JOIN_TIMEOUT,
    ];
    GENERAL.iter().chain(join::ALL).chain(launch::ALL).chain(watch::ALL).chain(ibv::ALL).chain(udp::ALL).copied()
}

/// The most ranks in a job: an event has 24 bits for its peer.
pub(crate) const MAX_RANKS: usize = 1 << 24;

/// What `FARSIDE_CONDUIT` asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) enum ConduitChoice {
    Auto,
    Smp,
    Udp,
    Ibv,
}

pub(crate) const CONDUIT: Setting<ConduitChoice> = Setting {
    about: About {
        name: "FARSIDE_CONDUIT",
        default: "auto",
        accepts: "auto, smp, udp or ibv",
        meaning: "How ranks reach each other. `auto` is smp on one host; across hosts it is ibv if every rank can use \
                  it, else udp with one warning. A conduit asked for by name never falls back.",
    },
    parse: |text| {
        use ConduitChoice::*;
        parse::choice(text, &[("auto", Auto), ("smp", Smp), ("udp", Udp), ("ibv", Ibv)])
    },
};

pub(crate) const SEGMENT_SIZE: Setting<Option<u64>> = Setting {
    about: About {
        name: "FARSIDE_SEGMENT_SIZE",
        default: "auto",
        accepts: "auto, or a size such as 512M, 2GiB or 1.5 GB",
        meaning: "This rank's segment, committed lazily. `auto` is 256 MiB, or less if that does not fit the host's \
                  memory, `ulimit -v`, `ulimit -f` or, on ibv, `ulimit -l`. C clients choose their own size.",
    },
    parse: |text| parse::auto_or(text, parse::size),
};

pub(crate) const SHARED_MEMORY: Setting<bool> = Setting {
    about: About {
        name: "FARSIDE_SHARED_MEMORY",
        default: "on",
        accepts: "on or off",
        meaning: "`off` sends same-host traffic through the network conduit, for tests and benchmarks.",
    },
    parse: parse::switch,
};

pub(crate) const HUGE_PAGES: Setting<bool> = Setting {
    about: About {
        name: "FARSIDE_HUGE_PAGES",
        default: "on",
        accepts: "on or off",
        meaning: "Asks for huge pages for segments, which Linux grants if its `transparent_hugepage/shmem_enabled` is \
                  `advise`. `off` saves memory in a program that touches a large segment sparsely.",
    },
    parse: parse::switch,
};

pub(crate) const LANES: Setting<Option<usize>> = Setting {
    about: About {
        name: "FARSIDE_LANES",
        default: "auto",
        accepts: "auto, or a whole number from 1 to 32",
        meaning: "How many lanes a rank's threads are spread over. Each lane is an ordered stream of its own to every \
                  peer on the network. `auto` is one for each of the rank's CPUs, and at least 4.",
    },
    parse: |text| parse::auto_or(text, |text| parse::number(text, 1..=MAX_LANES)),
};

pub(crate) const MESSAGE_MEMORY: Setting<u64> = Setting {
    about: About {
        name: "FARSIDE_MESSAGE_MEMORY",
        default: "1GiB",
        accepts: "a size of 64KiB or more",
        meaning: "The most that a rank holds of the messages that handlers and tasks have sent without waiting for room. \
                  It is also the most that one serde value may take.",
    },
    parse: |text| parse::size(text).filter(|&size| size >= 64 << 10),
};

pub(crate) const FORWARDING: Setting<Option<bool>> = Setting {
    about: About {
        name: "FARSIDE_FORWARDING",
        default: "auto",
        accepts: "auto, on or off",
        meaning: "Whether pushed items travel through a rank of the sender's host, so that no rank needs a batch for \
                  every other. That rank must poll, and a later message may overtake them. `auto` forwards for a `Function` or \
                  a `GlobalMap` above 1,024 ranks, and `on` also for an `Aggregator`. All ranks must agree.",
    },
    parse: |text| parse::auto_or(text, parse::switch),
};

pub(crate) const CONFIG: Setting<Option<String>> = Setting {
    about: About {
        name: "FARSIDE_CONFIG",
        default: "",
        accepts: "a path",
        meaning: "A file of `NAME=VALUE` lines, for settings that neither the program nor the environment gives.",
    },
    parse: parse::optional_text,
};

pub(crate) const LOG: Setting<Option<Level>> = Setting {
    about: About {
        name: "FARSIDE_LOG",
        default: "warn",
        accepts: "off, error, warn, info or debug",
        meaning: "The least serious diagnostics that are printed.",
    },
    parse: |text| {
        use Level::*;
        let levels = [("error", Some(Error)), ("warn", Some(Warn)), ("info", Some(Info)), ("debug", Some(Debug))];
        parse::choice(text, &levels).or_else(|| parse::choice(text, &[("off", None)]))
    },
};

pub(crate) const STATS: Setting<bool> = Setting {
    about: About {
        name: "FARSIDE_STATS",
        default: "off",
        accepts: "on or off",
        meaning: "Prints one summary of the job's traffic at its end, and fills `Job::traffic`. Puts and gets leave \
                  their fast path.",
    },
    parse: parse::switch,
};

pub(crate) const RANK: Setting<Option<usize>> = Setting {
    about: About {
        name: "FARSIDE_RANK",
        default: "",
        accepts: "a whole number below FARSIDE_SIZE",
        meaning: "This process's rank. `farside run` sets it and the next three. Given by hand, it beats any launcher.",
    },
    parse: |text| parse::unset_or(text, |text| parse::number(text, 0..=MAX_RANKS - 1)),
};

pub(crate) const SIZE: Setting<Option<usize>> = Setting {
    about: About {
        name: "FARSIDE_SIZE",
        default: "",
        accepts: "a whole number from 1 to 16777216",
        meaning: "The number of ranks.",
    },
    parse: |text| parse::unset_or(text, |text| parse::number(text, 1..=MAX_RANKS)),
};

pub(crate) const ROOT: Setting<Option<String>> = Setting {
    about: About {
        name: "FARSIDE_ROOT",
        default: "",
        accepts: "host:port or [IPv6 address]:port, with commas between several hosts; or @name for an abstract Unix socket",
        meaning: "Where rank 0 listens and the others join.",
    },
    parse: |text| {
        parse::unset_or(text, |text| {
            let valid = match text.strip_prefix('@') {
                Some(name) => (1..=100).contains(&name.len()),
                None => text
                    .rsplit_once(':')
                    .is_some_and(|(host, port)| !host.is_empty() && parse::number(port, 1..=u16::MAX).is_some()),
            };
            valid.then(|| text.to_owned())
        })
    },
};

pub(crate) const JOB_KEY: Setting<Option<String>> = Setting {
    about: About {
        name: "FARSIDE_JOB_KEY",
        default: "",
        accepts: "any text",
        meaning: "The secret that ranks prove to each other when they join. It is never sent or shown.",
    },
    parse: parse::optional_text,
};

pub(crate) const JOIN_TIMEOUT: Setting<Duration> = Setting {
    about: About {
        name: "FARSIDE_JOIN_TIMEOUT",
        default: "120",
        accepts: "seconds, above 0",
        meaning: "How long init waits for every rank to arrive.",
    },
    parse: parse::seconds,
};
