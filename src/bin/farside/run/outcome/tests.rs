//! Verdicts, for reports in orders that real hosts produce only by chance.

use super::*;

const GRACE: Duration = Duration::from_millis(400);

fn peer_lost() -> Event {
    Event::Failed(ErrorCode::PeerLost.number(), "PEER_LOST: rank 1 is gone".into())
}

/// A job whose ranks have all joined, and then done `events`.
fn after(ranks: usize, events: impl IntoIterator<Item = (usize, Event)>, now: Moment) -> OutcomeTracker {
    let mut tracker = OutcomeTracker::new(ranks, &[], GRACE);
    for (rank, event) in (0..ranks).map(|rank| (rank, Event::Joined)).chain(events) {
        tracker.handle_event(rank, event, now);
    }
    tracker
}

fn exited(code: u8) -> Event {
    Event::Ended(Exit::Code(code))
}

fn verdict(tracker: &OutcomeTracker) -> (u8, String) {
    (tracker.status(), tracker.last_line().unwrap_or_default())
}

/// Runs the clock out, and lists each signal sent with its time.
fn signals_sent(tracker: &mut OutcomeTracker, start: Moment) -> Vec<(i32, Duration)> {
    let mut sent = vec![];
    let mut next = Some(start);
    while let Some(now) = next {
        tracker.handle_time(now);
        while let Some(order) = tracker.poll_order() {
            match order {
                Order::Signal { signal, .. } | Order::Force { signal, .. } => sent.push((signal, now - start)),
                _ => {}
            }
        }
        next = tracker.deadline();
    }
    sent
}

#[test]
fn a_lost_peer_is_the_cause_even_if_it_is_heard_of_last() {
    let events = [(0, peer_lost()), (0, exited(1)), (1, Event::Left), (1, Event::Ended(Exit::Signal(libc::SIGSEGV)))];
    assert_eq!(verdict(&after(2, events, Moment::now())), (139, "farside: rank 1 was killed by SIGSEGV".into()));
}

#[test]
fn a_lost_peer_is_explained_if_nothing_else_went_wrong() {
    let tracker = after(2, [(0, peer_lost()), (1, peer_lost()), (0, exited(1)), (1, exited(1))], Moment::now());
    assert_eq!(verdict(&tracker), (1, "farside: rank 0 exited with status 1 after PEER_LOST: rank 1 is gone".into()));
}

#[test]
fn an_abort_outranks_the_exits_that_it_caused_but_no_earlier_failure() {
    let job = |first| [(0, Event::Left), (0, exited(first)), (1, Event::Aborted(5)), (1, exited(5))];
    assert_eq!(verdict(&after(2, job(5), Moment::now())), (5, "farside: rank 1 aborted the job with code 5".into()));
    assert_eq!(verdict(&after(2, job(3), Moment::now())), (3, "farside: rank 0 exited with status 3".into()));
}

#[test]
fn an_abort_counts_when_it_comes_between_a_ranks_leaving_and_its_exit() {
    for code in [0, 5] {
        let events = [(0, Event::Left), (1, Event::Aborted(code.into())), (0, exited(code)), (1, exited(code))];
        let line = format!("farside: rank 1 aborted the job with code {code}");
        assert_eq!(verdict(&after(2, events, Moment::now())), (code, line));
    }
}

#[test]
fn an_abort_over_a_lost_peer_does_not_hide_that_peers_failure() {
    let events = [(0, Event::Left), (0, exited(1)), (1, peer_lost()), (1, Event::Aborted(1)), (1, exited(1))];
    assert_eq!(verdict(&after(2, events, Moment::now())), (1, "farside: rank 0 exited with status 1".into()));
}

#[test]
fn only_abort_code_0_is_success() {
    assert_eq!([0, 3, 256, -1].map(exit_status), [0, 3, 1, 255]);
}

#[test]
fn a_failed_job_is_killed_well_within_two_seconds() {
    let start = Moment::now();
    let mut tracker = after(2, [(1, exited(3))], start);
    assert_eq!(signals_sent(&mut tracker, start), [(SIGTERM, GRACE), (SIGKILL, Duration::from_millis(1400))]);
}

#[test]
fn a_rank_that_left_is_spared_sigterm_and_its_late_status_counts() {
    let start = Moment::now();
    let mut tracker = after(2, [(1, Event::Left)], start);
    tracker.handle_time(start + GRACE);
    assert!(matches!(tracker.poll_order(), Some(Order::Force { signal: SIGTERM, spared: Some(1) })));
    tracker.handle_event(1, exited(101), start + GRACE);
    assert_eq!(verdict(&tracker), (101, "farside: rank 1 exited with status 101".into()));
}

#[test]
fn our_own_signal_is_not_blamed_on_a_rank_that_left() {
    let start = Moment::now();
    let mut tracker = after(1, [(0, Event::Left)], start);
    signals_sent(&mut tracker, start);
    tracker.handle_event(0, Event::Forced, start + GRACE + TERM_GRACE);
    tracker.handle_event(0, Event::Ended(Exit::Signal(SIGKILL)), start + GRACE + TERM_GRACE);
    assert_eq!(verdict(&tracker), (1, "farside: rank 0 left the job without finalizing".into()));
}

#[test]
fn ranks_have_a_while_to_handle_a_signal_unless_it_is_repeated() {
    let start = Moment::now();
    for (gap, killed) in [(REPEAT / 2, SIGNAL_GRACE), (REPEAT * 2, REPEAT * 2)] {
        let mut tracker = after(1, [], start);
        for at in [start, start + gap] {
            tracker.handle_signal(&Received { signal: SIGTERM, from_terminal: false }, at);
        }
        assert_eq!(signals_sent(&mut tracker, start), [(SIGTERM, Duration::ZERO), (SIGKILL, killed)]);
        assert_eq!(verdict(&tracker), (143, "farside: the job was ended by SIGTERM".into()));
    }
}

#[test]
fn a_cause_that_a_slow_host_reports_after_the_grace_period_still_counts() {
    let start = Moment::now();
    let mut tracker = after(3, [(0, peer_lost()), (0, exited(1))], start);
    signals_sent(&mut tracker, start);
    for (rank, event) in [(2, Event::Forced), (2, Event::Left), (2, exited(9)), (1, exited(3))] {
        tracker.handle_event(rank, event, start + GRACE * 9);
    }
    assert_eq!(verdict(&tracker), (3, "farside: rank 1 exited with status 3".into()));
}

#[test]
fn a_lost_host_outranks_the_lost_peers_that_it_caused_but_no_earlier_failure() {
    let (now, lost) = (Moment::now(), farside::tools::error(ErrorCode::HostUnreachable, "gone", None));
    for (events, expected) in [
        (vec![(0, peer_lost()), (0, exited(7))], (1, lost.diagnosis())),
        (vec![(0, exited(7))], (7, "farside: rank 0 exited with status 7".into())),
    ] {
        let mut tracker = after(3, events, now);
        tracker.handle_loss(1..3, lost.clone(), now);
        assert_eq!(verdict(&tracker), expected);
        assert!(matches!(tracker.poll_order(), Some(Order::Finish(_))));
    }
}

#[test]
fn an_agreed_exit_is_the_status_whatever_follows_and_leaves_time_for_exit_handlers() {
    let start = Moment::now();
    for (code, line) in [(0, ""), (4, "farside: the job exited with code 4")] {
        let mut tracker = after(3, [(0, Event::Exiting(code, GRACE)), (1, Event::Left), (1, exited(9))], start);
        assert_eq!(signals_sent(&mut tracker, start)[0], (SIGTERM, SIGNAL_GRACE));
        assert_eq!(verdict(&tracker), (code as u8, line.into()));
    }
}

#[test]
fn an_interrupted_job_does_not_wait_for_a_silent_host() {
    let start = Moment::now();
    let mut tracker = after(2, [], start);
    tracker.handle_signal(&Received { signal: SIGTERM, from_terminal: false }, start);
    signals_sent(&mut tracker, start);
    assert!(tracker.has_given_up());
    assert_eq!((tracker.status(), tracker.unsaid()), (143, Some("farside: the job was ended by SIGTERM")));
}

#[test]
fn a_script_goes_on_after_its_program_has_exited_with_0() {
    let start = Moment::now();
    let mut tracker = after(2, [(0, Event::Exiting(0, GRACE)), (1, Event::Exiting(0, GRACE))], start);
    assert_eq!(signals_sent(&mut tracker, start), []);
    tracker.handle_event(1, exited(7), start);
    assert_eq!(verdict(&tracker), (7, "farside: rank 1 exited with status 7".into()));
}

#[test]
fn a_rank_that_never_follows_an_exit_with_0_is_ended() {
    let start = Moment::now();
    let mut tracker = after(2, [(0, Event::Exiting(0, GRACE)), (0, exited(0))], start);
    assert_eq!((signals_sent(&mut tracker, start)[0], tracker.status()), ((SIGTERM, SIGNAL_GRACE), 0));
}

#[test]
fn a_rank_that_dropped_its_job_outlives_the_others_and_is_named_if_it_has_to_be_killed() {
    let start = Moment::now();
    let mut tracker = after(2, [(1, Event::Dropped)], start);
    let sent = [(SIGTERM, GRACE), (SIGKILL, GRACE + TERM_GRACE), (SIGKILL, DROPPED_PATIENCE)];
    assert_eq!(signals_sent(&mut tracker, start), sent);
    tracker.handle_event(1, Event::Forced, start + DROPPED_PATIENCE);
    let (status, text) = verdict(&tracker);
    assert!(status == 1 && text.contains("rank 1 was cut short") && text.contains("--grace"), "{text}");
}

#[test]
fn an_interrupt_does_not_wait_for_a_rank_that_dropped_its_job() {
    let start = Moment::now();
    let mut tracker = after(1, [(0, Event::Dropped)], start);
    [GRACE, GRACE + TERM_GRACE].into_iter().for_each(|time| tracker.handle_time(start + time));
    tracker.handle_signal(&Received { signal: SIGTERM, from_terminal: false }, start + 10 * GRACE);
    assert_eq!(signals_sent(&mut tracker, start).last(), Some(&(SIGKILL, 10 * GRACE + SIGNAL_GRACE)));
}

#[test]
fn exit_handlers_get_the_time_that_their_ranks_ask_for_and_are_named_if_they_outlast_it() {
    let (start, minute) = (Moment::now(), Duration::from_secs(60));
    let mut tracker = after(2, [(0, Event::Exiting(4, minute)), (1, Event::Exiting(4, minute)), (0, exited(4))], start);
    assert_eq!(signals_sent(&mut tracker, start)[0], (SIGTERM, minute));
    tracker.handle_event(1, Event::Forced, start + minute);
    assert!(verdict(&tracker).1.contains("rank 1 was cut short: still running 60s after the job's exit"));
}

#[test]
fn an_outage_without_a_culprit_leaves_the_other_side_time_to_name_one() {
    let start = Moment::now();
    let outage = |has_culprit, text: &str| Event::Outage { has_culprit, diagnosis: text.into() };
    let near_side = || after(2, [(0, outage(false, "one of two")), (0, peer_lost()), (0, exited(1))], start);
    let (mut alone, mut answered) = (near_side(), near_side());
    answered.handle_event(1, outage(true, "this one"), start);
    assert_eq!([&mut alone, &mut answered].map(|tracker| signals_sent(tracker, start)[0].1), [OTHER_SIDE, GRACE]);
    assert_eq!([verdict(&alone), verdict(&answered)], [(1, "one of two".into()), (1, "this one".into())]);
}
