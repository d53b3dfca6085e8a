//! Starts jobs of 32, 128 and 512 ranks on four hosts made of network namespaces, under a soft limit of 1,024 open
//! files, and reports what forming them costs. It fails if that is not logarithmic in rounds and bounded in sockets.
//! Then it compares the CPU time that a rank takes to start among 160 on one host, and among 16.
//!
//! As root: `cargo bench --bench startup [-- RANKS... | hosts | growth]`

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
const GROWTH_ROUNDS: usize = 7;
/// A leader's parent and its 16 children on its host, and a few of its own.
const MOST_SOCKETS: usize = 24;

/// Where a job runs.
struct Layout {
    hosts: usize,
    root: String,
    settings: &'static [(&'static str, &'static str)],
}

fn main() -> farside::Result<()> {
    if farside::is_launched() {
        return rank::run();
    }
    assert!(rustix::process::geteuid().is_root(), "this benchmark makes network namespaces, so it needs root");
    let limit = Rlimit { current: Some(1024), ..rustix::process::getrlimit(Resource::Nofile) };
    rustix::process::setrlimit(Resource::Nofile, limit).unwrap();
    let asked: Vec<usize> = std::env::args().filter_map(|word| word.parse().ok()).collect();
    let (lab, names) = (Lab::new(HOSTS), |part: &str| std::env::args().any(|word| word == part));
    let is_all = asked.is_empty() && !names("hosts") && !names("growth");
    if is_all || names("hosts") || !asked.is_empty() {
        across_hosts(&lab, if asked.is_empty() { vec![32, 128, 512] } else { asked });
    }
    if is_all || names("growth") {
        growth(&lab);
    }
    Ok(())
}

fn across_hosts(lab: &Lab, sizes: Vec<usize>) {
    // A list, as a launcher would give.
    let layout =
        Layout { hosts: HOSTS, root: format!("{},127.0.0.1:7000", lab::ROOT), settings: &[("FARSIDE_CONDUIT", "udp")] };
    println!("Init is from the moment that every process exists until the last has its job: the best of {REPEATS}.\n");
    println!(
        "| Ranks | Init | CPU per rank | Tree depth | All-gathers | Rounds | Most sockets | Frames into rank 0 | Most bytes into a rank |"
    );
    println!("|---|---|---|---|---|---|---|---|---|");
    let mut all_gathers = None;
    for size in sizes {
        let (time, reports) = (0..REPEATS).map(|_| run_job(lab, &layout, size)).min_by_key(|&(time, _)| time).unwrap();
        let most = |figure: fn(&Report) -> usize| reports.iter().map(figure).max().unwrap();
        let (depth, gathers, sockets) = (most(|r| r.depth), most(|r| r.gathers), most(|r| r.sockets));
        let cpu = reports.iter().map(|report| report.cpu).sum::<Duration>() / size as u32;
        let rounds = 2 * depth * gathers;
        let (frames, bytes) = (most(|r| if r.rank == 0 { r.frames } else { 0 }), most(|r| r.bytes));
        println!(
            "| {size} | {} ms | {cpu:.1?} | {depth} | {gathers} | {rounds} | {sockets} | {frames} | {bytes} |",
            time.as_millis()
        );
        // The hosts' leaders are the first level.
        assert!(
            16usize.pow(depth as u32 - 1) < 16 * size.div_ceil(HOSTS),
            "the tree is deeper than a fan-out of 16 needs"
        );
        assert_eq!(*all_gathers.get_or_insert(gathers), gathers, "the number of all-gathers depends on the size");
        assert!(sockets <= MOST_SOCKETS, "a rank holds more than {MOST_SOCKETS} sockets");
    }
}

fn growth(lab: &Lab) {
    println!(
        "\nCPU per rank on one host: the median of {GROWTH_ROUNDS} rounds, each with five jobs of 16 ranks and one of 160.\n"
    );
    println!("| Conduit | Spent | 16 ranks | 160 ranks | Ratio, at most 1.2x |\n|---|---|---|---|---|");
    let udp = &[("FARSIDE_CONDUIT", "udp"), ("FARSIDE_SHARED_MEMORY", "off")][..];
    for settings in [&[("FARSIDE_CONDUIT", "smp")][..], udp] {
        let layout = Layout { hosts: 1, root: "@startup".into(), settings };
        let run = |size: usize, jobs: usize| (0..jobs).flat_map(|_| run_job(lab, &layout, size).1).collect::<Vec<_>>();
        let rounds: Vec<_> = (0..GROWTH_ROUNDS).map(|_| [run(16, 5), run(160, 1)]).collect();
        let figures: [(_, fn(&Report) -> Duration); 2] = [("By the process", |r| r.whole_cpu), ("In init", |r| r.cpu)];
        for (name, figure) in figures {
            let mean = |reports: &Vec<Report>| reports.iter().map(figure).sum::<Duration>() / reports.len() as u32;
            let mut means: Vec<[Duration; 2]> = rounds.iter().map(|round| round.each_ref().map(mean)).collect();
            let ratio = |[few, many]: &[Duration; 2]| many.div_duration_f64(*few);
            means.sort_by(|one, other| ratio(one).total_cmp(&ratio(other)));
            let median @ [few, many] = means[GROWTH_ROUNDS / 2];
            println!("| {} | {name} | {few:.2?} | {many:.2?} | {:.2}x |", settings[0].1, ratio(&median));
        }
    }
}

fn run_job(lab: &Lab, layout: &Layout, size: usize) -> (Duration, Vec<Report>) {
    let ((gate, mut opener), (output, writer)) = (std::io::pipe().unwrap(), std::io::pipe().unwrap());
    let start = |rank: usize| {
        let mut command = lab.hosts[rank * layout.hosts / size].command(std::env::current_exe().unwrap());
        command.env("FARSIDE_RANK", rank.to_string()).env("FARSIDE_SIZE", size.to_string());
        command.env("FARSIDE_ROOT", &layout.root).env("FARSIDE_JOB_KEY", "startup");
        command.envs(layout.settings.iter().copied()).stderr(std::process::Stdio::inherit());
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
