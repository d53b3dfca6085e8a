//! `farside run`: starts a program as a job of several ranks, and sees it to its end.
//!
//! Two processes share the work. The *launcher* is the one that the user started: it takes signals, and its [`judge`]
//! decides when the job ends and with what status. The [`keeper`] is the parent of a host's ranks: it starts them,
//! carries their output, reports what they do and obeys orders, all as data over one [`channel`]. Each of the two ends
//! every process of the job if the other dies.

mod binding;
mod channel;
mod family;
mod judge;
mod keeper;
mod launcher;
mod signals;

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;

use clap::builder::{OsStringValueParser, TypedValueParser};
use farside::{Error, ErrorCode, Result, tools};

pub use binding::Binding;
pub use launcher::launch;

/// The variables that the launcher sets itself.
const RESERVED: [&str; 5] = ["FARSIDE_RANK", "FARSIDE_SIZE", "FARSIDE_ROOT", "FARSIDE_JOB_KEY", "FARSIDE_LAUNCHER"];

#[derive(clap::Args)]
pub struct Arguments {
    /// The number of ranks
    #[arg(short = 'n', long, value_name = "N", required = true, value_parser = clap::value_parser!(u32).range(1..=1 << 24))]
    ranks: Option<u32>,
    /// How ranks reach each other; sets FARSIDE_CONDUIT
    #[arg(long, value_parser = ["auto", "smp", "udp", "ibv"])]
    conduit: Option<String>,
    /// Set a variable for every rank; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = OsStringValueParser::new().try_map(variable))]
    env: Vec<(OsString, OsString)>,
    /// Bind each rank to K CPUs, instead of an equal share
    #[arg(long, value_name = "K", value_parser = clap::value_parser!(u32).range(1..))]
    cpus_per_rank: Option<u32>,
    /// Whether to bind each rank to its share of the allowed CPUs
    #[arg(long, value_enum, default_value = "auto")]
    bind: Bind,
    /// Start each output line with its rank, as in "[3] "
    #[arg(long)]
    label: bool,
    /// Print each rank and its host, and start nothing
    #[arg(long)]
    dry_run: bool,
    /// Be the keeper of the launcher at the other end of this descriptor.
    #[arg(long, hide = true, exclusive = true)]
    keeper: Option<RawFd>,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Bind {
    Auto,
    None,
}

/// A job to [`launch`].
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Plan {
    pub ranks: usize,
    /// A path, or a name to look up in the ranks' `PATH`.
    pub program: OsString,
    pub arguments: Vec<OsString>,
    /// Variables to add to this process's. The last value of a name counts.
    pub environment: Vec<(OsString, OsString)>,
    pub binding: Binding,
    /// Starts each output line with its rank.
    pub label: bool,
    /// Gives ranks this process's standard output and error themselves, so that they can draw on a terminal. Their
    /// lines may then mix.
    pub inherit_output: bool,
}

impl Plan {
    /// `ranks` copies of `program`, each bound to its share of the CPUs.
    pub fn new(ranks: usize, program: impl Into<OsString>) -> Plan {
        Plan {
            ranks,
            program: program.into(),
            arguments: vec![],
            environment: vec![],
            binding: Binding::Share,
            label: false,
            inherit_output: false,
        }
    }
}

pub fn main(arguments: Arguments) -> Result<ExitCode> {
    if let Some(descriptor) = arguments.keeper {
        return keeper::main(descriptor);
    }
    let dry_run = arguments.dry_run;
    let plan = arguments.into_plan()?;
    if !dry_run {
        return launch(plan);
    }
    match print_placement(&plan) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => Err(system("write to standard output", cause)),
        _ => Ok(ExitCode::SUCCESS),
    }
}

impl Arguments {
    fn into_plan(self) -> Result<Plan> {
        let binding = match (self.bind, self.cpus_per_rank) {
            (Bind::Auto, None) => Binding::Share,
            (Bind::Auto, Some(cpus)) => Binding::Cpus(cpus as usize),
            (Bind::None, None) => Binding::None,
            (Bind::None, Some(_)) => {
                return Err(tools::error(ErrorCode::BadArgument, "--cpus-per-rank contradicts --bind none", None));
            }
        };
        let mut environment = self.env;
        environment.extend(self.conduit.map(|conduit| ("FARSIDE_CONDUIT".into(), conduit.into())));
        let (ranks, (program, arguments)) = self.ranks.zip(self.command.split_first()).expect("clap requires both");
        let plan = Plan::new(ranks as usize, program);
        Ok(Plan { arguments: arguments.to_vec(), environment, binding, label: self.label, ..plan })
    }
}

fn variable(text: OsString) -> Result<(OsString, OsString), &'static str> {
    let bytes = text.as_bytes();
    let equals = bytes.iter().position(|&byte| byte == b'=').filter(|&at| at > 0).ok_or("expected NAME=VALUE")?;
    let [name, value] = [&bytes[..equals], &bytes[equals + 1..]].map(std::ffi::OsStr::from_bytes);
    if RESERVED.iter().any(|reserved| name == *reserved) {
        return Err("farside run sets this variable itself");
    }
    Ok((name.into(), value.into()))
}

fn print_placement(plan: &Plan) -> io::Result<()> {
    let system = rustix::system::uname();
    let host = system.nodename().to_string_lossy();
    let mut out = BufWriter::new(io::stdout().lock());
    (0..plan.ranks).try_for_each(|rank| writeln!(out, "{rank} {host}"))?;
    out.flush()
}

/// A `SYSTEM` error that reads "cannot {action}: {cause}".
fn system(action: &str, cause: impl Into<io::Error>) -> Error {
    tools::error(ErrorCode::System, format!("cannot {action}: {}", cause.into()), None)
}
