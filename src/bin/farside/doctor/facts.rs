//! Boils a host's report down to the facts that should be the same on every host, and finds where they are not.
//!
//! What differs by nature, such as addresses and the values of counters, is left out.

use std::collections::HashMap;

use bytesize::ByteSize;
use serde_json::Value;

/// The memory of like hosts differs by what their firmware keeps.
const MEMORY_TOLERANCE: f64 = 0.97;

#[derive(Clone)]
pub struct Fact {
    pub label: String,
    pub value: String,
    /// Where values can be ordered, more is better.
    amount: Option<f64>,
    /// The host's own explanation of a fault.
    pub note: Option<String>,
}

/// A fact in which a group departs from most hosts.
pub struct Difference {
    pub fact: Fact,
    pub usual: Fact,
    /// How many hosts have the usual value.
    pub count: usize,
}

/// Hosts with the same facts.
pub struct Group {
    pub hosts: Vec<usize>,
    pub facts: Vec<Fact>,
    pub differences: Vec<Difference>,
}

impl Difference {
    /// How the value stands to the usual one.
    pub fn relation(&self) -> &'static str {
        match self.fact.amount.zip(self.usual.amount) {
            Some((amount, usual)) if self.fact.note.is_none() && self.usual.note.is_none() && amount < usual => "below",
            Some((amount, usual)) if self.fact.note.is_none() && self.usual.note.is_none() && amount > usual => "above",
            _ => "against",
        }
    }
}

/// Groups the hosts that answered, the most ordinary first. Each comes with its place in the host list.
pub fn group(reports: &[(usize, &Value)]) -> Vec<Group> {
    let mut memories: Vec<u64> =
        reports.iter().filter_map(|(_, report)| report["machine"]["memory"].as_u64()).collect();
    memories.sort_unstable_by(|one, other| other.cmp(one));
    memories.dedup_by(|next, kept| *next as f64 >= *kept as f64 * MEMORY_TOLERANCE);

    let (mut groups, mut places) = (Vec::<Group>::new(), HashMap::new());
    for &(host, report) in reports {
        let facts = Facts::of(report, &memories);
        let key: Vec<_> = facts.iter().map(|fact| (fact.label.clone(), fact.value.clone())).collect();
        let place = *places.entry(key).or_insert(groups.len());
        groups.extend((place == groups.len()).then(|| Group { hosts: vec![], facts, differences: vec![] }));
        groups[place].hosts.push(host);
    }
    let usual = usual_facts(&groups);
    for group in &mut groups {
        let differs = |fact: &Fact| {
            let (usual, count) = usual[&fact.label].clone();
            (fact.value != usual.value).then(|| Difference { fact: fact.clone(), usual, count })
        };
        group.differences = group.facts.iter().filter_map(differs).collect();
    }
    groups.sort_by_key(|group| {
        (!group.differences.is_empty(), std::cmp::Reverse(group.hosts.len()), group.differences.len())
    });
    groups
}

/// By label, the value that most hosts have, and their number. Of equally common ones it is the best, or the first.
fn usual_facts(groups: &[Group]) -> HashMap<String, (Fact, usize)> {
    let facts = || groups.iter().flat_map(|group| group.facts.iter().map(|fact| (fact, group.hosts.len())));
    let mut counts = HashMap::new();
    facts().for_each(|(fact, hosts)| *counts.entry((&fact.label, &fact.value)).or_insert(0) += hosts);
    let mut usual = HashMap::<String, (Fact, usize)>::new();
    for (fact, _) in facts() {
        let count = counts[&(&fact.label, &fact.value)];
        let standing = |fact: &Fact, count| (count, fact.note.is_none(), fact.amount);
        if usual.get(&fact.label).is_none_or(|(best, most)| standing(fact, count) > standing(best, *most)) {
            usual.insert(fact.label.clone(), (fact.clone(), count));
        }
    }
    usual
}

#[derive(Default)]
struct Facts(Vec<Fact>);

impl Facts {
    /// A host's memory counts as the least of `memories`, in descending order, that covers it.
    fn of(report: &Value, memories: &[u64]) -> Vec<Fact> {
        let (mut facts, machine, verbs) = (Facts::default(), &report["machine"], &report["verbs"]);
        facts.text("farside", &report["version"]);
        facts.text("Linux", &verbs["kernel"]);
        facts.text("architecture", &machine["architecture"]);
        facts.number("CPUs", &machine["cpus"], |cpus| cpus.to_string());
        let memory = machine["memory"].as_u64().and_then(|own| memories.iter().rfind(|&&memory| memory >= own));
        facts.number("memory", &memory.copied().into(), bytes);
        match &machine["memlock_limit"] {
            Value::Null => facts.add("locked memory", "no limit", Some(f64::INFINITY), None),
            limit => facts.number("locked memory", limit, bytes),
        }
        facts.number("socket buffers", &machine["socket_buffer_limit"], bytes);
        facts.names("interfaces", &machine["interfaces"]);
        items(&machine["interfaces"]).for_each(|interface| facts.interface(interface));
        let library = verbs["library"].as_str().and_then(|path| path.rsplit('/').next());
        facts.add("libibverbs", library.unwrap_or("not loaded"), None, None);
        facts.names("RDMA devices", &verbs["devices"]);
        items(&verbs["devices"]).for_each(|device| facts.device(device));
        for (name, status) in report["conduits"].as_object().into_iter().flatten() {
            match status["error"]["code"].as_str() {
                None => facts.add(name, "usable", None, None),
                Some(code) => {
                    facts.add(name, &format!("unusable: {code}"), None, status["error"]["diagnosis"].as_str())
                }
            }
        }
        facts.0
    }

    fn interface(&mut self, interface: &Value) {
        let label = |what: &str| format!("{} {what}", word(&interface["name"]));
        let state = word(&interface["state"]);
        self.add(&label("state"), &state, None, (state != "up").then_some(""));
        self.number(&label("speed"), &interface["gigabits_per_second"], |speed| format!("{speed} Gb/s"));
        self.number(&label("MTU"), &interface["mtu"], |mtu| mtu.to_string());
    }

    fn device(&mut self, device: &Value) {
        let name = word(&device["name"]);
        let state = device["problem"]["code"].as_str().unwrap_or("works");
        self.add(&name, state, None, device["problem"]["finding"].as_str());
        self.text(&format!("{name} firmware"), &device["firmware"]);
        self.text(&format!("{name} driver"), &device["driver_version"]);
        self.text(&format!("{name} PCIe link"), &device["pcie_link"]);
        for port in items(&device["ports"]) {
            let label = |what: &str| format!("{name}:{} {what}", port["number"]);
            let problem = port["problem"]["code"].as_str().map(|code| format!(" ({code})")).unwrap_or_default();
            let state = format!("{}{problem}", word(&port["state"]));
            self.add(&label("state"), &state, None, port["problem"]["finding"].as_str());
            self.text(&label("link layer"), &port["link_layer"]);
            // A port without a link reports a speed and an MTU that mean nothing.
            if port["state"] != "DOWN" {
                let lanes = &port["lanes"];
                self.number(&label("speed"), &port["gigabits_per_second"], |speed| format!("{speed} Gb/s ({lanes}x)"));
                self.number(&label("MTU"), &port["mtu"], |mtu| mtu.to_string());
            }
            let counters = port["error_counters"].as_object().into_iter().flatten();
            let counted: Vec<_> = counters.filter(|(_, count)| **count != 0).map(|(name, _)| name.as_str()).collect();
            match counted[..] {
                [] => self.add(&label("errors counted"), "none", None, None),
                _ => self.add(&label("errors counted"), &counted.join(", "), None, Some("")),
            }
        }
    }

    /// A `note`, even an empty one, marks a fault.
    fn add(&mut self, label: &str, value: &str, amount: Option<f64>, note: Option<&str>) {
        self.0.push(Fact { label: label.into(), value: value.into(), amount, note: note.map(String::from) });
    }

    fn text(&mut self, label: &str, value: &Value) {
        value.as_str().into_iter().for_each(|text| self.add(label, text, None, None));
    }

    fn number(&mut self, label: &str, value: &Value, show: impl Fn(f64) -> String) {
        value.as_f64().into_iter().for_each(|number| self.add(label, &show(number), Some(number), None));
    }

    /// A host that lacks a device differs in this one fact, and not in each of that device's.
    fn names(&mut self, label: &str, list: &Value) {
        match Vec::from_iter(items(list).map(|item| word(&item["name"]))) {
            names if names.is_empty() => self.add(label, "none", None, Some("")),
            names => self.add(label, &names.join(", "), None, None),
        }
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn word(value: &Value) -> String {
    value.as_str().unwrap_or("unknown").into()
}

fn bytes(count: f64) -> String {
    ByteSize(count as u64).to_string()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each group's hosts and differences.
    fn compared(machines: &[Value]) -> Vec<(Vec<usize>, Vec<String>)> {
        let reports: Vec<Value> = machines.iter().map(|machine| json!({ "machine": machine })).collect();
        let phrase =
            |it: &Difference| format!("{} {} {} {}", it.fact.label, it.fact.value, it.relation(), it.usual.value);
        let groups = group(&Vec::from_iter(reports.iter().enumerate()));
        groups.iter().map(|group| (group.hosts.clone(), group.differences.iter().map(phrase).collect())).collect()
    }

    #[test]
    fn a_missing_memory_module_is_a_difference_and_what_firmware_keeps_is_not() {
        let groups =
            compared(&[56 << 30, 64 << 30, (64_u64 << 30) - (200 << 20)].map(|bytes| json!({ "memory": bytes })));
        assert_eq!(groups, [(vec![1, 2], vec![]), (vec![0], vec!["memory 56.0 GiB below 64.0 GiB".into()])]);
    }

    #[test]
    fn of_two_hosts_the_worse_is_the_odd_one() {
        let host = |state, mtu| json!({ "interfaces": [{ "name": "eth0", "state": state, "mtu": mtu }] });
        let odd = vec!["eth0 state down against up".into(), "eth0 MTU 1500 below 9000".into()];
        assert_eq!(compared(&[host("down", 1500), host("up", 9000)]), [(vec![1], vec![]), (vec![0], odd)]);
    }
}
