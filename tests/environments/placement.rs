//! How a segment's memory is laid out: in several files, on its owner's NUMA node, and in huge pages.

use farside::{Job, Result};

use crate::sandboxes::{filtered, isolated};
use crate::{common, on_each_conduit, program};

/// The lines of `/proc/self/smaps` about each mapping that has a part of this rank's segment.
fn mappings(job: &Job) -> Result<Vec<String>> {
    let own = job.local_address(job.segment::<u8>(farside::Segment::FIRST, job.rank())?)?.unwrap();
    let (smaps, mut found) = (std::fs::read_to_string("/proc/self/smaps").unwrap(), Vec::<String>::new());
    let mut is_own = false;
    for line in smaps.lines() {
        let range = line.split(' ').next().unwrap().split_once('-');
        if let Some([start, end]) =
            range.map(|(start, end)| [start, end].map(|end| usize::from_str_radix(end, 16).unwrap()))
        {
            is_own = start < own.addr() + own.len() && own.addr() < end;
            found.extend(is_own.then(String::new));
        }
        if is_own {
            *found.last_mut().unwrap() += &format!("{line}\n");
        }
    }
    Ok(found)
}

#[test]
fn a_large_segment_is_several_files_on_its_owners_node() {
    for test in on_each_conduit(2) {
        test.set("FARSIDE_SEGMENT_SIZE", "257MiB").run(|job| {
            let mappings = mappings(job)?;
            let files: std::collections::HashSet<_> =
                mappings.iter().map(|mapping| mapping.split_whitespace().nth(4).unwrap()).collect();
            assert!(files.len() >= 4, "{mappings:#?}");
            // A kernel without NUMA, or a sandbox that refuses its calls, has no policies.
            // SAFETY: with null pointers the call touches no memory.
            if unsafe { libc::syscall(libc::SYS_get_mempolicy, 0_usize, 0_usize, 0_usize, 0_usize, 0_usize) } == 0 {
                let policies = std::fs::read_to_string("/proc/self/numa_maps").unwrap();
                for start in mappings.iter().map(|mapping| mapping.split('-').next().unwrap()) {
                    assert!(policies.contains(&format!("{start} prefer")), "{start}: {policies}");
                }
            }
            // A transfer crosses the ends of the files.
            let far = job.segment::<u64>(farside::Segment::FIRST, 1 - job.rank())?;
            for edge in (1..128).map(|index| (index << 18) - 1 + job.rank() * (1 << 17)) {
                let mut read = [0; 2];
                job.put(far.slice(edge..), &[edge as u64; 2]).and_then(|()| job.get(far.slice(edge..), &mut read))?;
                assert_eq!(read, [edge as u64; 2]);
            }
            job.barrier()
        });
    }
}

/// Without `memfd_create`, segments come from `/dev/shm`. A mount of its own allows huge pages there, whatever the
/// system's setting is.
#[test]
#[ignore = "system test: needs root, to mount a file system"]
fn a_segment_gets_huge_pages_where_they_are_allowed() {
    let program = program(|| {
        let job = farside::init()?;
        job.put(job.alloc::<u8>(8 << 20)?.on(job.rank()), &vec![1; 8 << 20])?;
        let is_huge = |line: &str| line.starts_with("ShmemPmdMapped") && !line.ends_with(" 0 kB");
        println!("huge: {}", mappings(&job)?.concat().lines().any(is_huge));
        job.finalize()
    });
    let script = format!("mount -t tmpfs -o huge=advise none /dev/shm && exec {} run -n 2 \"$@\"", common::FARSIDE);
    for (setting, expected) in [("on", "huge: true"), ("off", "huge: false")] {
        let outcome = common::run(filtered(isolated(&script, &program).env("FARSIDE_HUGE_PAGES", setting)));
        assert_eq!(outcome.expect(0, "").stdout.matches(expected).count(), 2, "{outcome:#?}");
    }
}
