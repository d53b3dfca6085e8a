//! Starts jobs of 32, 128 and 512 ranks on four hosts made of network namespaces, under a soft limit of 1,024 open
//! files, and reports what forming them costs. It fails if that is not logarithmic in rounds and bounded in sockets.
//!
//! As root: `cargo bench --bench startup [-- RANKS...]`

#[path = "../../tests/common/mod.rs"]
mod common;
#[allow(dead_code, reason = "the tests use more of it")]
#[path = "../../tests/udp/lab.rs"]
mod lab;
mod rank;

use std::io::{BufRead, BufReader, Write};
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit};

use self::lab::Lab;
use self::rank::Report;

const HOSTS: usize = 4;
const REPEATS: usize = 3;
/// A rank's parent and 16 children, and a few of its own.
const MOST_SOCKETS: usize = 24;

fn main() -> farside::Result<()> {
    if farside::is_launched() {
        return rank::run();
    }
    assert!(rustix::process::geteuid().is_root(), "this benchmark makes network namespaces, so it needs root");
    let limit = Rlimit { current: Some(1024), ..rustix::process::getrlimit(Resource::Nofile) };
    rustix::process::setrlimit(Resource::Nofile, limit).unwrap();
    let asked: Vec<usize> = std::env::args().filter_map(|word| word.parse().ok()).collect();
    let lab = Lab::new(HOSTS);

    println!("Init is from the moment that every process exists until the last has its job: the best of {REPEATS}.\n");
    println!("| Ranks | Init | CPU per rank | Tree depth | All-gathers | Rounds | Most sockets |");
    println!("|---|---|---|---|---|---|---|");
    let mut all_gathers = None;
    for size in if asked.is_empty() { vec![32, 128, 512] } else { asked } {
        let (time, reports) = (0..REPEATS).map(|_| run_job(&lab, size)).min_by_key(|&(time, _)| time).unwrap();
        let most = |figure: fn(&Report) -> usize| reports.iter().map(figure).max().unwrap();
        let (depth, gathers, sockets) = (most(|r| r.depth), most(|r| r.gathers), most(|r| r.sockets));
        let cpu = reports.iter().map(|report| report.cpu).sum::<Duration>() / size as u32;
        let rounds = 2 * depth * gathers;
        println!("| {size} | {} ms | {cpu:.1?} | {depth} | {gathers} | {rounds} | {sockets} |", time.as_millis());
        assert!(16usize.pow(depth as u32) < 16 * size, "the tree is deeper than a fan-out of 16 needs");
        assert_eq!(*all_gathers.get_or_insert(gathers), gathers, "the number of all-gathers depends on the size");
        assert!(sockets <= MOST_SOCKETS, "a rank holds more than {MOST_SOCKETS} sockets");
    }
    Ok(())
}

fn run_job(lab: &Lab, size: usize) -> (Duration, Vec<Report>) {
    let ((gate, mut opener), (output, writer)) = (std::io::pipe().unwrap(), std::io::pipe().unwrap());
    let start = |rank: usize| {
        let mut command = lab.hosts[rank * HOSTS / size].command(std::env::current_exe().unwrap());
        command.env("FARSIDE_RANK", rank.to_string()).env("FARSIDE_SIZE", size.to_string());
        // A list, as a launcher would give.
        command.env("FARSIDE_ROOT", format!("{},127.0.0.1:7000", lab::ROOT)).env("FARSIDE_JOB_KEY", "startup");
        command.env("FARSIDE_CONDUIT", "udp").stderr(std::process::Stdio::inherit());
        common::start(command.stdin(gate.try_clone().unwrap()).stdout(writer.try_clone().unwrap()))
    };
    let ranks: Vec<_> = (0..size).map(start).collect();
    drop(writer);
    let mut lines = BufReader::new(output).lines().map(Result::unwrap);
    let mut hear_all = |word: &str| assert_eq!(lines.by_ref().take(size).filter(|line| line == word).count(), size);
    hear_all("ready");
    let started = Instant::now();
    opener.write_all(&vec![0; size]).unwrap();
    hear_all("joined");
    let time = started.elapsed();
    drop(opener);
    let reports = lines.map(|line| serde_json::from_str(&line).unwrap()).collect();
    ranks.into_iter().for_each(|rank| assert_eq!(rank.finish().status, 0));
    (time, reports)
}
