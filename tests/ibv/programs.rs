//! What the ranks of the tests' jobs do. Each program checks the data that it moves.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use farside::{Job, Message, Result, Token};
use rustix::mm::{self, MapFlags, MprotectFlags, ProtFlags};

use crate::exactly_once::pattern;

/// Above the default of `FARSIDE_IBV_ZERO_COPY_SIZE`, and not whole pages.
const LARGE: usize = 600_003;

pub fn run(name: &str) -> Result<()> {
    match name {
        "restart" => return restart(),
        "slow-exit" => return slow_exit(),
        "slow-error" => return crate::common::fail_slowly(),
        _ => {}
    }
    let job = farside::init()?;
    match name {
        "nothing" => {}
        "exercise" => exercise(&job)?,
        "brief" => transfers(&job, &[8, 3000, LARGE]).and_then(|()| messages(&job, 6))?,
        "flood" => flood(&job)?,
        "busy-target" => busy_target(&job)?,
        "remap" => remap(&job)?,
        "fork" => fork(&job)?,
        "small-puts" => small_puts(&job)?,
        "put-stream" => put_stream(&job)?,
        "large-transfers" => large_transfers(&job)?,
        "atomics" => crate::atomics::contend(&job)?,
        "exposed" => crate::atomics::on_exposed_memory(&job)?,
        "exactly-once" => crate::exactly_once::run(&job)?,
        "fetches" => crate::repairs::fetches(&job)?,
        "behind-a-refused-get" => crate::repairs::behind_a_refused_get(&job)?,
        "stopped-receiver" => crate::repairs::stopped_receiver(&job)?,
        "put-then-flag" => crate::ordering::put_then_flag(&job)?,
        "put-after-put" => crate::ordering::put_after_put(&job)?,
        "last-message" => return crate::ordering::last_message(job),
        "stripes" => crate::rails::stripes(&job)?,
        "long-messages" => crate::rails::long_messages(&job)?,
        "until-both-rails" => crate::rails::until_both_rails(&job)?,
        "answers" => crate::scale::answers(&job)?,
        "greetings" => crate::scale::greetings(&job)?,
        "refused" => refused(&job)?,
        "endless" => endless(&job)?,
        _ => panic!("no program is named {name}"),
    }
    job.finalize()
}

/// Rank 0's exit handler still reads from rank 1, long after that has exited.
fn slow_exit() -> Result<()> {
    static JOB: std::sync::OnceLock<(Job, farside::Symmetric<u64>)> = std::sync::OnceLock::new();
    extern "C" fn save() {
        let (job, word) = JOB.get().unwrap();
        std::thread::sleep(Duration::from_secs(5));
        println!("saved {}", job.load(word.on(1).at(0)).unwrap());
    }
    farside::raw::ExitPolicy::new().grace(Duration::from_secs(2)).install()?;
    let job = farside::init()?;
    let word = job.alloc::<u64>(1)?;
    let (job, _) = JOB.get_or_init(|| (job, word));
    job.store(word.on(job.rank()).at(0), 42)?;
    if job.rank() == 0 {
        // SAFETY: the handler may run at any later exit.
        unsafe { libc::atexit(save) };
    }
    job.barrier()?;
    std::process::exit(0)
}

fn next(job: &Job) -> usize {
    (job.rank() + 1) % job.size()
}

fn exercise(job: &Job) -> Result<()> {
    transfers(job, &[1, 8, 64, 65, 129, 4097, 8321, 70_001, LARGE])?;
    messages(job, 100)
}

/// Every rank puts to and gets from every rank: with the heap, a registered buffer and its own segment.
fn transfers(job: &Job, sizes: &[usize]) -> Result<()> {
    let area = job.alloc::<u8>(job.size() * LARGE + 1)?;
    let (own, mut buffer) = (job.alloc::<u8>(LARGE)?, job.buffer::<u8>(LARGE)?);
    let start = job.rank() * LARGE + 1;
    for (peer, &size) in (0..job.size()).flat_map(|peer| sizes.iter().map(move |size| (peer, size))) {
        let (there, here) = (area.on(peer).slice(start..start + size), own.on(job.rank()).slice(0..size));
        let [first, second, third] = [0, 1, 2].map(|round| pattern(start + peer + size + round, size));
        job.put(there, &first)?;
        job.get(there, &mut buffer[..size])?;
        assert!(buffer[..size] == first, "{size} bytes from the heap to a buffer");

        let mut back = vec![0; size];
        buffer[..size].copy_from_slice(&second);
        job.put(there, &buffer[..size])?;
        job.wait(job.start_copy(here, there)?)?;
        job.get(here, &mut back)?;
        assert!(back == second, "{size} bytes from a buffer to the segment");

        job.put(here, &third)?;
        job.wait(job.start_copy(there, here)?)?;
        job.get(there, &mut back)?;
        assert!(back == third, "{size} bytes from the segment to the heap");
    }
    job.barrier()
}

/// Every rank sends requests of many sizes to every rank, which echoes them, and ends with a long one.
fn messages(job: &Job, count: usize) -> Result<()> {
    let (replies, landing) = (Arc::new(AtomicUsize::new(0)), job.alloc::<u8>(job.size() * 20_000)?);
    let counter = replies.clone();
    let check = job.register(move |_: Token<'_>, message: Message<'_>| {
        assert!(message.payload() == pattern(message.args()[0] as usize, message.args()[1] as usize));
        counter.fetch_add(1, Ordering::Relaxed);
        Ok(())
    })?;
    let echo = job.register(move |token: Token<'_>, message: Message<'_>| {
        token.reply(check, message.args(), message.payload())
    })?;
    let acknowledge = job.register(move |token: Token<'_>, _: Message<'_>| token.reply(check, &[0, 0], &[]))?;
    job.barrier()?;
    for (index, peer) in (0..count).flat_map(|index| (0..job.size()).map(move |peer| (index, peer))) {
        let length = [0, 8, 100, 500, job.max_medium()][index % 5];
        job.request(peer, echo, &[index as u32, length as u32], &pattern(index, length))?;
    }
    let slot = |on, of| landing.on(on).slice(of * 20_000..(of + 1) * 20_000);
    job.request_long(slot(next(job), job.rank()), acknowledge, &[], &pattern(job.rank(), 20_000))?;
    job.wait_for_messages(|| replies.load(Ordering::Relaxed) == count * job.size() + 1)?;
    job.barrier()?;
    let (previous, mut landed) = ((job.rank() + job.size() - 1) % job.size(), vec![0; 20_000]);
    job.get(slot(job.rank(), previous), &mut landed)?;
    assert!(landed == pattern(previous, 20_000));
    Ok(())
}

/// The other ranks send to rank 0, in order, while it now and then stops polling.
fn flood(job: &Job) -> Result<()> {
    const COUNT: usize = 1000;
    let seen: Arc<Vec<AtomicUsize>> = Arc::new((0..job.size()).map(|_| AtomicUsize::new(0)).collect());
    let counts = seen.clone();
    let note = job.register(move |_: Token<'_>, message: Message<'_>| {
        let [sender, index] = [0, 1].map(|which| message.args()[which] as usize);
        assert_eq!(counts[sender].fetch_add(1, Ordering::Relaxed), index);
        if index % 250 == 0 {
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    })?;
    job.barrier()?;
    if job.rank() == 0 {
        job.wait_for_messages(|| seen[1..].iter().all(|count| count.load(Ordering::Relaxed) == COUNT))?;
    } else {
        (0..COUNT as u32).try_for_each(|index| job.request(0, note, &[job.rank() as u32, index], &[]))?;
    }
    job.barrier()
}

/// Rank 0 first uses rank 3, which a barrier does not make it talk to, while that rank stays out of the library.
fn busy_target(job: &Job) -> Result<()> {
    let (word, done) = (job.alloc::<u64>(1)?, std::env::var("DONE_FILE").unwrap());
    if job.rank() == 0 {
        job.store(word.on(3).at(0), 77)?;
        assert_eq!(job.load(word.on(3).at(0))?, 77);
        std::fs::write(&done, "").unwrap();
    }
    while !std::fs::exists(&done).unwrap() {
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(())
}

/// Puts from read-only pages that are unmapped, and mapped again at the same address with other contents.
fn remap(job: &Job) -> Result<()> {
    let there = job.alloc::<u8>(LARGE)?.on(next(job));
    let mut address = std::ptr::null_mut();
    for round in 0..4 {
        let (data, mut back) = (pattern(round, LARGE), vec![0; LARGE]);
        let flags = MapFlags::PRIVATE | if round > 0 { MapFlags::FIXED } else { MapFlags::empty() };
        // SAFETY: the mapping replaces only its predecessor, which is no longer borrowed.
        let source = unsafe {
            address = mm::mmap_anonymous(address, LARGE, ProtFlags::READ | ProtFlags::WRITE, flags).unwrap();
            address.cast::<u8>().copy_from(data.as_ptr(), LARGE);
            mm::mprotect(address, LARGE, MprotectFlags::READ).unwrap();
            std::slice::from_raw_parts(address.cast::<u8>(), LARGE)
        };
        job.put(there, source)?;
        job.get(there, &mut back)?;
        assert!(back == data, "round {round}");
    }
    job.barrier()
}

/// Forks during a large put. The child needs the bytes that share a page with the source, and the put must be whole.
fn fork(job: &Job) -> Result<()> {
    let there = job.alloc::<u8>(LARGE)?.on(next(job));
    job.store(there.at(0), 0)?;
    let (heap, mut back) = (pattern(1, LARGE + 2), vec![0; LARGE]);
    let (source, neighbours) = (&heap[1..=LARGE], [heap[0], heap[LARGE + 1]]);
    job.scope(|scope| {
        scope.put(there, source)?;
        // SAFETY: the child only reads memory and exits.
        unsafe {
            let (child, mut status) = (libc::fork(), -1);
            if child == 0 {
                libc::_exit(
                    ([0, LARGE + 1].map(|index| heap.as_ptr().add(index).read_volatile()) != neighbours).into(),
                );
            }
            libc::waitpid(child, &mut status, 0);
            assert_eq!(status, 0, "the child's status");
            assert_eq!(libc::system(c"exit 3".as_ptr()), 3 << 8);
        }
        Ok(())
    })?;
    job.get(there, &mut back)?;
    assert!(back == source);
    messages(job, 5)
}

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// Rank 0 makes 1,000 puts of 8 bytes, which allocate nothing once the connection is there. Each goes alone, except
/// that the last waits for a batch behind the one before it, as any may behind a credit notice.
fn small_puts(job: &Job) -> Result<()> {
    let word = job.alloc::<u64>(1)?;
    if job.rank() == 0 {
        (0..10).try_for_each(|_| job.put(word.on(1), &[0]))?;
        for value in 10..1000 {
            let before = ALLOCATIONS.get();
            let event = job.start_put(word.on(1), &[value])?;
            // A wait that falls asleep does allocate, to say what it waits for.
            assert_eq!(ALLOCATIONS.get(), before);
            if value != 998 {
                job.wait(event)?;
            }
        }
    }
    job.barrier()?;
    assert_eq!(job.load(word.on(job.rank()).at(0))?, 999 * u64::from(job.rank() == 1));
    Ok(())
}

/// Rank 0 makes 70,000 non-blocking puts of 8 bytes.
fn put_stream(job: &Job) -> Result<()> {
    let words = job.alloc::<u64>(70_000)?;
    if job.rank() == 0 {
        (0..70_000)
            .try_for_each(|index| job.start_put(words.on(1).slice(index..index + 1), &[index as u64]).map(drop))?;
        job.flush()?;
    }
    job.barrier()?;
    if job.rank() == 1 {
        let mut landed = vec![0; 70_000];
        job.get(words.on(1), &mut landed)?;
        assert!(landed.into_iter().eq(0..70_000));
    }
    Ok(())
}

/// Rank 0 makes 10 large puts and gets with the heap, and as many with a registered buffer.
fn large_transfers(job: &Job) -> Result<()> {
    let there = job.alloc::<u8>(LARGE)?.on(1);
    let (mut heap, mut buffer) = (vec![0; LARGE], job.buffer::<u8>(LARGE)?);
    for round in (0..10).filter(|_| job.rank() == 0) {
        job.put(there, &pattern(round, LARGE))?;
        job.get(there, &mut buffer[..])?;
        job.put(there, &buffer[..])?;
        job.get(there, &mut heap)?;
        assert!(heap == pattern(round, LARGE));
    }
    job.barrier()
}

/// Rank 0 puts to the last rank until that fails; the others wait for it.
fn endless(job: &Job) -> Result<()> {
    let there = job.alloc::<u64>(1)?.on(job.size() - 1);
    job.barrier()?;
    if job.rank() == 0 {
        job.put(there, &[0])?;
        eprintln!("putting");
        (1..).try_for_each(|value| job.put(there, &[value]))?;
    }
    job.barrier()
}

/// Rank 0 puts 77 bytes to rank 1, which `PEER` says is `alive`, `stopped`, or `dying`: stopped, and killed soon after.
fn refused(job: &Job) -> Result<()> {
    let (word, bytes, state) = (job.alloc::<i32>(1)?, job.alloc::<u8>(77)?.on(1), std::env::var("PEER").unwrap());
    job.store(word.on(job.rank()).at(0), std::process::id() as i32)?;
    job.barrier()?;
    if job.rank() == 1 {
        return job.wait_until(|| false);
    }
    if state == "alive" {
        return job.put(bytes, &[0; 77]);
    }
    let peer = job.load(word.on(1).at(0))?;
    let signal = stop(peer);
    let event = job.start_put(bytes, &[0; 77])?;
    if state == "dying" {
        std::thread::sleep(Duration::from_millis(200));
        signal(libc::SIGKILL);
        return job.wait(event);
    }
    job.wait(event).inspect_err(|_| signal(libc::SIGKILL))
}

/// Stops the process of another rank, and gives the means to send it further signals.
pub fn stop(peer: i32) -> impl Fn(i32) {
    // SAFETY: the process is a rank of this job, which the test does not reap before it has ended.
    let signal = move |signal| assert_eq!(unsafe { libc::kill(peer, signal) }, 0);
    signal(libc::SIGSTOP);
    let is_stopped =
        |task: std::fs::DirEntry| std::fs::read_to_string(task.path().join("stat")).unwrap().contains(") T ");
    while !std::fs::read_dir(format!("/proc/{peer}/task")).unwrap().flatten().all(is_stopped) {
        std::thread::yield_now();
    }
    signal
}

/// Three jobs in a row, after each of which the process holds no more descriptors or pinned memory than before.
fn restart() -> Result<()> {
    let holdings = || {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let pinned = status.lines().find(|line| line.starts_with("VmPin")).map(String::from);
        (std::fs::read_dir("/proc/self/fd").unwrap().count(), pinned)
    };
    let before = holdings();
    for _ in 0..3 {
        run("brief")?;
        assert_eq!(holdings(), before);
    }
    Ok(())
}
