//! The command line of `farside run`, and the plan that it asks for.

use std::ffi::{OsStr, OsString};
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::error::ErrorKind;
use farside::{ErrorCode, Result, tools};

use super::{Binding, HostOptions, Plan};
use crate::{conduits, console};

/// The variables that the launcher sets itself.
const RESERVED: [&str; 5] = ["FARSIDE_RANK", "FARSIDE_SIZE", "FARSIDE_ROOT", "FARSIDE_JOB_KEY", "FARSIDE_LAUNCHER"];

#[derive(clap::Args)]
#[command(after_help = "mpirun's spellings work too: -np, -ppn, -hosts, -hostfile, -machinefile, -f, -genv, -wdir")]
pub struct Arguments {
    /// The number of ranks; with a host list or in a batch job, one for each slot unless given
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1 << 24))]
    ranks: Option<u32>,
    #[command(flatten)]
    hosts: HostOptions,
    /// How ranks reach each other; sets FARSIDE_CONDUIT
    #[arg(long, value_parser = conduits::CHOICES)]
    conduit: Option<String>,
    /// Set a variable for every rank; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = OsStringValueParser::new().try_map(assignment))]
    env: Vec<(OsString, OsString)>,
    /// Pass a variable on, even one such as DISPLAY that each host otherwise has of its own
    #[arg(short = 'x', value_name = "NAME", value_parser = OsStringValueParser::new().try_map(variable))]
    exports: Vec<(OsString, Option<OsString>)>,
    /// Start the ranks in this directory
    #[arg(long, value_name = "DIR")]
    directory: Option<OsString>,
    /// Bind each rank to K CPUs, instead of an equal share
    #[arg(long, value_name = "K", value_parser = clap::value_parser!(u32).range(1..))]
    cpus_per_rank: Option<u32>,
    /// Whether to bind each rank to its share of the allowed CPUs
    #[arg(long, value_enum, default_value = "auto")]
    bind: Bind,
    /// How long other ranks may go on after one has failed or exited, to save their work; sets FARSIDE_GRACE
    #[arg(long, value_name = "SECONDS")]
    grace: Option<String>,
    /// Report data races, and fail if there are any; sets FARSIDE_CHECK
    #[arg(long)]
    check: bool,
    /// Start each output line with its rank, as in "[3] "
    #[arg(long)]
    label: bool,
    /// Print each rank and its host, and start nothing
    #[arg(long)]
    pub(super) dry_run: bool,
    /// Be the keeper of the launcher at the other end of this descriptor.
    #[arg(long, hide = true, exclusive = true)]
    pub(super) keeper: Option<RawFd>,
    /// Stand in for the launcher at the other end of standard input and output.
    #[arg(long, hide = true, exclusive = true)]
    pub(super) relay: bool,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required_unless_present_any = ["dry_run", "keeper", "relay"])]
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Bind {
    Auto,
    None,
}

impl Arguments {
    pub(super) fn into_plan(self) -> Result<Plan> {
        if self.ranks.is_none() && !self.hosts.has_slots()? {
            let complaint = "give the number of ranks with -n or --ranks, or a list of hosts\n";
            clap::Error::raw(ErrorKind::MissingRequiredArgument, complaint).exit();
        }
        let binding = match (self.bind, self.cpus_per_rank) {
            (Bind::Auto, None) => Binding::Share,
            (Bind::Auto, Some(cpus)) => Binding::Cpus(cpus as usize),
            (Bind::None, None) => Binding::None,
            (Bind::None, Some(_)) => {
                return Err(tools::error(ErrorCode::BadArgument, "--cpus-per-rank contradicts --bind none", None));
            }
        };
        let mut environment = vec![];
        for (name, value) in self.exports {
            match value.or_else(|| std::env::var_os(&name)) {
                Some(value) => environment.push((name, value)),
                None => console::warn(&format!("-x names {}, which is not set", name.display())),
            }
        }
        environment.extend(self.env);
        environment.extend(self.conduit.map(|conduit| ("FARSIDE_CONDUIT".into(), conduit.into())));
        environment.extend(self.grace.map(|grace| ("FARSIDE_GRACE".into(), grace.into())));
        environment.extend(self.check.then(|| ("FARSIDE_CHECK".into(), "on".into())));
        let mut command = self.command.into_iter();
        Ok(Plan {
            placement: self.hosts.place(self.ranks.map(|ranks| ranks as usize))?,
            program: command.next(),
            arguments: command.collect(),
            environment,
            directory: self.directory,
            binding,
            label: self.label,
        })
    }
}

/// `NAME=VALUE`
fn assignment(text: OsString) -> Result<(OsString, OsString), &'static str> {
    let (name, value) = variable(text)?;
    Ok((name, value.ok_or("expected NAME=VALUE")?))
}

/// `NAME` or `NAME=VALUE`
fn variable(text: OsString) -> Result<(OsString, Option<OsString>), &'static str> {
    let mut parts = text.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    let name = parts.next().filter(|name| !name.is_empty()).ok_or("expected NAME=VALUE")?;
    if RESERVED.iter().any(|reserved| name == *reserved) {
        return Err("farside run sets this variable itself");
    }
    Ok((name.into(), parts.next().map(OsString::from)))
}
