//! Shared memory has no name, so it needs no room in `/dev/shm`, leaves nothing there, and is closed to other users.

use std::time::Duration;

use crate::common::{self, FARSIDE};
use crate::rig::{assert_one_error, isolated, program, ring};

#[test]
#[ignore = "system test: needs root"]
fn a_small_dev_shm_is_no_limit_and_an_interrupt_leaves_nothing_in_it() {
    let program = program(|| {
        let job = farside::init()?;
        let block = job.alloc::<u8>(16 << 20)?;
        job.put(block.on(1 - job.rank()), &vec![1; block.on(0).len()])?;
        job.barrier()?;
        rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::INT).unwrap();
        std::thread::sleep(Duration::from_secs(100));
        Ok(())
    });
    let script =
        format!(r#"mount -t tmpfs -o size=1m none /dev/shm; {FARSIDE} run -n 2 "$@" >&2; echo $?; ls -A /dev/shm"#);
    let outcome = common::run(&mut isolated(&script, &program));
    assert_eq!(outcome.stdout, "130\n", "{outcome:#?}");
}

#[test]
#[ignore = "system test: needs root, to become another user"]
fn a_rank_of_another_user_gets_no_segment_though_it_has_the_job_key() {
    let program = program(|| {
        if std::env::var("FARSIDE_RANK").unwrap() == "1" {
            // SAFETY: `setuid` has no requirements.
            assert_eq!(unsafe { libc::setuid(65534) }, 0);
        }
        ring()
    });
    let script = r#"export FARSIDE_SIZE=2 FARSIDE_ROOT=127.0.0.1:7000 FARSIDE_JOB_KEY=sesame
        FARSIDE_RANK=1 "$@" & FARSIDE_RANK=0 "$@"; status=$?; wait; exit $status"#;
    assert_one_error(&common::run(&mut isolated(script, &program)), &["another user", "rank 1"]);
}
