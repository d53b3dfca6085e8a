//! `farside run`: starts a program as a job of several ranks, and sees it to its end.
//!
//! The [`launcher`] is the process that the user started: it takes signals, and its [`outcome`] tracker decides when the job ends
//! and with what status. A [`keeper`] is the parent of one host's ranks: it starts them, carries their output, reports
//! what they do and obeys orders, all as data over one [`channel`]. On this host alone, the keeper is the launcher's
//! child. Otherwise each host has a relay in the launcher's place, reached as [`remote`] describes. A keeper and its
//! parent each end the host's part of the job if the other dies.

mod assignment;
mod binding;
mod channel;
mod family;
mod keeper;
mod launcher;
mod local;
mod options;
mod outcome;
mod output;
mod placement;
mod remote;
mod signals;
mod sleep;
mod spellings;

use std::ffi::OsString;
use std::process::ExitCode;

use farside::tools::launch::random_text;
use farside::tools::{self, system};
use farside::{ErrorCode, Result};
use rustix::process::{self, Resource, Rlimit};

pub use binding::Binding;
pub use launcher::launch;
pub use options::Arguments;
pub use placement::{Host, HostOptions, Hosts, Placement};
pub use remote::where_requests::WHERE_SOCKET;
pub use spellings::respell;

/// A job to [`launch`].
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Plan {
    pub placement: Placement,
    /// A path, or a name to look up in the ranks' `PATH`. `None` is each host's own `farside`, which reads no input.
    pub program: Option<OsString>,
    pub arguments: Vec<OsString>,
    /// Variables to add to this process's. The last value of a name counts.
    pub environment: Vec<(OsString, OsString)>,
    /// Where ranks start, if not in this process's working directory.
    pub directory: Option<OsString>,
    pub binding: Binding,
    /// Starts each output line with its rank.
    pub label: bool,
}

impl Plan {
    /// Ranks that are the `farside` command itself, each bound to its share of the CPUs.
    pub fn of_farside(placement: Placement) -> Plan {
        Plan {
            placement,
            program: None,
            arguments: vec![],
            environment: vec![],
            directory: None,
            binding: Binding::Share,
            label: false,
        }
    }
}

pub fn main(arguments: Arguments) -> Result<ExitCode> {
    if let Some(descriptor) = arguments.keeper {
        return keeper::main(descriptor);
    }
    if arguments.relay {
        return remote::relay::main();
    }
    let dry_run = arguments.dry_run;
    let plan = arguments.into_plan()?;
    if !dry_run {
        return launch(plan);
    }
    let line = |host: &Host, rank| format!("{rank} {}", host.name);
    let lines = plan.placement.hosts.iter().flat_map(|host| host.ranks.clone().map(move |rank| line(host, rank)));
    crate::console::print(lines).map(|()| ExitCode::SUCCESS)
}

/// Makes room for `each` open files for `count` ranks or hosts, and returns the limit that children should have.
fn raise_file_limit(count: usize, what: &str, each: u64) -> Result<Rlimit> {
    let limit = process::getrlimit(Resource::Nofile);
    let needed = count as u64 * each + 32;
    if let Some(most) = limit.maximum.filter(|&most| most < needed) {
        let summary = format!("{count} {what} need {needed} open files, and the hard limit is {most}");
        return Err(tools::error(ErrorCode::System, summary, Some("raise the limit that `ulimit -Hn` shows")));
    }
    let raised = Rlimit { current: limit.maximum, ..limit };
    process::setrlimit(Resource::Nofile, raised).map_err(|cause| system("raise the limit on open files", cause))?;
    Ok(limit)
}
