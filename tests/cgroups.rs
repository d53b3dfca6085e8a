//! Jobs inside real cgroups, of either version.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use farside::testing::Test;
use farside::{Builder, ErrorCode, Segment};

/// Runs two ranks in a new cgroup, with a limit written to the file that its version has.
fn limited(
    controller: &str,
    version_1: (&str, &str),
    version_2: (&str, &str),
    body: impl FnOnce() -> farside::Result<()>,
) {
    struct Cgroup(PathBuf);
    impl Drop for Cgroup {
        fn drop(&mut self) {
            let _ = fs::remove_dir(&self.0);
        }
    }
    let cgroup = Cgroup(std::env::var_os("TEST_CGROUP").map(PathBuf::from).unwrap_or_else(|| {
        let (root, name) = (Path::new("/sys/fs/cgroup"), format!("farside-test-{controller}-{}", std::process::id()));
        let memberships = fs::read_to_string("/proc/self/cgroup").unwrap();
        let own = memberships
            .lines()
            .map(|line| line.splitn(3, ':').collect::<Vec<_>>())
            .find(|fields| fields[1].split(',').any(|name| name == controller));
        // Version 2 gives no controllers to the children of a cgroup that has processes, so there it goes at the top.
        let (folder, (file, limit)) = match own {
            Some(fields) => (root.join(controller).join(fields[2].trim_start_matches('/')).join(name), version_1),
            None => (root.join(name), version_2),
        };
        fs::create_dir(&folder).and_then(|()| fs::write(folder.join(file), limit)).expect("this test needs root");
        folder
    }));
    Test::new(2).set("TEST_CGROUP", cgroup.0.display()).run_unjoined(|_| {
        fs::write(cgroup.0.join("cgroup.procs"), std::process::id().to_string()).unwrap();
        body()
    });
}

#[test]
#[ignore = "system test: makes a cgroup, as root"]
fn a_memory_limit_refuses_set_sizes_and_shrinks_unset_ones() {
    limited("memory", ("memory.limit_in_bytes", "200M"), ("memory.max", "200M"), || {
        let error = Builder::new().set("FARSIDE_SEGMENT_SIZE", "150M").set("FARSIDE_LOG", "off").init().unwrap_err();
        assert_eq!(error.code(), ErrorCode::SegmentTooLarge);
        assert!(error.to_string().contains("cgroup"), "{error}");
        let job = farside::init()?;
        let whole = job.segment::<u8>(Segment::FIRST, job.rank())?;
        assert_eq!(whole.len(), 75 << 20);
        (0..whole.len()).step_by(4096).try_for_each(|offset| job.store(whole.at(offset), 1))?;
        job.finalize()
    });
}

#[test]
#[ignore = "system test: makes a cgroup, as root"]
fn a_cpu_quota_keeps_waits_from_spinning() {
    limited("cpu", ("cpu.cfs_quota_us", "50000"), ("cpu.max", "50000 100000"), || {
        let log = Arc::new(Mutex::new(String::new()));
        let sink = log.clone();
        let job = Builder::new()
            .set("FARSIDE_LOG", "debug")
            .diagnostics(move |_, text| *sink.lock().unwrap() += text)
            .init()?;
        (0..1000).try_for_each(|_| job.barrier())?;
        assert!(!log.lock().unwrap().contains("Roomy") && log.lock().unwrap().contains("waits as"));
        job.finalize()
    });
}
