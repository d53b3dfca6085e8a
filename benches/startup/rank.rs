//! What each rank does: init when told to, put to rank 0, and report.

use std::fs;
use std::sync::mpsc;
use std::time::Duration;

use farside::{Builder, Level};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Report {
    /// Spent in init.
    pub cpu: Duration,
    /// Spent by the process until then, from its start.
    pub whole_cpu: Duration,
    pub depth: usize,
    pub gathers: usize,
    /// What it has read from the control tree.
    pub frames: usize,
    pub bytes: usize,
    pub rank: usize,
    /// Held once every rank has put to rank 0.
    pub sockets: usize,
}

pub fn run() -> farside::Result<()> {
    let (sender, said) = mpsc::channel();
    let builder = Builder::new().set("FARSIDE_LOG", "debug").diagnostics(move |level, text| match level {
        Level::Error | Level::Warn => eprintln!("{text}"),
        _ => drop(sender.send(text.to_owned())),
    });
    println!("ready");
    rustix::io::read(std::io::stdin(), &mut [0]).unwrap();
    let before = cpu_time();
    let job = builder.init()?;
    let whole_cpu = cpu_time();
    println!("joined");
    // Going on would take CPU time from the ranks that are still in init.
    std::io::read_to_string(std::io::stdin()).unwrap();

    let inbox = job.alloc::<u8>(job.size())?;
    job.store(inbox.on(0).at(job.rank()), 1)?;
    job.barrier()?;
    if job.rank() == 0 {
        let mut heard = vec![0; job.size()];
        job.get(inbox.on(0), &mut heard)?;
        assert!(heard.iter().all(|&mark| mark == 1));
    }

    let said = said.try_iter().collect::<Vec<_>>().join("\n");
    let targets = fs::read_dir("/proc/self/fd").unwrap().filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    let report = Report {
        cpu: whole_cpu - before,
        whole_cpu,
        frames: number_after(&said, "and has read"),
        bytes: number_after(&said, "frames of"),
        rank: job.rank(),
        depth: number_after(&said, "at depth"),
        gathers: number_after(&said, "of the tree, after"),
        sockets: targets.filter(|target| target.to_string_lossy().starts_with("socket:")).count(),
    };
    println!("{}", serde_json::to_string(&report).unwrap());
    job.finalize()
}

fn cpu_time() -> Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime).try_into().unwrap()
}

fn number_after(text: &str, label: &str) -> usize {
    text.split_once(label).and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok()).expect(label)
}
