//! What the exit thread does once the job is to end: it agrees on the code, lets the program finish, and goes when all
//! ranks are ready.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::{BELL, ExitPolicy, IS_OVER, PROCESS, REQUESTED_CODE, RETURNING, VERDICT, handlers, nap_until, show_life};
use crate::base::clock::Moment;
use crate::base::error::name_ranks;
use crate::base::settings::Settings;
use crate::base::wait::NAP;
use crate::base::worker::run_within;
use crate::bootstrap::{HOW_TO_WAIT_LONGER, can_write_output, end_process, flush_output, say_goodbye};
use crate::core::engine::{Checker, Engine};
use crate::inspect::Observed;
use crate::inspect::status::Stage;

/// How long a flush may wait for a stream that another thread holds.
const FLUSHING: Duration = Duration::from_secs(2);
/// The least time for exit handlers that run after a job has ended with another code than 0.
const LAST_HANDLERS: Duration = Duration::from_secs(10);
/// The least time for which exit handlers may wait in the library with nothing happening.
const IN_VAIN: Duration = Duration::from_secs(5);

/// For the service thread: the job exits with `code`.
pub(in crate::core::job) fn hear_of_exit(engine: &Arc<Engine>, code: i32) {
    if PROCESS.load(SeqCst) != std::process::id() {
        depart(engine, code, Duration::ZERO, true);
        end_process(code);
    }
    VERDICT.offer(code);
    BELL.ring();
}

pub(super) fn follow(engine: &Arc<Engine>, policy: &ExitPolicy, settings: &Settings) -> ! {
    let agreed = VERDICT.get().or_else(|| engine.control.agree_on_exit(unless_racy(engine, REQUESTED_CODE.get()?)));
    agreed.inspect(|&code| VERDICT.offer(code));
    // A failure reaches all ranks at once, so their number adds nothing.
    let grace = policy.grace_with(if agreed.is_some() { engine.size } else { 0 }, settings);
    let await_wish = || {
        let has_wish = || REQUESTED_CODE.get().is_some();
        wait(grace, has_wish) || (agreed == Some(0) && await_handlers(engine, grace, handlers::are_running, has_wish))
    };
    let is_in_time = await_wish();
    if let Some(own) = REQUESTED_CODE.get().filter(|&own| own != 0 && agreed == Some(0)) {
        let rank = engine.rank;
        engine.diagnostics.warn(format_args!("rank {rank} exited with code {own}, but another's 0 came first"));
    }
    if !is_in_time && send_quit() {
        await_wish();
    }
    let code = agreed.or(REQUESTED_CODE.get().filter(|&code| code != 0)).unwrap_or(1);
    VERDICT.offer(code);
    match agreed {
        Some(code) => depart(engine, code, grace, !is_in_time),
        None => drop(flush_output(Some(FLUSHING))),
    }
    say_goodbye();
    if RETURNING.get().is_some_and(|own| own == code || code == 0) {
        allow_last_handlers(engine, code, grace);
    }
    end_process(code)
}

/// The code to exit with, which is not 0 if the race checker has found anything.
fn unless_racy(engine: &Arc<Engine>, code: i32) -> i32 {
    if code != 0 || engine.checker.is_none() {
        return code;
    }
    // A thread that a signal has brought to `exit` may hold the checker's lock.
    let engine = engine.clone();
    let verdict = run_within(LAST_HANDLERS, move || Checker::of(&engine).map(Checker::verdict));
    matches!(verdict, Some(Some(Ok(Err(_))))).into()
}

/// Lets the handlers run that were registered before init. They end the process, so a return means that they
/// have had their time.
fn allow_last_handlers(engine: &Engine, code: i32, grace: Duration) {
    let began = Moment::now();
    IS_OVER.store(true, SeqCst);
    match code {
        0 => await_handlers(engine, grace, || true, || false),
        _ => wait(grace.max(LAST_HANDLERS), || false),
    };
    engine.diagnostics.warn(format_args!(
        "rank {} was cut short in its exit handlers, {:.1?} after the job ended\n  fix: {HOW_TO_WAIT_LONGER}",
        engine.rank,
        began.elapsed()
    ));
}

/// Waits for `is_over` as long as exit handlers run, unless they wait in the library for ranks that have exited.
fn await_handlers(
    engine: &Engine,
    grace: Duration,
    are_running: impl Fn() -> bool,
    is_over: impl Fn() -> bool,
) -> bool {
    let (mut busy_at, mut progress) = (Moment::now(), network_progress(engine));
    while are_running() && busy_at.elapsed() < grace.max(IN_VAIN) {
        engine.control.ask_for_time();
        if wait(Duration::from_millis(250), &is_over) {
            return true;
        }
        let (status, before) =
            (engine.watch.sample(engine), std::mem::replace(&mut progress, network_progress(engine)));
        if !status.is_polling || progress != before {
            busy_at = Moment::now();
        }
    }
    is_over()
}

/// Changes whenever the network carries something for this rank.
fn network_progress(engine: &Engine) -> u64 {
    let Some(network) = engine.routes.rdma() else { return 0 };
    let states = (0..engine.size).filter_map(|peer| network.describe(Some(peer)));
    states.fold(0, |sum, (_, state)| sum.wrapping_add(state.progress))
}

fn depart(engine: &Arc<Engine>, code: i32, grace: Duration, is_cut_short: bool) {
    // After success, output is not given up because its reader is slow.
    while !flush_output(Some(FLUSHING)) && code == 0 && !can_write_output() {
        engine.control.ask_for_time();
        wait(Duration::MAX, can_write_output);
    }
    // A thread that a signal has brought to `exit` may hold a lock that the record needs.
    if engine.watch.is_counting() {
        let recorded = engine.clone();
        let record = run_within(FLUSHING, move || recorded.watch.record(recorded.traffic()));
        engine.control.send_record(record.unwrap_or_default());
    }
    engine.control.declare_ready(is_cut_short);
    engine.routes.activity.while_asleep(|| await_others(engine, grace));
    if let Some((first, cut)) = engine.control.release() {
        let (who, verb) = (name_ranks(cut.iter().copied()), if cut.len() == 1 { "was" } else { "were" });
        engine.diagnostics.warn(format_args!(
            "{who} {verb} cut short: still running {grace:.1?} after rank {first} exited with code {code}\n  \
                 fix: {HOW_TO_WAIT_LONGER}"
        ));
    }
    engine.watch.publish_records(engine.control.take_records());
    engine.control.announce_exit(code, grace);
}

/// Waits until all ranks are ready, so that none misses this one. Unless one has asked for time, that is for no
/// longer than they can take.
fn await_others(engine: &Engine, grace: Duration) {
    let deadline = Moment::now() + 2 * (grace + FLUSHING) + Duration::from_secs(1);
    let is_released = || {
        show_life();
        engine.control.await_release(100 * NAP)
    };
    while !engine.control.is_asked_for_time() {
        if is_released() || deadline.has_passed() {
            return;
        }
    }
    engine.watch.set_stage(Stage::Exiting);
    engine.control.while_waiting(|| while !is_released() {});
}

fn wait(patience: Duration, is_over: impl Fn() -> bool) -> bool {
    nap_until(patience, || {
        show_life();
        // The service thread looks too seldom for a short grace period.
        super::exit_if_abandoned();
        is_over()
    })
}

/// Says whether the program has a handler, and so was sent the signal.
fn send_quit() -> bool {
    // SAFETY: a zeroed `sigaction` is valid, and the signal goes to this process alone.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGQUIT, std::ptr::null(), &mut action);
        ![libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction) && libc::kill(libc::getpid(), libc::SIGQUIT) == 0
    }
}
