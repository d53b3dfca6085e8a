//! Small all-reduces of four ranks on two CPUs that they must share: with busy strangers, or with the ranks of what
//! looks like another host.

use std::process::Child;

use crate::common::Target::AtMost;
use crate::common::Unit::Nanoseconds;
use crate::common::{BARE, FARSIDE, Outcome, Place, Probe, RUST, Row, number, output};
use crate::probes::Conduit::Smp;
use crate::probes::bare_figure;
use crate::probes::rust::Rust;
use crate::ranks;

/// Joins two network namespaces by a link, and runs two ranks in each, one on each of the CPUs `$1` and `$2`.
const TWO_HOSTS: &str = r#"set -e; PATH=$PATH:/usr/sbin:/sbin; first=$1; second=$2; shift 2
mount -t tmpfs none /run; ip netns add other; ip link add here type veth peer name there netns other
ip address add 10.77.0.1/24 dev here; ip link set here up; ip link set lo up
ip -n other address add 10.77.0.2/24 dev there; ip -n other link set there up; ip -n other link set lo up
export FARSIDE_SIZE=4 FARSIDE_ROOT=10.77.0.1:7100 FARSIDE_JOB_KEY=a-key-for-two-namespaces FARSIDE_CONDUIT=udp
FARSIDE_RANK=1 taskset -c "$second" "$@" &
FARSIDE_RANK=2 ip netns exec other taskset -c "$first" "$@" &
FARSIDE_RANK=3 ip netns exec other taskset -c "$second" "$@" &
FARSIDE_RANK=0 taskset -c "$first" "$@"; wait"#;

pub fn rows(place: &Place) -> Vec<Row> {
    let (rust, bare, hosts) = (Rust { place: place.clone(), conduit: Smp }, place.clone(), place.clone());
    let ours = move || beside_strangers(&rust.place, || rust.read(4, "allreduce-8B-for-long"));
    let theirs = move || beside_strangers(&bare, || bare_figure(&bare, "pthread-barrier-4"));
    vec![
        Row::new("crowded-allreduce-beside-busy", Nanoseconds, Probe::new(RUST, ours))
            .against(Probe::new(format!("{BARE} pthread barrier"), theirs), AtMost(3.0)),
        Row::new("crowded-allreduce-two-namespaces", Nanoseconds, Probe::new(RUST, move || on_two_hosts(&hosts)))
            .target(AtMost(300e3)),
    ]
}

/// A process that spins until this is dropped.
struct Stranger(Child);

impl Drop for Stranger {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn beside_strangers(place: &Place, measure: impl FnOnce() -> Outcome<f64>) -> Outcome<f64> {
    let start = |cpu: usize| -> Outcome<Stranger> {
        let spin = ["-c", &cpu.to_string(), "sh", "-c", "ulimit -t 60; while :; do :; done"];
        Ok(Stranger(place.command("taskset")?.args(spin).spawn()?))
    };
    let [first, second] = place.pair()?;
    let _strangers = (start(first)?, start(second)?);
    measure()
}

fn on_two_hosts(place: &Place) -> Outcome<f64> {
    let cpus = place.pair()?.map(|cpu| cpu.to_string());
    let isolated = place.clone().wrapped(&["unshare", "--user", "--map-root-user", "--net", "--mount"]);
    let mut command = isolated.command("sh")?;
    command.args(["-c", TWO_HOSTS, FARSIDE]).args(cpus).arg(std::env::current_exe()?);
    number(&output(command.args([ranks::FLAG, "allreduce-8B-for-long"]))?)
}
