//! The hosts that Slurm, PBS, LSF or Grid Engine has given to the batch job that this process is in.

use std::collections::HashMap;
use std::path::Path;

use super::entry::{Entry, parse_count};
use super::{HostList, ListedHost, quote, refuse};
use crate::base::error::Result;
use crate::base::slurm::is_slurm_shell;

const SLURM_SOURCE: &str = "the Slurm allocation";

/// Gives a variable's value, unless it is unset or empty.
type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

impl HostList {
    /// The nodes of the Slurm allocation that this process is in, each with its group if the job is heterogeneous.
    pub fn slurm_nodes() -> Result<HashMap<String, Option<usize>>> {
        let groups = heterogeneous_groups(&variable);
        let mut nodes = HashMap::new();
        for group in if groups == 0 { vec![None] } else { (0..groups).map(Some).collect() } {
            for host in slurm_group(&variable, group)?.into_iter().flat_map(|list| list.hosts) {
                nodes.entry(host.name).or_insert(group);
            }
        }
        Ok(nodes)
    }

    /// The hosts of the Slurm, PBS, LSF or Grid Engine allocation that this process is in, if any.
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
    let file = |name: &str| {
        let list = variable(name).map(|path| HostList::from_file(Path::new(&path)));
        list.transpose().map_err(|error| error.evidence(format!("the file is named by {name}")))
    };
    if let Some(list) = file("PBS_NODEFILE")? {
        return Ok(Some(list));
    }
    let listed = || variable("LSB_MCPU_HOSTS").map(|text| lsf(&text)).transpose();
    match file("LSB_DJOB_HOSTFILE")?.map_or_else(listed, |list| Ok(Some(list)))? {
        Some(list) => Ok(Some(without_launch_node(list, variable("CSM_ALLOCATION_ID").is_some()))),
        None => file("PE_HOSTFILE"),
    }
}

/// Under IBM's Cluster System Management, the batch script runs on a launch node that many jobs share, and LSF lists that
/// first, with one slot. Elsewhere such a host may be an ordinary one.
fn without_launch_node(mut list: HostList, has_csm: bool) -> HostList {
    match &list.hosts[..] {
        [first, _, ..] if first.slots == 1 && has_csm => drop(list.hosts.remove(0)),
        [first, others @ ..] if first.slots == 1 && others.iter().map(|host| host.slots).min() > Some(1) => {
            list.warning = Some(format!(
                "{} gets rank 0, but it has one slot and may be LSF's launch node; to leave it out, use --hosts",
                first.name
            ));
        }
        _ => {}
    }
    list
}

/// Whether this process is a task that `srun` started, and so has that step's variables in place of the allocation's.
fn is_slurm_task(variable: Variables<'_>) -> bool {
    variable("SLURM_STEP_NODELIST").is_some() && !is_slurm_shell(variable)
}

/// 0 in an ordinary job.
fn heterogeneous_groups(variable: Variables<'_>) -> usize {
    let size = variable("SLURM_HET_SIZE").and_then(|size| size.parse().ok()).unwrap_or(0);
    (0..size).take_while(|group| variable(&format!("SLURM_JOB_NODELIST_HET_GROUP_{group}")).is_some()).count()
}

fn slurm(variable: Variables<'_>) -> Result<Option<HostList>> {
    let groups = heterogeneous_groups(variable);
    // A task has the groups that its step was given.
    if groups == 0 || is_slurm_task(variable) {
        return slurm_group(variable, None);
    }
    let lists: Vec<_> = (0..groups).map(|group| slurm_group(variable, Some(group))).collect::<Result<_>>()?;
    let counted = |host: &ListedHost| Ok(Entry { slots: Some(host.slots), ..Entry::parse(&host.name)? });
    let entries = lists.iter().flatten().map(|list| (None, list.hosts.iter().map(counted).collect()));
    HostList::collect(entries, SLURM_SOURCE.into()).map(Some)
}

/// One group of a heterogeneous job, or else what the plain variables name.
fn slurm_group(variable: Variables<'_>, group: Option<usize>) -> Result<Option<HostList>> {
    let suffix = group.map(|group| format!("_HET_GROUP_{group}")).unwrap_or_default();
    let read = |stem: &str| Some(format!("{stem}{suffix}")).and_then(|name| Some((variable(&name)?, name)));
    let Some((nodes, name)) = read("SLURM_JOB_NODELIST").or_else(|| read("SLURM_NODELIST")) else { return Ok(None) };
    let mut list = HostList::from_list(&nodes, &name)?;
    list.source = SLURM_SOURCE.into();
    let count = list.hosts.len();
    // A site can set up the shell of `salloc` so that it has the count of its own step, for one node.
    let is_allocations = |(text, _): &(String, _)| match is_slurm_shell(variable) {
        true => slurm_counts(text, count).is_ok(),
        false => !is_slurm_task(variable),
    };
    if let Some((text, name)) =
        read("SLURM_TASKS_PER_NODE").filter(is_allocations).or_else(|| read("SLURM_JOB_CPUS_PER_NODE"))
    {
        let counts = slurm_counts(&text, count).map_err(|why| refuse(&name, None, &why))?;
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
