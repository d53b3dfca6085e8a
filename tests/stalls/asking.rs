//! `farside where` on one host. Other jobs may be running, so each test names its own.

use rustix::process::Signal;

use crate::common::{self, eventually, program};
use crate::rig::{Rig, UDP, await_text, hold, join, site, spin};

const SOURCE: &str = include_str!("asking.rs");

/// Every rank passes one barrier, and `late` comes late to the next.
pub fn late_to_a_barrier(late: usize, delay: fn()) -> farside::Result<()> {
    let job = join()?;
    job.barrier()?; // first
    if job.rank() == late {
        delay();
    }
    job.barrier()?; // second
    job.finalize()
}

#[test]
fn a_rank_that_spins_in_its_own_code_is_named_first_and_shown_with_its_stack() {
    let program = program(|| late_to_a_barrier(2, spin));
    let mut rig = Rig::launched(&program, 4, &[]);
    let text = rig.ask_until("", &[" s for rank 2\n", "outside farside"]);
    let [conclusion, waiting, late] = text.lines().collect::<Vec<_>>()[..] else { panic!("{text}") };
    assert!(conclusion.starts_with("barrier 4 has waited "), "{text}");
    assert_eq!(waiting, format!("ranks 0-1,3  barrier 4 at {}", site(SOURCE, "second")));
    assert!(late.starts_with("rank 2 ") && late.contains(&format!(" pid {}: outside", rig.pid(2).as_raw_pid())));
    assert!(late.ends_with(&format!(" s, since barrier 3 at {}", site(SOURCE, "first"))), "{text}");

    let text = rig.ask_until("--stacks", &["stalls::rig::spin", "ranks 0-1,3, thread "]);
    let stack = |part: &str| text.split("\n\n").skip(1).find(|stack| stack.contains(part)).unwrap();
    assert!(stack("stalls::rig::spin").starts_with("rank 2, thread "), "{text}");
    assert!(!text.contains("progress.rs"), "{text}");
    assert!(stack(&site(SOURCE, "second")).starts_with("ranks 0-1,3, thread "), "{text}");
    rig.finish_well();
}

#[test]
fn a_rank_inside_a_handler_is_named_whichever_thread_runs_it() {
    let program = program(|| {
        let job = join()?;
        let stuck = job.register_at(farside::Handler::at(7), |_, _| {
            hold();
            Ok(())
        })?;
        job.barrier()?;
        match job.rank() {
            0 => (1..3).try_for_each(|rank| job.request(rank, stuck, &[], &[]))?,
            1 => job.wait_until(|| crate::rig::shared("released").exists())?,
            _ => job.start_handler_thread().map(|()| hold())?,
        }
        job.barrier()?;
        job.finalize()
    });
    for settings in [&[], UDP] {
        let mut rig = Rig::by_hand(&program, 3, settings);
        // Rank 2 may take the message in the first barrier, and is then just as late.
        let parts = ["for ranks 1-2, which are in handler 7", "in handler 7 for", "on a message from rank 0"];
        rig.ask_until("", &parts);
        if settings.is_empty() {
            let text = rig.ask_until("--stacks", &["stalls::rig::hold"]);
            assert!(!text.contains("did not take"), "{text}");
        }
        rig.finish_well();
    }
}

#[test]
fn stopped_ranks_are_named_though_they_are_the_root_and_an_inner_node_of_the_control_tree() {
    let program = program(|| late_to_a_barrier(0, hold));
    let mut rig = Rig::new();
    // The first to arrive after rank 0 becomes the parent of those that find rank 0 full.
    (0..2).for_each(|rank| rig.add_rank(&program, rank, 20, &[]));
    await_text(&["ranks 2-19", "not yet in init"], || {
        common::run(&mut common::farside(&format!("where {}", rig.processes[1].id().as_raw_pid()))).stdout
    });
    (2..20).for_each(|rank| rig.add_rank(&program, rank, 20, &[]));
    rig.ask_until("", &[" s for rank 0\nranks 1-19  barrier 4"]);
    (0..2).for_each(|rank| rig.signal(rank, Signal::STOP));
    let parts = ["s for rank 0, which is stopped\nrank 1 is stopped\nranks 2-19  barrier 4", "last seen: barrier 4"];
    rig.ask_until("", &parts);

    (2..20).for_each(|rank| rig.signal(rank, Signal::STOP));
    rig.ask_until("", &["ranks 0-19 are stopped", "last seen: outside farside"]);
    (0..20).for_each(|rank| rig.signal(rank, Signal::CONT));
    rig.finish_well();
}

#[test]
fn a_wait_on_the_network_shows_credits_and_retries() {
    let program = program(|| {
        let job = join()?;
        let (word, ignore) = (job.alloc::<u64>(1)?, job.register(|_, _| Ok(()))?);
        job.barrier()?;
        crate::rig::check_in(job.rank() + 4);
        while !crate::rig::shared("released").exists() {
            match job.rank() {
                0 => job.store(word.on(1).at(0), 1)?,
                2 => job.request(3, ignore, &[], &[0; 512])?,
                _ => hold(),
            }
        }
        job.finalize()
    });
    let mut rig = Rig::by_hand(&program, 4, UDP);
    (4..8).for_each(|ready| _ = rig.pid(ready));
    rig.signal(1, Signal::STOP);
    let parts = ["for a put, get or atomic to rank 1, which is stopped", "for room to send a request to rank 3\n"];
    let text = rig.ask_until("", &[&parts[..], &["; 0 outstanding, 0 retries"]].concat());
    let line = |peer: usize| text.lines().find(|line| line.contains(&format!("to rank {peer}: credits"))).unwrap();
    assert!(line(1).contains("; 1 outstanding, ") && !line(1).contains(" 0 retries"), "{text}");
    assert!(!line(1).ends_with("no progress for 0.0 s") && line(1).contains("no progress for"), "{text}");
    let credit: u32 = line(3).split("credits ").nth(1).unwrap().split('/').next().unwrap().parse().unwrap();
    assert!(credit < 1024 && line(3).contains("; 0 outstanding, 0 retries"), "{text}");
    rig.signal(1, Signal::CONT);
    rig.finish_well();
}

#[test]
fn a_caller_in_another_language_is_placed_by_the_text_that_it_gives() {
    let program = program(|| {
        let job = join()?;
        farside::raw::with_call_site(c"solver.c:88", || {
            let mut waiter = job.raw().waiter()?;
            while !crate::rig::shared("released").exists() {
                waiter.step()?;
            }
            Ok::<(), farside::Error>(())
        })?;
        job.finalize()
    });
    let mut rig = Rig::by_hand(&program, 1, &[]);
    rig.ask_until("", &["rank 0 has waited", "waiting for a condition at solver.c:88"]);
    rig.finish_well();
}

#[test]
fn of_two_jobs_it_asks_for_a_choice_and_of_none_it_says_so() {
    let program = program(|| late_to_a_barrier(0, hold));
    let mut rig = Rig::new();
    let mut shell = common::command("sh");
    rig.add(shell.args(["-c", "\"$@\" & \"$@\"; wait", "sh"]).args(&program), &[]);
    let text = rig.ask_until("", &["there are 2 jobs to choose from"]);
    assert_eq!(text.matches("farside where ").count(), 2);
    rig.finish_well();

    let idle = common::start(common::command("sleep").arg("60"));
    let outcome = common::run(&mut common::farside(&format!("where {}", idle.id().as_raw_pid())));
    assert!(outcome.status == 1 && outcome.stderr.contains("has no job"), "{outcome:?}");
}

#[test]
fn a_caller_without_the_token_gets_no_answer_and_holds_nobody_up() {
    use std::io::{Read, Write};
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net::{SocketAddr, UnixStream};

    let program = program(|| late_to_a_barrier(0, hold));
    let mut rig = Rig::by_hand(&program, 2, &[]);
    let descriptors = std::fs::read_dir(format!("/proc/{}/fd", rig.pid(0).as_raw_pid())).unwrap();
    let held: Vec<_> = descriptors.filter_map(|entry| std::fs::read_link(entry.unwrap().path()).ok()).collect();
    let is_held = |inode: &str| held.iter().any(|target| target.to_string_lossy() == format!("socket:[{inode}]"));
    let sockets = String::from_utf8_lossy(&std::fs::read("/proc/net/unix").unwrap()).into_owned();
    let server = sockets.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [.., inode, name] if is_held(inode) && name.starts_with("@farside-status-") => Some(&name[1..]),
        _ => None,
    });
    let call = || UnixStream::connect_addr(&SocketAddr::from_abstract_name(server.unwrap()).unwrap()).unwrap();

    let _silent: Vec<UnixStream> = (0..100).map(|_| call()).collect();
    // A well-formed question for rank 0's status, with a proof of zeroes.
    let (mut caller, mut heard) = (call(), Vec::new());
    caller.write_all(&[&36_u32.to_le_bytes()[..], &[0; 32], &[3, 0, 1, 0]].concat()).unwrap();
    caller.read_to_end(&mut heard).unwrap();
    assert_eq!(heard.len(), 4 + 16, "only the challenge");
    rig.ask_until("", &[" s for rank 0\n"]);
    rig.release();
    eventually("the job ends", || rig.processes.iter_mut().all(|process| process.has_ended()));
    rig.finish_well();
}
