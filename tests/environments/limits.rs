//! Jobs under `ulimit -v`, `-f` and `-u`.

use farside::testing::Test;
use farside::{Builder, ErrorCode, Job, Segment, SegmentSize};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::common::{self, FARSIDE, farside};
use crate::{CONDUITS, on_each_conduit, pass_on};

const MIB: u64 = 1 << 20;

fn limit(resource: Resource, amount: u64) {
    setrlimit(resource, Rlimit { current: Some(amount), ..getrlimit(resource) }).unwrap();
}

fn leave_address_space(bytes: u64) {
    let size = common::process_status(rustix::process::getpid(), "VmSize").unwrap();
    limit(Resource::As, (size.trim_end_matches(" kB").parse::<u64>().unwrap() << 10) + bytes);
}

/// A limit, and a way to put it at about this many bytes.
type Limit = (&'static str, fn(u64));

const LIMITS: [Limit; 2] = [("ulimit -v", leave_address_space), ("ulimit -f", |bytes| limit(Resource::Fsize, bytes))];

/// Its service thread has run, and so has taken the address space that it needs.
fn settled_job() -> farside::Result<Job> {
    let job = Builder::new().connect()?;
    job.attach(SegmentSize::Bytes(0)).map(|_| job)
}

/// The length of this rank's part, after a put to the end of the next rank's.
fn try_out(job: &Job, segment: Segment) -> farside::Result<u64> {
    let theirs = job.segment::<u8>(segment, (job.rank() + 1) % job.size())?;
    job.store(theirs.at(theirs.len() - 1), 1)?;
    Ok(job.segment::<u8>(segment, job.rank())?.len() as u64)
}

#[test]
fn the_default_and_the_largest_segment_fit_a_limit_that_only_the_first_rank_has() {
    let udp = Test::new(3).set("FARSIDE_CONDUIT", "udp");
    let layouts =
        [Test::new(3), udp.clone().set("FARSIDE_NEIGHBOURHOOD_SIZE", 2), udp.set("FARSIDE_SHARED_MEMORY", "off")];
    for (test, (_, restrict)) in layouts.iter().flat_map(|test| LIMITS.map(|limit| (test, limit))) {
        for size in [Some(SegmentSize::Configured), Some(SegmentSize::Largest), None] {
            test.clone().run_unjoined(|rank| {
                if rank == 0 {
                    restrict(240 * MIB);
                }
                let job = Builder::new().connect()?;
                let segment = job.attach(size.unwrap_or(SegmentSize::Bytes(job.largest_segment())))?;
                assert!(try_out(&job, segment)? >= 8 * MIB);
                job.finalize()
            });
        }
    }
}

#[test]
fn a_default_segment_that_fits_a_limit_is_not_shrunk() {
    for (_, restrict) in LIMITS {
        Test::new(2).run_unjoined(|_| {
            let job = settled_job()?;
            restrict(560 * MIB);
            assert_eq!(try_out(&job, job.attach(SegmentSize::Configured)?)?, 256 * MIB);
            job.finalize()
        });
    }
}

#[test]
fn a_segment_beyond_a_limit_is_refused_with_that_limit_and_with_what_sets_its_size() {
    for (name, restrict) in LIMITS {
        Test::new(2).set("FARSIDE_SEGMENT_SIZE", "200MiB").run_unjoined(|_| {
            let job = settled_job()?;
            restrict(300 * MIB);
            for size in [SegmentSize::Configured, SegmentSize::Bytes(200 << 20)] {
                let error = job.attach(size).unwrap_err();
                let (diagnosis, is_configured) = (error.diagnosis(), size == SegmentSize::Configured);
                assert!(error.code() == ErrorCode::SegmentTooLarge && diagnosis.contains(name), "{diagnosis}");
                assert_eq!(diagnosis.contains("FARSIDE_SEGMENT_SIZE"), is_configured, "{diagnosis}");
            }
            job.attach(SegmentSize::Bytes(140 << 20))?;
            job.finalize()
        });
    }
}

#[test]
fn a_job_that_may_write_no_file_runs_without_shared_memory_as_it_is_advised() {
    let program = common::program(crate::ring);
    let run = |options| {
        let script = format!(r#"ulimit -f 0; exec {FARSIDE} run {options} "$@""#);
        common::run(common::command("sh").args(["-c", &script, "sh"]).args(&program))
    };
    let refused = run("-n 2".to_owned());
    assert!(
        refused.status == 1 && refused.stderr.contains("`ulimit -f`, or set FARSIDE_SHARED_MEMORY=off"),
        "{refused:#?}"
    );
    crate::assert_ring(&run(format!("-n 2 {}", CONDUITS[1])), 2);
    crate::assert_ring(&run("-n 1".to_owned()), 1);
}

/// Root is exempt from the limit on threads.
fn stop_being_root() {
    // SAFETY: `setuid` has no requirements.
    assert!(!rustix::process::geteuid().is_root() || unsafe { libc::setuid(65534) } == 0);
}

#[test]
fn a_rank_that_may_start_no_thread_is_named_to_all_with_the_limit_on_each_conduit() {
    for test in on_each_conduit(3) {
        test.run_unjoined(|rank| {
            stop_being_root();
            if rank == 1 {
                limit(Resource::Nproc, 1);
            }
            let diagnosis = farside::init().unwrap_err().diagnosis();
            let phrases = ["cannot start a thread", "on rank 1 (", "`ulimit -u`"];
            assert!(phrases.iter().all(|phrase| diagnosis.contains(phrase)), "{diagnosis}");
            Ok(())
        });
    }
}

#[test]
fn a_rank_that_aborts_has_its_output_flushed_though_no_thread_can_be_started() {
    let program = common::program(|| {
        let job = farside::init()?;
        pass_on(&job)?;
        stop_being_root();
        limit(Resource::Nproc, 1);
        print!("last words");
        job.abort(5)
    });
    let outcome = common::run(farside("run -n 1").args(program));
    assert!(outcome.status == 5 && outcome.stdout.contains("last words"), "{outcome:#?}");
}
