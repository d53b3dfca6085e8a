//! The hosts that Slurm, PBS or LSF has given to the batch job that this process is in.

use std::path::Path;

use super::entry::{Entry, parse_count};
use super::{HostList, quote, refuse};
use crate::base::error::Result;

/// Gives a variable's value, unless it is unset or empty.
type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

impl HostList {
    /// The hosts of the Slurm allocation that this process is in, if any.
    pub fn from_slurm() -> Result<Option<HostList>> {
        slurm(&variable)
    }

    /// The hosts of the Slurm, PBS or LSF allocation that this process is in, if any.
    pub fn from_allocation() -> Result<Option<HostList>> {
        allocation(&variable)
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().into_owned()).filter(|value| !value.trim().is_empty())
}

pub(super) fn allocation(variable: Variables<'_>) -> Result<Option<HostList>> {
    if let Some(list) = slurm(variable)? {
        return Ok(Some(list));
    }
    if let Some((name, path)) = first_set(variable, ["PBS_NODEFILE", "LSB_DJOB_HOSTFILE"]) {
        let list = HostList::from_file(Path::new(&path));
        return list.map(Some).map_err(|error| error.evidence(format!("the file is named by {name}")));
    }
    variable("LSB_MCPU_HOSTS").map(|text| lsf(&text)).transpose()
}

fn first_set(variable: Variables<'_>, names: [&'static str; 2]) -> Option<(&'static str, String)> {
    names.into_iter().find_map(|name| Some((name, variable(name)?)))
}

fn slurm(variable: Variables<'_>) -> Result<Option<HostList>> {
    let Some((name, nodes)) = first_set(variable, ["SLURM_JOB_NODELIST", "SLURM_NODELIST"]) else { return Ok(None) };
    let mut list = HostList::from_list(&nodes, name)?;
    list.source = "the Slurm allocation".into();
    // Inside a step, the tasks are that step's and not the allocation's.
    let in_step = variable("SLURM_STEP_NODELIST").is_some();
    let outside_step = |name: &str| variable(name).filter(|_| !in_step || name != "SLURM_TASKS_PER_NODE");
    if let Some((name, text)) = first_set(&outside_step, ["SLURM_TASKS_PER_NODE", "SLURM_JOB_CPUS_PER_NODE"]) {
        let counts = slurm_counts(&text, list.hosts.len()).map_err(|why| refuse(name, None, &why))?;
        list.hosts.iter_mut().zip(counts).for_each(|(host, slots)| host.slots = slots);
        list.counted = true;
    }
    Ok(Some(list))
}

/// `8(x2),4` is 8, 8 and 4.
fn slurm_counts(text: &str, hosts: usize) -> Result<Vec<u64>, String> {
    let mismatch = || format!("{} is not one count for each of the allocation's {hosts} hosts", quote(text));
    let mut counts = vec![];
    for item in text.split(',').map(str::trim) {
        let (count, times) = item.strip_suffix(')').and_then(|item| item.split_once("(x")).unwrap_or((item, "1"));
        let (count, end) = (parse_count(count)?, counts.len() + parse_count(times)? as usize);
        if end > hosts {
            return Err(mismatch());
        }
        counts.resize(end, count);
    }
    if counts.len() == hosts { Ok(counts) } else { Err(mismatch()) }
}

/// `hostA 4 hostB 4`
fn lsf(text: &str) -> Result<HostList> {
    let words: Vec<&str> = text.split_whitespace().collect();
    let entries = words.chunks(2).map(|pair| match *pair {
        [host, count] => Ok(Entry { slots: Some(parse_count(count)?), ..Entry::parse(host)? }),
        _ => Err(format!("{} has no count", quote(pair[0]))),
    });
    HostList::collect([(None, entries.collect())], "LSB_MCPU_HOSTS".into())
}
