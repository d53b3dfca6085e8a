//! The doctor's findings on many hosts, for a person.

use super::cluster::Cluster;
use super::facts::{Difference, Fact, Group};
use super::names::condense;
use super::traffic::Traffic;
use crate::bench::fabric::text;

const MOST_NAMED: usize = 20;

pub fn render(cluster: &Cluster) -> String {
    let mut sections: Vec<Vec<String>> = vec![];
    for (place, group) in cluster.groups.iter().enumerate() {
        sections.push(describe_group(cluster, group, place == 0));
    }
    for (hosts, failure) in cluster.silent() {
        sections.push(
            [format!("{}: no report", heading(cluster, &hosts))]
                .into_iter()
                .chain(indented(&failure.diagnosis, 2))
                .collect(),
        );
    }
    sections.extend(cluster.traffic.iter().map(|traffic| describe_traffic(cluster, traffic)));
    sections.push(verdict(cluster));
    Vec::from_iter(sections.iter().map(|lines| lines.join("\n"))).join("\n\n")
}

/// The first group is shown whole, and the others by how they differ from most hosts.
fn describe_group(cluster: &Cluster, group: &Group, is_first: bool) -> Vec<String> {
    let standing = match (&group.differences[..], &group.hosts[..]) {
        ([], [_]) => "",
        ([], _) => ": alike",
        (_, [_]) => ": the odd one out",
        _ => ": the odd ones out",
    };
    let difference = |fact: &Fact| group.differences.iter().find(|difference| difference.fact.label == fact.label);
    let is_new =
        |fact: &Fact| fact.note.is_some() && !cluster.groups[0].facts.iter().any(|first| first.label == fact.label);
    let shown: Vec<&Fact> =
        group.facts.iter().filter(|fact| is_first || is_new(fact) || difference(fact).is_some()).collect();
    let width = shown.iter().map(|fact| fact.label.len()).max().unwrap_or(0);
    let asked = cluster.reports[group.hosts[0]].as_ref().ok().and_then(|report| report["asked"].as_str());

    let mut lines = vec![format!("{}{standing}", heading(cluster, &group.hosts))];
    for fact in shown {
        let contrast = difference(fact).map(|difference @ Difference { usual, count, .. }| {
            format!(", {} {} on {}", difference.relation(), usual.value, hosts(*count))
        });
        lines.push(format!("  {:width$}  {}{}", fact.label, fact.value, contrast.as_deref().unwrap_or("")));
        // A fault that all hosts share, in a conduit that nobody asked for, gets its first line only.
        let most = if contrast.is_some() || asked == Some(&fact.label) { usize::MAX } else { 1 };
        let note = fact.note.as_deref().unwrap_or("");
        let code = fact.value.strip_prefix("unusable: ").map(|code| format!("{code}: "));
        lines.extend(indented(code.and_then(|code| note.strip_prefix(&code)).unwrap_or(note), width + 4).take(most));
    }
    lines
}

fn describe_traffic(cluster: &Cluster, traffic: &Traffic) -> Vec<String> {
    let mut lines = vec![];
    if let Some(failure) = &traffic.failure {
        lines.push("traffic: failed".into());
        lines.extend(indented(&failure.diagnosis, 2));
    }
    if !traffic.cut_off.is_empty() {
        lines.push(format!("  cut off from the other hosts: {}", condense(cluster.named(&traffic.cut_off))));
    }
    if let Some(survey) = &traffic.survey {
        let (among, pairs) = (condense(survey.ends.iter().map(String::as_str)), survey.figures.len());
        lines.push(format!("traffic: passed over {} among {among}", survey.path));
        lines
            .push(format!("  {pairs} directions carried the right data, typically at {}", survey.show(survey.typical)));
        lines.extend(text::abridged(traffic.slow(), MOST_NAMED).iter().map(|culprit| format!("  slow {culprit}")));
    }
    lines
}

fn verdict(cluster: &Cluster) -> Vec<String> {
    let all = 0..cluster.names.len();
    let odd = cluster.groups.iter().filter(|group| !group.differences.is_empty()).flat_map(|group| group.hosts.clone());
    let lists: [(&str, Vec<usize>); 4] = [
        ("no report from", all.clone().filter(|&host| cluster.reports[host].is_err()).collect()),
        (
            "the conduit is unusable on",
            all.filter(|&host| cluster.reports[host].is_ok() && !cluster.is_usable(host)).collect(),
        ),
        ("no traffic with", cluster.traffic.iter().flat_map(|traffic| traffic.cut_off.clone()).collect()),
        ("unlike the rest:", std::collections::BTreeSet::from_iter(odd).into_iter().collect()),
    ];
    let lists = lists.iter().filter(|(_, hosts)| !hosts.is_empty());
    let mut findings: Vec<String> =
        lists.map(|(what, hosts)| format!("{what} {}", condense(cluster.named(hosts)))).collect();
    if let Some(traffic) = &cluster.traffic {
        findings.extend((traffic.failure.is_some() && traffic.cut_off.is_empty()).then(|| "traffic failed".into()));
        findings.extend(text::abridged(traffic.slow(), 3).iter().map(|culprit| format!("slow {culprit}")));
    }
    let verdict = format!(
        "A job {} run on {}",
        if cluster.works() { "can" } else { "cannot" },
        match cluster.names.len() {
            1 => cluster.names[0].clone(),
            2 => "both hosts".into(),
            count => format!("all {count} hosts"),
        }
    );
    let verdict = format!("{verdict}{}", if findings.is_empty() { ", and nothing stands out." } else { ":" });
    [verdict].into_iter().chain(findings.iter().map(|finding| format!("  {finding}"))).collect()
}

fn heading(cluster: &Cluster, members: &[usize]) -> String {
    let names = condense(cluster.named(members));
    if members.len() == 1 { names } else { format!("{names} ({})", hosts(members.len())) }
}

fn hosts(count: usize) -> String {
    format!("{count} host{}", if count == 1 { "" } else { "s" })
}

fn indented(text: &str, depth: usize) -> impl Iterator<Item = String> {
    text.lines().map(move |line| format!("{:depth$}{line}", ""))
}
