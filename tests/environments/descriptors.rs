//! Programs that run without descriptors 0 to 2, or close descriptors that they did not open.

use std::io::{Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use farside::testing::Test;
use farside::{Builder, ErrorCode, Job, SegmentSize};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::common::{self, FARSIDE, eventually};
use crate::{CONDUITS, on_each_conduit, pass_on};

fn close(numbers: std::ops::Range<RawFd>) {
    // SAFETY: the callers close only what they do not use again.
    numbers.for_each(|number| _ = unsafe { libc::close(number) });
}

fn open_numbers() -> Vec<RawFd> {
    // SAFETY: the call only asks about the number.
    (0..1024).filter(|&number| unsafe { libc::fcntl(number, libc::F_GETFD) } >= 0).collect()
}

/// Runs `work` with 0 to 2 closed, and opens them again for the test's own output.
fn without_standard_streams<T>(work: impl FnOnce() -> T) -> T {
    let saved = rustix::io::dup(std::io::stderr()).unwrap();
    close(0..3);
    let outcome = work();
    // SAFETY: the numbers are the standard streams'.
    (0..3).for_each(|number| _ = unsafe { libc::dup2(saved.as_raw_fd(), number) });
    outcome
}

fn standard_streams_act_closed() -> bool {
    let is_refused = |result| result == -1 && std::io::Error::last_os_error().raw_os_error() == Some(libc::EBADF);
    // SAFETY: neither call touches memory.
    let acts_closed = |number| unsafe {
        is_refused(libc::write(number, c"".as_ptr().cast(), 0))
            && is_refused(libc::read(number, &mut 0 as *mut _ as _, 0))
    };
    (0..3).all(acts_closed)
}

#[test]
fn standard_streams_that_are_closed_before_or_after_init_stay_so_on_each_conduit() {
    for test in on_each_conduit(3) {
        test.clone().run_unjoined(|_| {
            let outcome = without_standard_streams(|| {
                let job = farside::init()?;
                let acted_closed = standard_streams_act_closed();
                pass_on(&job).and_then(|()| job.finalize()).map(|()| acted_closed)
            });
            outcome.map(|acted_closed| assert!(acted_closed))
        });
        test.run(|job| {
            let outcome = without_standard_streams(|| {
                job.attach(SegmentSize::Bytes(4096))?;
                pass_on(job).map(|()| standard_streams_act_closed())
            });
            outcome.map(|acted_closed| assert!(acted_closed))
        });
    }
}

#[test]
fn the_library_leaves_the_low_numbers_to_the_program_on_each_conduit() {
    for test in on_each_conduit(3) {
        test.run_unjoined(|_| {
            limit_descriptors();
            let before = open_numbers();
            let job = farside::init()?;
            pass_on(&job)?;
            let ours: Vec<RawFd> = open_numbers().into_iter().filter(|number| !before.contains(number)).collect();
            assert!(ours[0] >= 768, "{ours:?}");
            job.finalize()
        });
    }
}

#[test]
#[ignore = "system test: needs root and Slurm"]
fn libpmix_gets_high_numbers_too_and_is_left_alone_once_they_are_closed() {
    let program = crate::program(|| {
        limit_descriptors();
        let before = open_numbers();
        let job = farside::init()?;
        let ours: Vec<RawFd> = open_numbers().into_iter().filter(|number| !before.contains(number)).collect();
        assert!(ours[0] >= 768, "{ours:?}");
        pass_on(&job).and_then(|()| job.finalize())?;
        close(3..1024);
        let error = Builder::new().diagnostics(|_, _| ()).init().unwrap_err();
        println!("{}", error.code());
        Ok(())
    });
    let outcome = crate::on_two_nodes("pmix", &program);
    assert_eq!(outcome.stdout.matches("DESCRIPTORS_CLOSED").count(), 2, "{outcome:#?}");
}

fn limit_descriptors() {
    setrlimit(Resource::Nofile, Rlimit { current: Some(1024), ..getrlimit(Resource::Nofile) }).unwrap();
}

/// Sockets of the program's, each with a word waiting in it.
struct Sockets(Vec<UnixStream>);

impl Sockets {
    /// Fewer if the numbers run out.
    fn open(count: usize) -> Sockets {
        let pairs = std::iter::from_fn(|| UnixStream::pair().ok());
        let sockets: Vec<UnixStream> = pairs.flat_map(<[_; 2]>::from).take(count).collect();
        sockets.iter().for_each(|mut socket| socket.write_all(b"mine").unwrap());
        Sockets(sockets)
    }

    fn are_sockets(&self) -> bool {
        self.0.iter().all(|socket| rustix::net::sockopt::socket_type(socket).is_ok())
    }

    #[track_caller]
    fn assert_untouched(self) {
        for mut socket in &self.0 {
            let mut bytes = Vec::new();
            let end =
                socket.set_nonblocking(true).and_then(|()| socket.read_to_end(&mut bytes)).map_err(|it| it.kind());
            assert_eq!((end, &bytes[..]), (Err(std::io::ErrorKind::WouldBlock), &b"mine"[..]), "{socket:?}");
        }
    }
}

fn holds_in_a_forked_child(check: impl FnOnce() -> bool) -> bool {
    let mut status = -1;
    // SAFETY: the child only makes system calls and exits, and `status` is writable.
    unsafe {
        match libc::fork() {
            0 => libc::_exit(i32::from(!check())),
            child => libc::waitpid(child, &mut status, 0) == child && status == 0,
        }
    }
}

fn recorded_job() -> (Job, Arc<Mutex<Vec<String>>>) {
    let lines = Arc::new(Mutex::new(Vec::new()));
    let sink = lines.clone();
    (Builder::new().diagnostics(move |_, text| sink.lock().unwrap().push(text.to_owned())).init().unwrap(), lines)
}

#[test]
fn a_rank_that_closes_all_descriptors_is_told_and_keeps_its_new_ones_to_itself_on_each_conduit() {
    for (test, closer) in on_each_conduit(3).into_iter().flat_map(|test| [(test.clone(), 0), (test, 2)]) {
        test.run_unjoined(|rank| {
            limit_descriptors();
            let (job, lines) = recorded_job();
            let word = job.alloc::<u64>(1)?.on(1).at(0);
            // Another rank may still be in here when the first has closed its descriptors.
            assert!(pass_on(&job).is_ok() || rank != closer);
            let work = || loop {
                if let Err(error) = job.store(word, 1).and_then(|()| job.barrier()) {
                    return error;
                }
            };
            if rank != closer {
                let error = work();
                // A link that was the last to be closed may yet have carried the cause.
                let is_expected = matches!(error.code(), ErrorCode::PeerLost | ErrorCode::DescriptorsClosed);
                assert!(is_expected && error.to_string().contains(&format!("rank {closer}")), "{error}");
                return Ok(());
            }
            close(3..1024);
            let next = Sockets::open(32);
            assert_eq!(work().code(), ErrorCode::DescriptorsClosed);
            // These take the very numbers that the library had.
            let rest = Sockets::open(1024);
            assert!(holds_in_a_forked_child(|| rest.are_sockets()));
            assert_eq!(work().code(), ErrorCode::DescriptorsClosed);
            assert_eq!(job.finalize().unwrap_err().code(), ErrorCode::DescriptorsClosed);
            [next, rest].into_iter().for_each(Sockets::assert_untouched);
            let lines = lines.lock().unwrap();
            assert!(lines.len() == 1 && lines[0].contains(&format!("the program on rank {rank} (")), "{lines:?}");
            Ok(())
        });
    }
}

#[test]
fn a_job_of_one_rank_outlives_its_descriptors_and_leaves_those_of_the_next_job_alone() {
    Test::new(1).run_unjoined(|_| {
        let (first, lines) = recorded_job();
        close(3..1024);
        eventually("it is noticed", || lines.lock().unwrap().concat().contains("closed file descriptors"));
        let (second, lines) = recorded_job();
        let before = open_numbers();
        pass_on(&first)?;
        first.finalize()?;
        assert_eq!(open_numbers(), before);
        second.finalize().map(|()| assert_eq!(*lines.lock().unwrap(), [""; 0]))
    });
}

#[test]
fn the_cause_goes_to_standard_error_unless_a_file_has_taken_its_place() {
    let program = common::program(|| {
        let job = farside::init()?;
        job.barrier()?;
        if job.rank() == 1 {
            close(std::env::var("FIRST").unwrap().parse().unwrap()..1024);
            let _files = ["a", "b", "c"].map(|name| std::fs::File::create(name).unwrap());
            // Long enough for the status page to be due.
            std::thread::sleep(Duration::from_millis(600));
            std::process::exit(if job.barrier().is_err() { 7 } else { 0 });
        }
        job.barrier()
    });
    for (conduit, first) in CONDUITS.into_iter().zip([0, 3]) {
        let folder = tempfile::tempdir().unwrap();
        let mut run = common::farside(&format!("run -n 2 --grace 60 --env FIRST={first} {conduit}"));
        let outcome = common::run(run.args(&program).current_dir(&folder));
        assert_eq!(["a", "b", "c"].map(|name| std::fs::read(folder.path().join(name)).unwrap()), [b""; 3]);
        let told = outcome.stderr.matches("error DESCRIPTORS_CLOSED: the program on rank 1").count();
        assert!(outcome.status == 7 && told == usize::from(first == 3), "{outcome:#?}");
    }
}

#[test]
fn the_launcher_works_without_standard_streams() {
    let program = common::program(|| {
        let job = farside::init()?;
        println!("output that nobody reads");
        eprintln!("and more");
        pass_on(&job).and_then(|()| job.finalize())
    });
    let script = format!(r#"{FARSIDE} run -n 2 "$@" <&- >&- 2>&-"#);
    common::run(common::command("sh").args(["-c", &script, "sh"]).args(program)).expect(0, "");
}
