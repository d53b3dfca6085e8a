//! What each rank runs: traffic and collectives whose every result is checked, also after the job has failed.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::SystemTime;

use farside::ops::Sum;
use farside::{Job, Result, Symmetric};
use rustix::process::{Signal, getpid, kill_process};

use crate::plan::{Fault, Phase, Plan};

/// Each rank puts up to this many blocks to each of the next few ranks. Each block has its own place, and is written once.
const BLOCKS: usize = 24;
const WORDS: usize = 1024;
const TARGETS: usize = 8;
/// How many of those a rank with one thread uses.
const FEW_TARGETS: usize = 3;
const COLLECTIVES: usize = 8;

struct Rank {
    plan: Plan,
    rank: usize,
    /// By source and target, the blocks whose puts were reported complete. It outlives a rank that is killed.
    completed: File,
}

pub fn run() -> Result<()> {
    let number = |name| std::env::var(name).unwrap().parse::<u64>().unwrap();
    let completed = File::options().read(true).write(true).open(shared("completed")).unwrap();
    let rank = Rank { plan: Plan::new(number("FARSIDE_TEST_SEED")), rank: number("FARSIDE_RANK") as usize, completed };
    note(&format!("pid{}", rank.rank), &std::process::id().to_string());
    let outcome = rank.take_part();
    let text = outcome.as_ref().map_or_else(|error| error.to_string(), |()| "ok".into());
    note(&format!("outcome{}", rank.rank), &format!("{} {text}", now()));
    outcome
}

impl Rank {
    fn take_part(&self) -> Result<()> {
        self.reach(Phase::Init, 0, 1);
        let job = self.join()?;
        let inbox = job.alloc::<u64>(TARGETS * BLOCKS * WORDS)?;
        let outcome = self.exchange(&job, inbox).and_then(|()| self.reduce(&job));
        self.check_inbox(&job, inbox);
        outcome?;
        self.reach(Phase::Finalize, 0, 1);
        job.finalize()
    }

    /// Starts the fault's timer, if this is its rank and its round.
    fn reach(&self, phase: Phase, round: usize, rounds: usize) {
        let Plan { victim, progress, delay, fault, .. } = self.plan;
        if (self.rank, phase, round) == (victim, self.plan.phase, (progress * rounds as f64) as usize) {
            let (running, is_running) = std::sync::mpsc::channel();
            std::thread::spawn(move || {
                running.send(()).unwrap();
                std::thread::sleep(delay);
                note("struck", &now().to_string());
                kill_process(getpid(), if fault == Fault::Kill { Signal::KILL } else { Signal::STOP }).unwrap();
            });
            is_running.recv().unwrap();
        }
    }

    /// Memory is handed out twice: for the mailboxes, and then for the segments.
    fn join(&self) -> Result<Job> {
        // A dying process closes its sockets one by one. In the worst order, the neighbour learns of it first.
        fn die(neighbour: i32) {
            // SAFETY: it takes any number.
            unsafe { libc::shutdown(neighbour, libc::SHUT_RDWR) };
            std::thread::sleep(std::time::Duration::from_millis(100) * crate::plan::slowness());
            note("struck", &now().to_string());
            kill_process(getpid(), Signal::KILL).unwrap();
        }
        let builder = farside::Builder::new().set("FARSIDE_SEGMENT_SIZE", "2MiB");
        let is_victim = (self.rank, self.plan.phase) == (self.plan.victim, Phase::Handout);
        let set_trap = || is_victim.then(|| crate::trap::on_sendmsg(die));
        if self.plan.phase != Phase::Handout || self.plan.progress < 0.5 {
            set_trap();
            return builder.init();
        }
        let job = builder.connect()?;
        set_trap();
        job.attach(farside::SegmentSize::Configured).map(|_| job)
    }

    fn exchange(&self, job: &Job, inbox: Symmetric<u64>) -> Result<()> {
        let (rank, size) = (self.rank, self.plan.size);
        let heard = Arc::new(AtomicU32::new(0));
        let counter = heard.clone();
        let in_order = job.register(move |_, message| {
            let round = counter.fetch_add(1, SeqCst);
            assert_eq!((message.args(), message.payload()), (&[round][..], &[round as u8; 100][..]));
            Ok(())
        })?;
        job.barrier()?;
        let rounds = if size > 8 { BLOCKS / 4 } else { BLOCKS };
        for block in 0..rounds {
            self.reach(Phase::Traffic, block, rounds);
            let put = |step: usize| {
                let (target, words) = ((rank + 1 + step) % size, contents(rank, step, block));
                let place = inbox.on(target).slice((step * BLOCKS + block) * WORDS..);
                match block % 3 {
                    0 => job.put(place, &words)?,
                    1 => job.wait(job.start_put(place, &words)?)?,
                    _ => job.start_put(place, &words).and_then(|_| job.flush())?,
                }
                self.completed.write_all_at(&[block as u8 + 1], (rank * TARGETS + step) as u64).unwrap();
                if block % 4 == 0 {
                    let mut back = vec![0; words.len()];
                    job.get(place, &mut back)?;
                    assert!(back == words, "rank {rank} got wrong data from rank {target}");
                }
                Ok(())
            };
            match self.plan.has_threads {
                false => (0..FEW_TARGETS).try_for_each(put),
                true => std::thread::scope(|scope| {
                    let threads: Vec<_> = (0..TARGETS).map(|step| scope.spawn(move || put(step))).collect();
                    threads.into_iter().try_for_each(|thread| -> Result<()> { thread.join().unwrap() })
                }),
            }?;
            job.request((rank + 1) % size, in_order, &[block as u32], &[block as u8; 100])?;
        }
        job.wait_for_messages(|| heard.load(SeqCst) == rounds as u32)
    }

    fn reduce(&self, job: &Job) -> Result<()> {
        let (world, size) = (job.world(), self.plan.size);
        let (lock, total) = (job.alloc_lock()?, job.alloc::<u64>(1)?.on(0).at(0));
        for round in 0..COLLECTIVES {
            self.reach(Phase::Collectives, round, COLLECTIVES);
            assert_eq!(
                world.all_reduce_one((self.rank + round) as u64, Sum)?,
                (size * (size - 1) / 2 + size * round) as u64
            );
            let (root, expected) = (round % size, contents(round, 0, round));
            let mut words = if self.rank == root { expected.clone() } else { vec![0; expected.len()] };
            world.broadcast(root, &mut words)?;
            assert!(words == expected, "rank {} got a wrong broadcast", self.rank);
            if (self.rank + round) % size < 2 {
                let guard = job.lock(lock)?;
                job.store(total, job.load(total)? + 1)?;
                guard.unlock()?;
            }
            job.barrier()?;
        }
        assert_eq!(job.load(total)?, 2 * COLLECTIVES as u64);
        Ok(())
    }

    /// Every completed put is here. Of any other, each byte is either right or not yet written.
    fn check_inbox(&self, job: &Job, inbox: Symmetric<u64>) {
        let size = self.plan.size;
        for step in 0..TARGETS {
            let (source, mut completed) = ((self.rank + TARGETS * size - 1 - step) % size, [0]);
            self.completed.read_exact_at(&mut completed, (source * TARGETS + step) as u64).unwrap();
            for block in 0..BLOCKS {
                let (mut expected, mut found) = (contents(source, step, block), [0; WORDS]);
                expected.resize(WORDS, 0);
                job.get(inbox.on(self.rank).slice((step * BLOCKS + block) * WORDS..), &mut found).unwrap();
                let bytes = |words: &[u64]| words.iter().flat_map(|word| word.to_ne_bytes()).collect::<Vec<_>>();
                let is_partial =
                    || bytes(&found).iter().zip(bytes(&expected)).all(|(&is, ought)| is == ought || is == 0);
                assert!(
                    found[..] == expected || (block >= usize::from(completed[0]) && is_partial()),
                    "block {block} from rank {source} is wrong on rank {}, with {completed:?} complete",
                    self.rank
                );
            }
        }
    }
}

/// From one word to a whole block.
fn contents(source: usize, step: usize, block: usize) -> Vec<u64> {
    let mut random = fastrand::Rng::with_seed(((source * TARGETS + step) * BLOCKS + block) as u64);
    (0..1 << random.u32(..=WORDS.ilog2())).map(|_| random.u64(1..)).collect()
}

fn shared(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("FARSIDE_TEST_FOLDER").unwrap()).join(name)
}

/// The file appears whole or not at all.
fn note(name: &str, text: &str) {
    let draft = shared(&format!("{name}.draft"));
    fs::write(&draft, text).and_then(|()| fs::rename(draft, shared(name))).unwrap();
}

/// In microseconds.
fn now() -> u128 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros()
}
