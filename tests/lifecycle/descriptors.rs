//! A rank that runs out of file descriptors, at each step that needs one.

use farside::{Builder, ErrorCode, Job, SegmentSize, testing};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::recording;

/// Runs `work` with room for exactly `spare` more descriptors. The limit is on their numbers, which may have gaps.
pub fn with_spare_descriptors<T>(spare: Option<usize>, work: impl FnOnce() -> T) -> T {
    let Some(spare) = spare else { return work() };
    // SAFETY: the call only asks about the number.
    let mut free = (0..).filter(|&number| unsafe { libc::fcntl(number, libc::F_GETFD) } < 0);
    let before = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: free.nth(spare).map(|number| number as u64), ..before }).unwrap();
    let outcome = work();
    setrlimit(Resource::Nofile, before).unwrap();
    outcome
}

/// What every rank holds: the epoll, the status page and its socket, the doorbell, the eventfd, the udp socket, both ends
/// of the pipe that detects a closing, and during attach a memfd and the connection over which that passes.
const EVERY_RANK: usize = 10;
/// The first and the last of three ranks, each with what it needs. The last has its link, and the first has two links and
/// listens for ranks and for neighbours.
const NEEDS: [(usize, usize); 2] = [(0, EVERY_RANK + 4), (2, EVERY_RANK + 1)];

/// Gives the first and then the last rank ever more descriptors, until `attempt` succeeds, which it must do on all ranks
/// or none. It gets a builder for a job of its own, the rank that is short, and what that rank is to have.
fn with_ever_more_descriptors(attempt: impl Fn(&Job, Builder, usize, usize) -> farside::Result<()>) {
    testing::run(3, |outer| {
        let successes = outer.alloc::<u8>(1)?;
        for (short, need) in NEEDS {
            for spare in 0.. {
                let root = format!("{}-{short}-{spare}", std::env::var("FARSIDE_ROOT").unwrap());
                let builder = recording().0.set("FARSIDE_ROOT", root).set("FARSIDE_CONDUIT", "udp");
                let succeeded = u8::from(attempt(outer, builder, short, spare).is_ok());
                outer.store(successes.on(outer.rank()).at(0), succeeded)?;
                outer.barrier()?;
                assert_eq!(outer.load(successes.on(short).at(0))?, succeeded, "rank {short} with {spare}");
                outer.barrier()?;
                if succeeded == 1 {
                    assert!(spare > 0);
                    break;
                }
                // Two neighbours may call at once, and the service thread may have a file open.
                assert!(spare < need + 2, "rank {short} fails with {spare}");
            }
        }
        Ok(())
    });
}

#[track_caller]
fn assert_blames_descriptors(error: &farside::Error, short: usize) {
    assert!(error.code() == ErrorCode::System && error.diagnosis().contains("ulimit -n"), "rank {short}: {error}");
}

#[test]
fn too_few_descriptors_on_one_rank_fail_init_on_all_and_never_hang_it() {
    with_ever_more_descriptors(|outer, builder, short, spare| {
        // A rank that cannot make even one connection is, to the others, a rank that was never started.
        if outer.rank() != short && spare < if short == 0 { 3 } else { 2 } {
            return builder.set("FARSIDE_JOIN_TIMEOUT", 0.05).init().map(drop);
        }
        let spare = (outer.rank() == short).then_some(spare);
        with_spare_descriptors(spare, || builder.init()?.finalize())
            .inspect_err(|it| assert_blames_descriptors(it, short))
    });
}

#[test]
fn too_few_descriptors_on_one_rank_fail_attach_on_all() {
    with_ever_more_descriptors(|outer, builder, short, spare| {
        let job = builder.connect().unwrap();
        let spare = (outer.rank() == short).then_some(spare);
        let attached = with_spare_descriptors(spare, || job.attach(SegmentSize::Bytes(4096)));
        outer.barrier().unwrap();
        attached.inspect_err(|error| assert_blames_descriptors(error, short)).and_then(|_| job.finalize())
    });
}
