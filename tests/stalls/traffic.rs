//! `FARSIDE_STATS` and `FARSIDE_TRACE`.

use std::ffi::OsString;

use serde_json::Value;

use crate::common::program;
use crate::rig::{Rig, Settings, UDP, join};

/// Rank 2 puts `PUTS` kibibytes to rank 1, and every rank gets a word from rank 0 and sends it a message.
fn traffic() -> Vec<OsString> {
    program(|| {
        let job = join()?;
        let (bytes, ignore) = (job.alloc::<u8>(1024)?, job.register_at(farside::Handler::at(9), |_, _| Ok(()))?);
        job.barrier()?;
        for _ in 0..if job.rank() == 2 { std::env::var("PUTS").unwrap().parse().unwrap() } else { 0 } {
            job.put(bytes.on(1), &[1; 1024])?;
        }
        job.get(bytes.on(0), &mut [0; 8])?;
        job.request(0, ignore, &[1], &[])?;
        job.world().all_reduce_one(1_u64, farside::ops::Sum)?;
        job.wait_until(|| std::env::var("STALL").is_err())?;
        farside::raw::with_call_site(c"a \"quoted\" name.c:1", || job.barrier())?;
        job.finalize()
    })
}

/// The events of a traced job, which must be valid JSON within `limit` bytes, and the job's standard error.
fn trace(program: &[OsString], settings: Settings<'_>, limit: u64) -> (Vec<Value>, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut rig = Rig::by_hand(program, 3, &[settings, &[("FARSIDE_TRACE", file.path().to_str().unwrap())]].concat());
    rig.finish();
    assert!(file.as_file().metadata().unwrap().len() <= limit);
    let trace: Value = serde_json::from_reader(std::io::BufReader::new(file.as_file()))
        .unwrap_or_else(|_| panic!("{}", rig.read("stderr")));
    (trace["traceEvents"].as_array().unwrap().clone(), rig.read("stderr"))
}

fn count(events: &[Value], rank: u64, name: &str) -> usize {
    events.iter().filter(|event| event["pid"] == rank + 1 && event["name"] == name).count()
}

#[test]
fn the_summary_is_printed_once_and_adds_up_every_rank() {
    let program = traffic();
    for conduit in [&[], UDP] {
        let mut rig = Rig::by_hand(&program, 3, &[conduit, &[("FARSIDE_STATS", "1"), ("PUTS", "100")]].concat());
        rig.finish_well();
        let text = rig.read("stderr");
        println!("{text}");
        let lines: Vec<String> =
            text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
        assert_eq!(text.matches("farside: statistics of 3 ranks over").count(), 1);
        for row in ["put 100 100.0 KiB", "get 3 24 B", "message 3 12 B", "barrier 6 0 B", "all-reduce 3 24 B"] {
            assert!(lines.iter().any(|line| line == row), "no {row:?} in {text}");
        }
        let below = |heading: &str| &lines[lines.iter().position(|line| line.starts_with(heading)).unwrap() + 1];
        // In shared memory, rank 2 also gives rank 1 its term of the all-reduce.
        let count = 100 + usize::from(conduit.is_empty());
        assert_eq!(*below("busiest pairs"), format!("rank 2 to rank 1 {count} 100.0 KiB"));
        assert!(below("waits").contains(" s rank "), "{text}");
        assert_eq!(text.contains("udp.retransmits"), !conduit.is_empty(), "{text}");
    }
}

#[test]
fn the_trace_has_every_ranks_operations_waits_and_handlers() {
    let (events, errors) = trace(&traffic(), &[("PUTS", "100")], 1 << 20);
    assert_eq!((count(&events, 2, "put"), count(&events, 0, "handler 9"), errors.as_str()), (100, 3, ""));
    assert!((0..3).all(|rank| count(&events, rank, "process_name") == 1 && count(&events, rank, "get") == 1));
    let is_the_wait = |event: &Value| event["args"]["at"] == "a \"quoted\" name.c:1" && event["dur"].is_number();
    assert!(events.iter().any(|event| event["name"] == "wait: barrier" && is_the_wait(event)));
}

#[test]
fn a_long_trace_keeps_its_latest_events_within_the_bound() {
    let (events, errors) = trace(&traffic(), &[("PUTS", "20000"), ("FARSIDE_TRACE_SIZE", "64KiB")], 64 << 10);
    assert!((100..1000).contains(&count(&events, 2, "put")) && count(&events, 2, "all-reduce") == 1);
    assert!(errors.contains("raise FARSIDE_TRACE_SIZE"), "{errors}");
}

#[test]
fn a_job_that_is_ended_for_a_stall_leaves_its_trace() {
    let (events, errors) = trace(&traffic(), &[("PUTS", "5"), ("STALL", ""), ("FARSIDE_STALL_ABORT", "2")], 1 << 20);
    assert!(count(&events, 2, "put") == 5 && errors.contains("STALLED"), "{errors}");
}

#[test]
fn a_trace_that_cannot_be_written_fails_init_on_every_rank() {
    let mut rig = Rig::by_hand(&traffic(), 3, &[("FARSIDE_TRACE", "/dev/null/trace.json")]);
    assert_eq!(rig.finish(), [1; 3]);
    assert!(rig.read("stderr").contains("farside: error BAD_SETTING: cannot write FARSIDE_TRACE"));
}

#[test]
fn the_summary_counts_what_collectives_and_patterns_move() {
    const MIB: usize = 1 << 20;
    let program = program(|| {
        let job = join()?;
        let (world, bytes) = (job.world(), job.alloc::<u8>(8 * MIB)?);
        let (blocks, mut output) = (vec![1_u8; 3 * MIB], vec![0; 3 * MIB]);
        world.all_to_all_varying(&blocks, &[MIB; 3])?;
        world.all_to_all(&blocks, &mut output)?;
        let every_other = [
            farside::Dimension { count: 4 * MIB / 64, local_stride: 0, remote_stride: 128 },
            farside::Dimension::contiguous(64),
        ];
        if job.rank() == 1 {
            job.put_pattern(bytes.on(2), &blocks, farside::Pattern::Strided(&every_other))?;
        }
        job.finalize()
    });
    for (conduit, path) in [(&[][..], "collectives in memory"), (UDP, "network collectives")] {
        let mut rig = Rig::by_hand(&program, 3, &[conduit, &[("FARSIDE_STATS", "1")]].concat());
        rig.finish_well();
        let text = rig.read("stderr");
        let bytes_of = |name: &str| {
            let row = text.lines().find(|line| line.trim_start().starts_with(name)).unwrap_or_else(|| panic!("{text}"));
            row.split_whitespace().rev().nth(1).unwrap().to_owned() + row.split(' ').next_back().unwrap()
        };
        let rows = ["all-to-all", path, "strided put", "rank 1 to rank 2", "rank 0 to rank 1"];
        assert_eq!(rows.map(bytes_of), ["18.0MiB", "12.0MiB", "4.0MiB", "6.0MiB", "2.0MiB"], "{text}");
    }
}
