//! `farside bench` as a user runs it: its formats, paths, plot and errors. Nothing here depends on how fast it is.

#![cfg(feature = "cli")]

mod common;

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::FileExt;
use std::process::{Command, Output, Stdio};

use common::{FARSIDE, farside};
use serde_json::Value;

const UNITS: [(&str, &str); 13] = [
    ("put-latency", "ns"),
    ("get-latency", "ns"),
    ("put-rate", "op/s"),
    ("get-rate", "op/s"),
    ("put-bandwidth", "B/s"),
    ("get-bandwidth", "B/s"),
    ("put-bibandwidth", "B/s"),
    ("am-latency", "ns"),
    ("am-rate", "op/s"),
    ("barrier", "ns"),
    ("fetch-add", "ns"),
    ("allreduce", "ns"),
    ("broadcast", "ns"),
];

fn bench(words: &str) -> Command {
    farside(&format!("bench --seconds 0.002 {words}"))
}

/// The benchmarks as ranks of `farside run`.
fn launched(run_words: &str, bench_words: &str) -> Command {
    let mut command = farside(&format!("run {run_words}"));
    command.arg(FARSIDE).args(bench(bench_words).get_args());
    command
}

fn succeeds(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(status.success() && stderr.is_empty(), "{status}: {}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap()
}

/// Checks that the command fails with `code` before any result, and gives `reason` exactly once.
fn fails(command: &mut Command, code: i32, reason: &str) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let stderr = String::from_utf8(stderr).unwrap();
    assert!(status.code() == Some(code) && stdout.is_empty(), "{command:?}: {status}: {stderr}");
    assert_eq!(stderr.matches(reason).count(), 1, "{command:?}: {stderr}");
    stderr
}

fn points(command: &mut Command) -> Vec<Value> {
    succeeds(command.args(["--format", "json"])).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The named fields of every point, as words.
fn listing(points: &[Value], fields: &[&str]) -> Vec<String> {
    let words =
        |point: &Value| fields.iter().map(|field| point[field].to_string().replace('"', "")).collect::<Vec<_>>();
    points.iter().map(|point| words(point).join(" ")).collect()
}

#[test]
fn by_default_every_benchmark_sweeps_its_sizes_on_two_ranks() {
    let points = points(&mut bench(""));
    let sweeps: Vec<_> = points.chunk_by(|one, next| one["bench"] == next["bench"]).collect();
    assert_eq!(sweeps.len(), UNITS.len());
    for (sweep, (name, unit)) in sweeps.into_iter().zip(UNITS) {
        assert_eq!(sweep.len() > 1, !["barrier", "fetch-add"].contains(&name));
        assert!(sweep.is_sorted_by_key(|point| point["bytes"].as_u64().unwrap()));
        for (point, line) in sweep.iter().zip(listing(sweep, &["bench", "conduit", "ranks", "unit"])) {
            assert_eq!(line, format!("{name} smp 2 {unit}"));
            let [value, p99, samples, batch] =
                ["value", "p99", "samples", "batch"].map(|name| point[name].as_f64().unwrap());
            assert!(value > 0.0 && samples >= 5.0 && batch >= 1.0, "{point}");
            assert!(if unit == "ns" { p99 >= value } else { p99 <= value }, "{point}");
        }
    }
}

#[test]
fn names_and_sizes_run_in_the_order_given_and_once_each() {
    let points = points(&mut bench("get-rate barrier put-latency get-rate --sizes 64KiB,8,65536"));
    let expected = ["get-rate 65536", "get-rate 8", "barrier 0", "put-latency 65536", "put-latency 8"];
    assert_eq!(listing(&points, &["bench", "bytes"]), expected);
}

#[test]
fn empty_odd_and_long_payloads_pass_their_checks_with_ranks_standing_by() {
    let points = points(&mut bench("-n 3 --sizes 0,1,1001,300001"));
    assert_eq!(listing(&points, &["ranks"]), ["3"; 11 * 4 + 2]);
}

#[test]
fn threads_run_the_benchmarks_that_take_them_and_their_data_is_checked() {
    for conduit in ["smp", "udp"] {
        let points = points(&mut bench(&format!("--threads 3 --sizes 0,9,70001 --conduit {conduit}")));
        assert!(points.len() == 7 * 3 && points.iter().all(|point| point["threads"] == 3), "{points:#?}");
    }
    assert!(succeeds(&mut bench("put-rate --threads 2 --sizes 8")).contains("2 ranks, 2 threads."));
    fails(&mut bench("barrier --threads 2"), 2, "--threads does not apply to barrier");
    fails(&mut bench("--threads 0"), 2, "from 1 to 1024 threads");
}

#[test]
fn a_size_is_reported_as_what_really_moved() {
    let points = points(&mut bench("fetch-add allreduce broadcast --sizes 9,16"));
    assert_eq!(listing(&points, &["bench", "bytes"]), ["fetch-add 8", "allreduce 16", "broadcast 9", "broadcast 16"]);
}

#[test]
fn csv_has_one_heading_and_a_line_per_point() {
    let text = succeeds(&mut bench("am-rate put-bandwidth --sizes 1k --format csv"));
    let lines: Vec<Vec<_>> = text.lines().map(|line| line.split(',').collect()).collect();
    assert_eq!(lines[0], ["bench", "conduit", "ranks", "bytes", "value", "unit", "p99", "samples", "batch"]);
    assert_eq!(lines.len(), 3);
    for (line, (name, unit)) in lines[1..].iter().zip([("am-rate", "op/s"), ("put-bandwidth", "B/s")]) {
        assert_eq!((line.len(), &line[..4], line[5]), (9, &[name, "smp", "2", "1024"][..], unit));
        assert!(line[4].parse::<f64>().unwrap() > 0.0);
    }
}

#[test]
fn the_table_names_the_path_and_explains_its_batches() {
    let text = succeeds(&mut bench("put-bandwidth --sizes 8,64KiB"));
    assert!(text.contains("mean of a batch") && text.contains("put-bandwidth over smp, 2 ranks"), "{text}");
    let rows: Vec<Vec<_>> = text.lines().rev().take(3).map(|line| line.split_whitespace().collect()).collect();
    assert_eq!(rows[2], ["size", "median", "p99", "samples", "batch"]);
    assert_eq!((&rows[1][..2], &rows[0][..2]), (&["8", "B"][..], &["64", "KiB"][..]));
    assert!(rows[0][3].ends_with("B/s"), "{text}");
}

#[test]
fn under_a_launcher_it_joins_the_job() {
    let points = points(&mut launched("-n 3", "barrier am-latency --sizes 8"));
    assert_eq!(listing(&points, &["bench", "ranks"]), ["barrier 3", "am-latency 3"]);
}

#[test]
fn udp_carries_every_benchmark_even_on_one_host() {
    let points = points(&mut bench("--conduit udp --sizes 8,100001"));
    assert_eq!(listing(&points, &["conduit"]), ["udp"; 11 * 2 + 2]);
}

#[test]
fn the_path_reported_is_the_one_that_the_data_took() {
    let points = points(bench("put-latency barrier --conduit udp --sizes 8").env("FARSIDE_SHARED_MEMORY", "on"));
    assert_eq!(listing(&points, &["conduit"]), ["smp"; 2]);
}

#[test]
fn on_one_host_the_fabric_tests_run_between_ranks() {
    let points = points(&mut bench("-n 3 all-pairs many-to-one --sizes 1001"));
    let listing = listing(&points, &["bench", "from", "to"]).join(",").replace("rank ", "");
    let pairs =
        |name: &str| ["0 1", "0 2", "1 0", "1 2", "2 0", "2 1", "null null"].map(|it| format!("{name} {it}")).join(",");
    let totals = "many-to-one null 0,many-to-one null 1,many-to-one null 2";
    assert_eq!(listing, format!("{},{totals},{}", pairs("all-pairs"), pairs("many-to-one")));
    assert!(points.iter().all(|point| point["value"].as_f64().unwrap() > 0.0 && point["unit"] == "B/s"));
}

#[test]
fn a_threshold_selects_the_fabric_tests_and_decides_the_status() {
    for mut command in [bench("-n 3"), launched("-n 3", "")] {
        let text = succeeds(command.args(["--min-bandwidth", "1B/s", "--max-latency", "100s"]));
        assert_eq!((text.matches(" over smp, 1 host, 3 ranks").count(), text.matches("Nothing is").count()), (4, 4));
    }
    for (words, reason) in [
        ("bisection --min-bandwidth 900TB/s", "bisection is below 900 TB/s (everything: "),
        ("all-pairs-latency --max-latency 0.01ns", "all-pairs-latency is above 0.01 ns (everything: "),
    ] {
        for mut command in [bench(words), launched("-n 2", words)] {
            let Output { status, stdout, stderr } = command.output().unwrap();
            let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
            assert!(status.code() == Some(1) && stdout.contains("FAILED"), "{stdout}{stderr}");
            assert_eq!(stderr.matches(&format!("TOO_SLOW: {reason}")).count(), 1, "{stderr}");
        }
    }
}

#[test]
fn csv_with_a_fabric_test_has_columns_for_both_kinds() {
    let text = succeeds(&mut bench("barrier all-pairs --format csv --min-bandwidth 1B/s"));
    let lines: Vec<Vec<_>> = text.lines().map(|line| line.split(',').collect()).collect();
    let ends: Vec<_> = lines.iter().map(|line| (line[0], line[9..].join(","))).collect();
    let expected = [
        ("bench", "from,to,slow"),
        ("barrier", ",,"),
        ("all-pairs", "rank 0,rank 1,false"),
        ("all-pairs", "rank 1,rank 0,false"),
        ("all-pairs", ",,false"),
    ];
    assert_eq!(ends, expected.map(|(name, end)| (name, end.to_owned())));
}

#[test]
fn the_plot_has_a_panel_per_unit_and_names_each_line() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("plot.svg");
    for (words, present, absent) in [
        (
            "put-latency barrier get-bandwidth --sizes 0,8,4KiB",
            &["put-latency", "barrier", "Bandwidth", "4 KiB"][..],
            "Rate",
        ),
        ("barrier", &["Latency over smp, 2 ranks"], "Bandwidth"),
        ("put-bandwidth --sizes 0", &["put-bandwidth", "0 B"], "Latency"),
        ("bisection --sizes 0,8", &["bisection over smp, 1 host, 2 ranks, 8 B", "rank 1", "under 25%"], "NaN"),
    ] {
        succeeds(bench(words).arg("--plot").arg(&path));
        let svg = fs::read_to_string(&path).unwrap();
        assert!(svg.starts_with("<svg") && svg.trim_end().ends_with("</svg>"));
        assert!(present.iter().all(|text| svg.contains(text)) && !svg.contains(absent), "{words}: {svg}");
    }
}

#[test]
fn a_plot_that_cannot_be_written_fails_before_any_benchmark() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("missing/plot.svg");
    fails(bench("").arg("--plot").arg(&path), 1, "SYSTEM: cannot write the plot to");
    fails(launched("-n 2", "").arg("--plot").arg(&path), 1, "SYSTEM: cannot write the plot to");
}

#[test]
fn bad_arguments_say_what_is_accepted() {
    for (words, reason) in [
        ("put-latncy", "a similar value exists: 'put-latency'"),
        ("nothing", "put-bibandwidth, am-latency"),
        ("--sizes 8,lots", "expected a size such as 8, 64KiB"),
        ("--sizes -8", "expected a size"),
        ("--sizes 8,", "expected a size"),
        ("--sizes 5000TiB", "no host has that much memory"),
        ("-n 1", "from 2 to"),
        ("-n many", "from 2 to"),
        ("--seconds 0", "from 0.001 to 3600"),
        ("--seconds nan", "from 0.001 to 3600"),
        ("--conduit tcp", "auto, smp, udp, ibv"),
        ("--format xml", "table, csv, json"),
        ("--plot plot.png", "must end in .svg"),
        ("--min-bandwidth 100", "such as 10GB/s or 90Gb/s"),
        ("--max-latency -5us", "such as 800ns, 5us or 1ms"),
        ("--partners 1", "1 is not in 2.."),
        ("put-bandwidth --min-bandwidth 1GB/s", "--min-bandwidth applies to none of the benchmarks named"),
        ("bisection --max-latency 1ms", "name one of: all-pairs-latency"),
    ] {
        fails(&mut bench(words), 2, reason);
    }
    fails(&mut bench("--hostfile /dev/null"), 1, "BAD_HOST_LIST");
}

#[test]
fn a_job_of_the_wrong_size_is_refused() {
    fails(&mut launched("-n 1", ""), 2, "BAD_ARGUMENT: a benchmark needs at least 2 ranks");
    fails(&mut launched("-n 3", "-n 2"), 2, "BAD_ARGUMENT: -n asks for 2 ranks, and this job has 3");
    fails(
        &mut launched("-n 2", "--hosts localhost"),
        2,
        "BAD_ARGUMENT: a launcher has already chosen this job's hosts",
    );
}

#[test]
fn sizes_that_do_not_fit_name_the_limit() {
    let stderr = fails(bench("put-latency --sizes 8MiB").env("FARSIDE_SEGMENT_SIZE", "1MiB"), 1, "error SEGMENT_FULL");
    assert!(stderr.contains("FARSIDE_SEGMENT_SIZE"), "{stderr}");
    fails(&mut bench("put-latency --sizes 15TiB"), 1, "error SEGMENT_TOO_LARGE");
}

#[test]
fn a_reader_that_leaves_ends_the_run_quietly() {
    // The results of all these sizes cannot fit in the pipe, so some are written after the reader has left.
    let sizes: Vec<_> = (1..=2000).map(|bytes| bytes.to_string()).collect();
    let mut command = bench(&format!("--format json --sizes {}", sizes.join(",")));
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let Output { status, stderr, .. } = child.wait_with_output().unwrap();
    assert!(status.success() && stderr.is_empty(), "{status}: {}", String::from_utf8_lossy(&stderr));
}

/// Overwrites the first word of every 2 MiB segment that our child `pid` has mapped. It fails if the child has ended.
fn spoil_segments(pid: u32) -> std::io::Result<()> {
    let memory = File::options().write(true).open(format!("/proc/{pid}/mem"))?;
    for line in fs::read_to_string(format!("/proc/{pid}/maps"))?.lines().filter(|line| line.contains("farside-segment"))
    {
        let mut bounds = line.split(['-', ' ']).map(|address| u64::from_str_radix(address, 16).unwrap());
        let mapping = bounds.next().unwrap()..bounds.next().unwrap();
        mapping.step_by(2 << 20).try_for_each(|segment| memory.write_all_at(&[0; 8], segment))?;
    }
    Ok(())
}

#[test]
fn data_spoiled_during_a_run_is_found() {
    // The run lasts until one of these points is spoiled.
    let sizes: Vec<_> = (8..4000).map(|bytes| bytes.to_string()).collect();
    let on_rank_0 = "byte 0 on rank 0 is 0x00";
    for (name, finding) in [
        ("get-latency", on_rank_0),
        ("get-rate", on_rank_0),
        ("get-bandwidth", on_rank_0),
        ("all-pairs", "did not receive what was sent by rank"),
    ] {
        let root = format!("@farside-bench-test-{}-{name}", std::process::id());
        let [mut first, second] = ["0", "1"].map(|rank| {
            let mut command = bench(&format!("{name} --seconds 0.02 --sizes {}", sizes.join(",")));
            command.envs([
                ("FARSIDE_RANK", rank),
                ("FARSIDE_SIZE", "2"),
                ("FARSIDE_ROOT", &root),
                ("FARSIDE_JOB_KEY", "k"),
            ]);
            command.env("FARSIDE_SEGMENT_SIZE", "2MiB").stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap()
        });
        while first.try_wait().unwrap().is_none() {
            let _ = spoil_segments(second.id());
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
        let [first, second] = [first, second].map(|child| child.wait_with_output().unwrap());
        let stderr = String::from_utf8([first.stderr, second.stderr].concat()).unwrap();
        assert_eq!((first.status.code(), stderr.matches("farside: error").count()), (Some(1), 1), "{name}: {stderr}");
        assert!(stderr.contains("WRONG_DATA: ") && stderr.contains(finding), "{name}: {stderr}");
    }
}

#[test]
fn a_full_disk_is_an_error() {
    fails(bench("barrier").stdout(File::create("/dev/full").unwrap()), 1, "SYSTEM: cannot write to standard output");
}

#[test]
fn a_terminal_shows_progress_beside_clean_results() {
    let mut screen = File::options().read(true).write(true).open("/dev/ptmx").unwrap();
    // SAFETY: both calls take a descriptor that is open, and the second returns a new one, which nothing else owns.
    let terminal = unsafe {
        assert_eq!(libc::unlockpt(screen.as_raw_fd()), 0);
        let terminal =
            libc::ioctl(screen.as_raw_fd(), libc::TIOCGPTPEER, libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC);
        assert!(terminal >= 0);
        File::from_raw_fd(terminal)
    };
    let points = points(bench("put-rate --sizes 8,16").env("TERM", "xterm").stderr(terminal));
    assert_eq!(listing(&points, &["bytes"]), ["8", "16"]);
    let mut shown = vec![];
    // A terminal with no writer left ends in an error, after its data.
    screen.read_to_end(&mut shown).unwrap_err();
    let shown = String::from_utf8_lossy(&shown);
    assert!(shown.contains("] 0/2 put-rate 8 B") && shown.contains("] 1/2 put-rate 16 B"), "{shown:?}");
}
