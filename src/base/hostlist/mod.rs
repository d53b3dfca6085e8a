//! Lists of hosts, in the forms that MPI launchers and batch systems use, and how many ranks go on each.

mod allocation;
#[cfg(any(test, fuzzing))]
pub(crate) mod checks;
mod entry;
mod pattern;
mod place;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::path::Path;

use crate::base::error::{Error, ErrorCode, Result};
use crate::base::settings::file::{numbered_lines, read_text};
use entry::Entry;
pub use place::Demand;

/// The most names that a list may expand to. The fuzzer's time is better spent on short lists.
const MAX_HOSTS: u64 = if cfg!(fuzzing) { 100 } else { 1_000_000 };
const MAX_FILE_MIB: u64 = 64;

/// At least one host, each once, in the order first named.
#[derive(Clone, Debug, PartialEq)]
pub struct HostList {
    hosts: Vec<ListedHost>,
    /// Some host has a count or is repeated. Otherwise the list says nothing about how many ranks fit.
    counted: bool,
    /// Where it came from, for messages.
    source: String,
    warning: Option<String>,
}

/// One host of a [`HostList`].
#[derive(Clone, Debug, PartialEq)]
pub struct ListedHost {
    /// A host name or an IP address. It starts with no `-`, and has no character that a shell treats specially.
    pub name: String,
    /// Who to log in as. The same holds for it.
    pub user: Option<String>,
    slots: u64,
    max_slots: Option<u64>,
}

impl HostList {
    /// Reads a host file of Open MPI, Hydra, PBS, LSF or Grid Engine.
    pub fn from_file(path: &Path) -> Result<HostList> {
        let source = format!("host file {}", path.display());
        let text = read_text(path, MAX_FILE_MIB).map_err(|why| refuse(&source, None, &why))?;
        HostList::from_lines(&text, source)
    }

    fn from_lines(text: &str, source: String) -> Result<HostList> {
        let lines = numbered_lines(text).map(|(number, line)| (Some(number), entry::parse_line(line)));
        HostList::collect(lines, source)
    }

    /// Reads a list such as `a:4,b[01-16]:2`, which `source` names in errors.
    pub fn from_list(text: &str, source: &str) -> Result<HostList> {
        HostList::collect([(None, entry::parse_list(text))], source.into())
    }

    /// The hosts.
    pub fn hosts(&self) -> &[ListedHost] {
        &self.hosts
    }

    /// What the user should know before ranks are placed on these hosts.
    pub fn warning(&self) -> Option<&str> {
        self.warning.as_deref()
    }

    /// Expands no pattern before it has counted them all.
    fn collect(
        lines: impl IntoIterator<Item = (Option<usize>, Result<Vec<Entry>, String>)>,
        source: String,
    ) -> Result<HostList> {
        let (mut entries, mut names) = (vec![], 0u64);
        for (line, parsed) in lines {
            for entry in parsed.map_err(|why| refuse(&source, line, &why))? {
                names = names.saturating_add(entry.pattern.count());
                if names > MAX_HOSTS {
                    return Err(refuse(&source, line, "the list expands to more than a million hosts"));
                }
                entries.push((line, entry));
            }
        }
        let mut list = HostList { hosts: vec![], counted: false, source, warning: None };
        let mut places = HashMap::new();
        for (line, entry) in &entries {
            for name in entry.pattern.names() {
                list.add(name, entry, &mut places).map_err(|why| refuse(&list.source, *line, &why))?;
            }
        }
        if list.hosts.is_empty() { Err(refuse(&list.source, None, "it names no host")) } else { Ok(list) }
    }

    /// `places` has the index of each host so far, by its name in lower case.
    fn add(&mut self, name: String, entry: &Entry, places: &mut HashMap<String, usize>) -> Result<(), String> {
        let (slots, max_slots) = (entry.slots.or(entry.max_slots).unwrap_or(1), entry.max_slots);
        self.counted |= entry.slots.is_some() || max_slots.is_some();
        let place = *places.entry(name.to_ascii_lowercase()).or_insert(self.hosts.len());
        let Some(host) = self.hosts.get_mut(place) else {
            self.hosts.push(ListedHost { name, user: entry.user.clone(), slots, max_slots });
            return Ok(());
        };
        if host.user != entry.user {
            return Err(format!("{name} is named before with a different user"));
        }
        self.counted = true;
        if host.max_slots.is_some() || max_slots.is_some() {
            host.max_slots = Some(host.max_slots.unwrap_or(host.slots) + max_slots.unwrap_or(slots));
        }
        host.slots += slots;
        Ok(())
    }
}

fn refuse(source: &str, line: Option<usize>, why: &str) -> Error {
    let line = line.map(|number| format!(", line {number}")).unwrap_or_default();
    Error::new(ErrorCode::BadHostList, format!("{source}{line}: {why}"))
}

/// The start of a text from outside, in quotes and safe to print.
fn quote(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
