//! Examines many hosts: asks the doctor on each in a job of its own, so that no host can spoil another's answer, and
//! then tests traffic between those that work.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::time::Duration;

use farside::tools::{Origin, Settings};
use farside::{ErrorCode, Result};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::Arguments;
use super::facts::{self, Difference, Group};
use super::traffic::Traffic;
use crate::bench::child::{self, Ending};
use crate::console::{ERROR, Failure};
use crate::run::{Binding, HostOptions, Placement, Plan};

/// How many jobs run at once. Each has a launcher, an ssh and a few descriptors here.
const AT_ONCE: usize = 64;

pub struct Cluster {
    pub names: Vec<String>,
    /// What `farside doctor --json` printed on each host.
    pub reports: Vec<Result<Value, Failure>>,
    pub groups: Vec<Group>,
    /// `None` if fewer than two hosts work.
    pub traffic: Option<Traffic>,
}

/// Starts `farside` on some of the hosts.
pub struct Caller<'a> {
    placement: Placement,
    settings: &'a Settings,
    conduit: Option<&'a String>,
    patience: Duration,
}

impl Cluster {
    pub fn examine(arguments: &Arguments, settings: &Settings) -> Result<Cluster> {
        let placement = HostOptions::from(arguments.hosts.clone()).one_per_host()?;
        let names: Vec<String> = placement.hosts.iter().map(|host| host.name.clone()).collect();
        let caller = Caller { placement, settings, conduit: arguments.conduit.as_ref(), patience: arguments.timeout };
        let reports = in_parallel(&Vec::from_iter(0..names.len()), |&host| caller.ask(host));
        let answers = reports.iter().enumerate().filter_map(|(host, report)| Some((host, report.as_ref().ok()?)));
        let mut cluster = Cluster { groups: facts::group(&Vec::from_iter(answers)), names, reports, traffic: None };
        let usable: Vec<usize> = (0..cluster.names.len()).filter(|&host| cluster.is_usable(host)).collect();
        cluster.traffic = (usable.len() > 1).then(|| Traffic::test(&caller, usable));
        Ok(cluster)
    }

    /// Whether the conduit asked for works on `host`.
    pub fn is_usable(&self, host: usize) -> bool {
        self.reports[host].as_ref().is_ok_and(|report| report["usable"] == true)
    }

    /// Whether a job can run on all the hosts.
    pub fn works(&self) -> bool {
        (0..self.names.len()).all(|host| self.is_usable(host))
            && self.traffic.as_ref().is_none_or(|traffic| traffic.failure.is_none())
    }

    pub fn is_uneven(&self) -> bool {
        self.groups.len() > 1 || self.traffic.as_ref().is_some_and(|traffic| !traffic.slow().is_empty())
    }

    /// The hosts that did not answer, by cause. The messages of one cause differ in the host that they name.
    pub fn silent(&self) -> Vec<(Vec<usize>, &Failure)> {
        let mut causes = BTreeMap::new();
        for (host, failure) in self.reports.iter().enumerate().filter_map(|(host, it)| Some((host, it.as_ref().err()?)))
        {
            let cause = failure.diagnosis.replace(&self.names[host], "");
            causes.entry(cause).or_insert((vec![], failure)).0.push(host);
        }
        let mut silent: Vec<_> = causes.into_values().collect();
        silent.sort_by_key(|(hosts, _)| hosts[0]);
        silent
    }

    pub fn named(&self, hosts: &[usize]) -> Vec<&str> {
        hosts.iter().map(|&host| self.names[host].as_str()).collect()
    }

    pub fn to_json(&self) -> Value {
        let difference = |it: &Difference| {
            let Difference { fact, usual, count } = it;
            json!({ "fact": fact.label, "value": fact.value, "usual": usual.value, "usual_on": count })
        };
        let group = |group: &Group| {
            let facts = group.facts.iter().map(|fact| (fact.label.clone(), json!(fact.value)));
            json!({
                "hosts": self.named(&group.hosts),
                "usable": self.is_usable(group.hosts[0]),
                "facts": serde_json::Map::from_iter(facts),
                "differences": Vec::from_iter(group.differences.iter().map(difference)),
            })
        };
        let host = |(name, report): (&String, &Result<Value, Failure>)| match report {
            Ok(report) => json!({ "host": name, "report": report, "error": null }),
            Err(failure) => json!({ "host": name, "report": null, "error": failure.to_json() }),
        };
        json!({
            "version": env!("CARGO_PKG_VERSION"),
            "usable": self.works(),
            "uniform": !self.is_uneven(),
            "groups": Vec::from_iter(self.groups.iter().map(group)),
            "unanswered": Vec::from_iter(self.silent().iter().flat_map(|(hosts, _)| self.named(hosts))),
            "traffic": self.traffic.as_ref().map(|traffic| traffic.to_json(self)),
            "hosts": Vec::from_iter(self.names.iter().zip(&self.reports).map(host)),
        })
    }
}

impl Caller<'_> {
    /// `farside` with these words on `hosts`, which are in ascending order.
    pub fn plan(&self, hosts: &[usize], words: &[&str]) -> Plan {
        let mut plan = Plan::of_farside(self.placement.only(|host| hosts.binary_search(&host.ranks.start).is_ok()));
        plan.arguments = words.iter().map(Into::into).collect();
        plan.environment.extend(self.conduit.map(|conduit| ("FARSIDE_CONDUIT".into(), conduit.into())));
        // The launcher and the library should give up, and say why, before the doctor does.
        for (name, share) in
            [("FARSIDE_HOST_TIMEOUT", 1.0), ("FARSIDE_JOIN_TIMEOUT", 0.5), ("FARSIDE_UDP_TIMEOUT", 0.2)]
        {
            if self.settings.list().any(|(about, _, origin)| about.name == name && origin == Origin::Default) {
                plan.environment.push((name.into(), (self.patience.as_secs_f64() * share).to_string().into()));
            }
        }
        // The doctor's own jobs must not replace the user's trace.
        plan.environment.push(("FARSIDE_TRACE".into(), OsString::new()));
        plan.binding = Binding::None;
        plan
    }

    /// Runs a job, and returns why it has no answer, in case it has none. `take` gets its lines of output.
    pub fn call(&self, plan: &Plan, mut take: impl FnMut(&str)) -> Failure {
        let patience = self.patience * 5 / 4;
        let ending = child::run(plan, Some(patience), |line| {
            take(line);
            true
        });
        match ending {
            Err(error) => Failure::of(&error),
            Ok(Ending { timed_out: true, errors, .. }) => failure_in(&format!(
                "{ERROR}{}: no answer in {} s\n{errors}",
                ErrorCode::HostUnreachable,
                patience.as_secs_f64()
            )),
            Ok(Ending { status, errors, .. }) if errors.trim().is_empty() => {
                failure_in(&format!("farside ended with status {status} and no answer"))
            }
            Ok(Ending { errors, .. }) => failure_in(&errors),
        }
    }

    fn ask(&self, host: usize) -> Result<Value, Failure> {
        let mut text = String::new();
        let failure = self.call(&self.plan(&[host], &["doctor", "--json"]), |line| text += line);
        // A doctor that finds its conduit unusable fails, and has still answered.
        serde_json::from_str(&text).ok().filter(Value::is_object).ok_or(failure)
    }
}

/// Keeps what a job wrote to standard error from its first diagnosis on, or all of it if there is none.
fn failure_in(text: &str) -> Failure {
    let Some((_, text)) = text.split_once(ERROR) else {
        return Failure { code: ErrorCode::CannotStart.name().into(), diagnosis: text.trim_end().into() };
    };
    // The launcher's word on which rank ended first adds nothing.
    let lines = text.lines().filter(|line| !line.starts_with("farside: rank "));
    let lines: Vec<&str> = lines.map(|line| line.trim_start_matches(ERROR)).collect();
    Failure { code: text.split(':').next().unwrap_or_default().into(), diagnosis: lines.join("\n") }
}

/// What `work` makes of each item, in their order.
pub fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let mut results: Vec<Option<R>> = items.iter().map(|_| None).collect();
    let queue = Mutex::new(items.iter().zip(&mut results));
    let next = || queue.lock().next();
    std::thread::scope(|scope| {
        for _ in 0..items.len().min(AT_ONCE) {
            scope.spawn(|| std::iter::from_fn(next).for_each(|(item, result)| *result = Some(work(item))));
        }
    });
    results.into_iter().flatten().collect()
}
