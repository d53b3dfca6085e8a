//! The part of the table of settings that concerns watching a job.

use std::time::Duration;

use super::{About, Entry, Setting, parse};

pub(super) const ALL: &[&dyn Entry] =
    &[&STALL_WARN, &STALL_ABORT, &LINK_TIMEOUT, &BACKTRACE, &FREEZE, &TRACE, &TRACE_SIZE, &CHECK];

pub(crate) const STALL_WARN: Setting<Option<Duration>> = Setting {
    about: About {
        name: "FARSIDE_STALL_WARN",
        default: "60",
        accepts: "seconds above 0, or never",
        meaning: "How long one wait may last before the job prints what every rank is doing, once for each stall.",
    },
    parse: parse::seconds_or_never,
};

pub(crate) const STALL_ABORT: Setting<Option<Duration>> = Setting {
    about: About {
        name: "FARSIDE_STALL_ABORT",
        default: "never",
        accepts: "seconds above 0, or never",
        meaning: "How long one wait may last before the job prints that report and ends with status 124.",
    },
    parse: parse::seconds_or_never,
};

pub(crate) const LINK_TIMEOUT: Setting<Option<Duration>> = Setting {
    about: About {
        name: "FARSIDE_LINK_TIMEOUT",
        default: "15",
        accepts: "seconds from 2 to 86400, or never",
        meaning: "How long another host may be out of reach before its ranks count as lost. The host's kernel answers \
                  for a rank that computes or is stopped.",
    },
    parse: |text| {
        parse::seconds_or_never(text)
            .filter(|limit| limit.is_none_or(|limit| (2.0..=86400.0).contains(&limit.as_secs_f64())))
    },
};

pub(crate) const BACKTRACE: Setting<bool> = Setting {
    about: About {
        name: "FARSIDE_BACKTRACE",
        default: "off",
        accepts: "on or off",
        meaning: "Prints a rank's stack when it aborts, panics or gets a fatal signal. It installs signal handlers.",
    },
    parse: parse::switch,
};

pub(crate) const FREEZE: Setting<bool> = Setting {
    about: About {
        name: "FARSIDE_FREEZE",
        default: "off",
        accepts: "on or off",
        meaning: "Makes a thread that aborts, panics or gets a fatal signal wait for a debugger, and prints the gdb \
                  command. It installs signal handlers.",
    },
    parse: parse::switch,
};

pub(crate) const TRACE: Setting<Option<String>> = Setting {
    about: About {
        name: "FARSIDE_TRACE",
        default: "",
        accepts: "a path",
        meaning: "A file in which rank 0 writes a timeline of all ranks for Perfetto, when the job ends. Puts and gets \
                  leave their fast path.",
    },
    parse: parse::optional_text,
};

pub(crate) const TRACE_SIZE: Setting<u64> = Setting {
    about: About {
        name: "FARSIDE_TRACE_SIZE",
        default: "32MiB",
        accepts: "a size from 4KiB to 1GiB",
        meaning: "The most that the timeline may take. Each rank has an equal share, and keeps its latest events.",
    },
    parse: |text| parse::size(text).filter(|size| (4 << 10..=1 << 30).contains(size)),
};

pub(crate) const CHECK: Setting<bool> = Setting {
    about: About {
        name: "FARSIDE_CHECK",
        default: "off",
        accepts: "on or off",
        meaning: "Report accesses that nothing orders, and end a job that has any with an error. It is the same on every rank.",
    },
    parse: parse::switch,
};
