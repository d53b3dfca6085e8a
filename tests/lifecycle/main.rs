//! How a job starts, waits and ends, and its manners towards the process around it.

mod descriptors;
mod forks;

use std::fs;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use farside::testing::{self, Test};
use farside::{Builder, ErrorCode, Job, Level, Path, Segment, SegmentSize};

fn entries(folder: &str) -> Vec<std::path::PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn field(status: impl AsRef<std::path::Path>, name: &str) -> String {
    let text = fs::read_to_string(status).unwrap();
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).unwrap().trim().to_owned()
}

type Lines = Arc<Mutex<Vec<(Level, String)>>>;

/// A builder whose diagnostics go to the list.
fn recording() -> (Builder, Lines) {
    let lines = Arc::new(Mutex::new(Vec::new()));
    let sink = lines.clone();
    (Builder::new().diagnostics(move |level, text| sink.lock().unwrap().push((level, text.to_owned()))), lines)
}

fn pid_of(job: &Job, rank: usize) -> farside::Result<i32> {
    let pids = job.alloc::<i32>(1)?;
    job.store(pids.on(job.rank()).at(0), std::process::id() as i32)?;
    job.barrier()?;
    job.load(pids.on(rank).at(0))
}

fn eventually(mut condition: impl FnMut() -> bool) {
    let deadline = std::time::Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(std::time::Instant::now() < deadline);
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[test]
fn with_no_launcher_the_job_has_one_rank_and_the_default_segment() {
    let job = farside::init().unwrap();
    assert_eq!((job.rank(), job.size(), job.conduit()), (0, 1, Path::Smp));
    assert_eq!(job.segment::<u8>(Segment::FIRST, 0).unwrap().len(), 256 << 20);
    job.finalize().unwrap();
}

#[test]
fn finalize_frees_everything_and_the_job_can_start_again() {
    for conduit in ["smp", "udp"] {
        let test = Test::new(3).set("FARSIDE_CONDUIT", conduit).set("FARSIDE_SHARED_MEMORY", conduit == "smp");
        test.run_unjoined(|rank| {
            let held = || {
                let mappings = fs::read_to_string("/proc/self/maps").unwrap().matches("farside-").count();
                (entries("/proc/self/fd").len(), entries("/proc/self/task").len(), mappings)
            };
            let before = held();
            for round in 0..5u64 {
                let job = farside::init()?;
                job.start_handler_thread()?;
                let word = job.alloc::<u64>(1)?;
                job.store(word.on((rank + 1) % 3).at(0), round)?;
                job.barrier()?;
                assert_eq!(job.load(word.on(rank).at(0))?, round);
                assert_ne!(held(), before);
                job.finalize()?;
                eventually(|| held() == before);
            }
            Ok(())
        });
    }
}

#[test]
fn a_tree_of_several_levels_forms_and_ends() {
    testing::run(40, |job| job.barrier_named(job.size() as u64));
}

#[test]
fn a_bad_setting_on_one_rank_is_every_ranks_error_and_is_printed_once() {
    Test::new(20).run_unjoined(|rank| {
        let (builder, lines) = recording();
        let error = builder.set("FARSIDE_SEGMENT_SIZE", if rank == 19 { "lots" } else { "1M" }).init().unwrap_err();
        assert!(error.to_string().starts_with("BAD_SETTING: FARSIDE_SEGMENT_SIZE accepts auto, or a size"), "{error}");
        assert!(error.to_string().contains("on rank 19 ("), "{error}");
        let expected = if rank == 0 { vec![(Level::Error, error.diagnosis())] } else { vec![] };
        assert_eq!(*lines.lock().unwrap(), expected);
        Ok(())
    });
}

#[test]
fn an_unknown_setting_draws_one_warning_for_the_job() {
    Test::new(3).set("FARSIDE_SEGMENT_SIZ", "1M").run_unjoined(|rank| {
        let (builder, lines) = recording();
        builder.init()?.finalize()?;
        let lines = lines.lock().unwrap();
        assert_eq!(lines.len(), usize::from(rank == 0));
        assert!(lines.iter().all(|(level, text)| *level == Level::Warn && text.ends_with("is FARSIDE_SEGMENT_SIZE")));
        Ok(())
    });
}

#[test]
fn a_conduit_asked_for_by_name_never_falls_back_and_auto_does_with_one_warning() {
    Test::new(2).set("FARSIDE_SHARED_MEMORY", "off").set("FARSIDE_IBV_PORTS", "absent0").run_unjoined(|rank| {
        let init = |conduit: &str| recording().0.set("FARSIDE_CONDUIT", conduit).init().unwrap_err();
        let (builder, lines) = recording();
        let job = builder.init()?;
        assert_eq!(job.conduit(), Path::Udp);
        job.finalize()?;
        let lines = lines.lock().unwrap();
        assert_eq!(lines.len(), usize::from(rank == 0));
        assert!(lines.iter().all(|(_, text)| text.contains("using udp") && text.contains("IBV_")), "{lines:?}");
        assert_eq!(init("smp").code(), ErrorCode::ConduitUnusable);
        assert!(init("ibv").code().name().starts_with("IBV_"));
        assert_eq!(init(["smp", "udp"][rank]).code(), ErrorCode::BadSetting);
        Ok(())
    });
}

#[test]
fn segments_that_together_exceed_the_host_are_refused_and_the_largest_fits() {
    let memory = field("/proc/meminfo", "MemTotal").trim_end_matches(" kB").parse::<usize>().unwrap() << 10;
    Test::new(2).run_unjoined(|_| {
        let error = recording().0.set("FARSIDE_SEGMENT_SIZE", memory / 3 * 2).init().unwrap_err();
        assert_eq!(error.code(), ErrorCode::SegmentTooLarge);
        assert!(error.diagnosis().contains("FARSIDE_SEGMENT_SIZE"));
        let job = Builder::new().connect()?;
        let largest = job.segment::<u8>(job.attach(SegmentSize::Largest)?, 1 - job.rank())?;
        assert!(!largest.is_empty() && 2 * largest.len() < memory);
        job.store(largest.at(largest.len() - 1), 1)?;
        job.finalize()
    });
}

#[test]
fn a_job_installs_no_signal_handler_and_its_thread_blocks_signals() {
    Test::new(1).run_unjoined(|_| {
        // The C library catches two real-time signals of its own once there are threads.
        let ordinary = |mask: String| u64::from_str_radix(&mask, 16).unwrap() as u32 & 0x7fff_ffff;
        let dispositions = || ["SigCgt", "SigIgn"].map(|name| ordinary(field("/proc/self/status", name)));
        let before = (dispositions(), field("/proc/thread-self/status", "SigBlk"));
        let job = farside::init()?;
        assert_eq!((dispositions(), field("/proc/thread-self/status", "SigBlk")), before);
        let service = || {
            entries("/proc/self/task").into_iter().find(|task| field(task.join("status"), "Name") == "farside-service")
        };
        eventually(|| service().is_some());
        let unblockable = 1 << (libc::SIGKILL - 1) | 1 << (libc::SIGSTOP - 1);
        assert_eq!(ordinary(field(service().unwrap().join("status"), "SigBlk")) | unblockable, 0x7fff_ffff);
        job.finalize()
    });
}

#[test]
fn a_long_wait_sleeps_and_shows_on_the_status_page_even_when_the_rank_is_stopped() {
    testing::run(2, |job| {
        let pid = pid_of(job, 1)?;
        let line = line!() + 2;
        if job.rank() == 1 {
            return job.barrier();
        }
        let is_page = |path: &std::path::PathBuf| {
            fs::read_link(path).is_ok_and(|to| to.to_string_lossy().contains("farside-status"))
        };
        let page = entries(&format!("/proc/{pid}/fd")).into_iter().find(is_page).unwrap();
        let shows_the_wait = || {
            let text = fs::read_to_string(&page).unwrap();
            text.starts_with("rank 1 of 2\nwaiting for barrier") && text.contains(&format!("{}:{line}", file!()))
        };
        eventually(shows_the_wait);
        let wake_ups = || -> Vec<String> {
            let count = |task: std::path::PathBuf| {
                ["State", "voluntary_ctxt_switches"].map(|name| field(task.join("status"), name))
            };
            entries(&format!("/proc/{pid}/task")).into_iter().flat_map(count).collect()
        };
        eventually(|| {
            let before = wake_ups();
            std::thread::sleep(Duration::from_millis(300));
            wake_ups() == before && before.iter().all(|word| !word.starts_with('R'))
        });
        // SAFETY: `kill` has no requirements, and the process is this job's rank 1.
        let signal = |signal| assert_eq!(unsafe { libc::kill(pid, signal) }, 0);
        signal(libc::SIGSTOP);
        eventually(|| field(format!("/proc/{pid}/status"), "State").starts_with('T'));
        assert!(shows_the_wait());
        signal(libc::SIGCONT);
        job.barrier()
    });
}

#[test]
fn a_wait_calls_the_yield_hook_for_as_long_as_it_lasts() {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    static DONE: AtomicBool = AtomicBool::new(false);
    let hook = || {
        CALLS.fetch_add(1, SeqCst);
    };
    let job = Builder::new().yield_hook(hook).init().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| job.wait_for_messages(|| DONE.load(SeqCst)).unwrap());
        std::thread::sleep(Duration::from_millis(50));
        let calls = CALLS.load(SeqCst);
        eventually(|| CALLS.load(SeqCst) > calls + 10);
        DONE.store(true, SeqCst);
    });
    job.finalize().unwrap();
}

#[test]
#[should_panic(expected = "rank two gives up")]
fn the_test_helper_fails_with_the_message_of_a_rank_that_panics() {
    testing::run(3, |job| {
        assert_ne!(job.rank(), 2, "rank two gives up");
        job.barrier()
    });
}

#[test]
#[should_panic(expected = "rank 0 failed (exit status: 0)")]
fn the_test_helper_fails_if_a_rank_exits_early() {
    testing::run(1, |_| std::process::exit(0));
}

#[test]
#[should_panic(expected = "rank 1 did not finish in time")]
fn the_test_helper_ends_a_job_that_hangs() {
    Test::new(2).timeout(Duration::from_millis(500)).run(|job| job.wait_until(|| false));
}

#[test]
fn a_panic_in_the_yield_hook_stops_transfers_before_it_unwinds() {
    static ARMED: AtomicBool = AtomicBool::new(false);
    Test::new(2).run_unjoined(|rank| {
        let job = recording().0.yield_hook(|| assert!(!ARMED.swap(false, SeqCst))).init()?;
        let (pid, far) = (pid_of(&job, 1)?, job.segment::<u8>(job.attach_memory(vec![1; 64].leak())?, 1)?);
        if rank == 0 {
            // SAFETY: `kill` has no requirements, and the process is this job's rank 1.
            let signal = |signal| assert_eq!(unsafe { libc::kill(pid, signal) }, 0);
            signal(libc::SIGSTOP);
            let tasks = entries(&format!("/proc/{pid}/task"));
            eventually(|| tasks.iter().all(|task| field(task.join("status"), "State").starts_with('T')));
            ARMED.store(true, SeqCst);
            let mut buffer = [0; 64];
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| job.get(far, &mut buffer)));
            signal(libc::SIGCONT);
            std::thread::sleep(Duration::from_millis(200));
            assert!(outcome.is_err() && *std::hint::black_box(&buffer) == [0; 64]);
        }
        assert_eq!(job.wait_until(|| false).unwrap_err().code(), ErrorCode::HandlerPanicked);
        Ok(())
    });
}

#[test]
fn a_lost_peer_ends_a_wait_though_the_waiter_holds_standard_error() {
    Test::new(2).run_unjoined(|rank| {
        let job = farside::init()?;
        if rank == 1 {
            std::thread::sleep(Duration::from_millis(100));
            return Ok(());
        }
        let _held = std::io::stderr().lock();
        assert_eq!(job.finalize().unwrap_err().code(), ErrorCode::PeerLost);
        Ok(())
    });
}

#[test]
fn ranks_that_outnumber_their_cpus_notice_and_do_not_spin() {
    Test::new(2).set("FARSIDE_LOG", "debug").run_unjoined(|_| {
        let allowed = rustix::thread::sched_getaffinity(None).unwrap();
        let mut one = rustix::thread::CpuSet::new();
        one.set((0..).find(|&cpu| allowed.is_set(cpu)).unwrap());
        rustix::thread::sched_setaffinity(None, &one).unwrap();
        let (builder, lines) = recording();
        builder.init()?.finalize()?;
        assert!(lines.lock().unwrap().iter().any(|(_, text)| text.contains("waits as Crowded")));
        Ok(())
    });
}

#[test]
fn a_suggestion_yields_to_the_environment() {
    Test::new(1).set("FARSIDE_SEGMENT_SIZE", "2M").run_unjoined(|_| {
        let job = Builder::new().suggest("FARSIDE_SEGMENT_SIZE", "1M").suggest("FARSIDE_CONDUIT", "udp").init()?;
        assert_eq!((job.segment::<u8>(Segment::FIRST, 0)?.len(), job.conduit()), (2 << 20, Path::Udp));
        job.finalize()
    });
}

#[test]
fn a_host_cut_into_neighbourhoods_shares_memory_only_within_each() {
    Test::new(5).set("FARSIDE_NEIGHBOURHOOD_SIZE", 2).set("FARSIDE_CONDUIT", "udp").run(|job| {
        for rank in 0..5 {
            assert_eq!(job.path_to(rank)?, if rank / 2 == job.rank() / 2 { Path::Smp } else { Path::Udp });
            assert_eq!(pid_of(job, rank)? == std::process::id() as i32, rank == job.rank());
        }
        Ok(())
    });
}

#[test]
#[should_panic(expected = "its own error")]
fn a_test_shows_a_ranks_own_error_even_if_its_destructors_are_slow() {
    Test::new(2).run_unjoined(|rank| {
        let job = farside::init()?;
        if rank == 1 {
            drop(job);
            std::thread::sleep(Duration::from_secs(3));
            panic!("its own error");
        }
        job.barrier()
    });
}

#[test]
fn a_rank_may_connect_and_attach_while_the_others_call_init() {
    testing::Test::new(3).run_unjoined(|rank| {
        let job = if rank == 1 { Builder::new().connect()? } else { farside::init()? };
        if rank == 1 {
            job.attach(farside::SegmentSize::Configured)?;
        }
        assert_eq!(job.world().all_gather_one(rank)?, [0, 1, 2]);
        job.finalize()
    });
}
