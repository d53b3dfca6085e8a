//! What keeps a large job within its HCAs: connections on first use, a bound on them, and XRC.

use farside::ErrorCode;

use crate::jobs::Job;

const XRC: u64 = 9;

#[test]
fn a_rank_has_queue_pairs_only_for_the_peers_that_it_uses() {
    let ended = Job::new("nothing", 24).hosts(1).passes();
    assert!((0..24).all(|rank| ended.count(rank, "most_pairs") <= 20));
}

#[test]
fn all_pairs_talk_within_a_bound_on_connections_in_each_direction() {
    for (limit, device) in [(2, "atomics=1"), (1, "srq=0")] {
        let ended = Job::new("brief", 5).device(device).set("FARSIDE_IBV_CONNECTIONS", &limit.to_string()).passes();
        assert!(
            (0..5).all(|rank| ended.count(rank, "most_pairs") <= 2 * limit && ended.count(rank, "ibv_create_qp") > 30)
        );
    }
}

#[test]
fn many_senders_take_turns_at_one_rank() {
    let ended = Job::new("flood", 6).set_on(0, "FARSIDE_IBV_CONNECTIONS", "2").passes();
    assert!(ended.count(0, "most_pairs") <= 4);
}

#[test]
fn a_device_that_runs_out_of_queue_pairs_early_gets_fewer_connections() {
    let ended = Job::new("exercise", 4).device_of(0, "max_qp=3").set("FARSIDE_LOG", "info").passes();
    assert!(ended.printed().contains("rank 0 now has at most "));
}

#[test]
fn it_may_run_out_while_all_its_connections_are_incoming() {
    let ended = Job::new("answers", 5).device_of(0, "max_qp=4").set("FARSIDE_LOG", "info").passes();
    assert!(ended.printed().contains("rank 0 now has at most "));
}

#[test]
fn a_shared_receive_queue_saves_the_buffers_of_each_peer() {
    let pinned = |shared| {
        let job = Job::new("greetings", 48).hosts(1).set("FARSIDE_SEGMENT_SIZE", "64K").set("FARSIDE_IBV_SRQ", shared);
        job.passes().count(0, "most_pinned_bytes")
    };
    assert!(pinned("on") + (2 << 20) < pinned("off"));
}

/// Every rank sends rank 0 one small message.
pub fn greetings(job: &farside::Job) -> farside::Result<()> {
    let handler = job.register(|_, _| Ok(()))?;
    job.barrier()?;
    job.request(0, handler, &[], &[])
}

/// Two hosts of three ranks.
fn large(device: &str) -> Job {
    Job::new("brief", 6).hosts(2).device(device).set("FARSIDE_IBV_CONNECTIONS", "4")
}

#[test]
fn xrc_gives_a_rank_one_connection_for_each_host() {
    let ended = Job::new("brief", 8).hosts(2).device("xrc=1").set("FARSIDE_IBV_XRC", "on").passes();
    assert!((0..8).all(|rank| ended.count(rank, "type") == XRC && ended.count(rank, "most_pairs") <= 4));
}

#[test]
fn xrc_is_taken_only_by_a_job_that_needs_it_and_does_not_forbid_it() {
    let uses_xrc = |job: Job| job.passes().count(1, "type") == XRC;
    assert!(uses_xrc(large("xrc=1 devices=2 atomics=1")));
    assert!(!uses_xrc(Job::new("brief", 4).hosts(2).device("xrc=1")));
    assert!(!uses_xrc(Job::new("brief", 4).hosts(2).device("xrc=1").set("FARSIDE_IBV_CONNECTIONS", "2").set_on(
        3,
        "FARSIDE_IBV_XRC",
        "off"
    )));
}

#[test]
fn xrc_that_fails_its_proof_is_not_used_and_is_an_error_if_it_was_asked_for() {
    for (device, cause) in [("xrc=0", "does not work on the ports of rank 0"), ("xrc=2", "do not share its domain")] {
        let job = || Job::new("brief", 4).hosts(2).device(device).set("FARSIDE_IBV_CONNECTIONS", "2");
        assert_ne!(job().passes().count(1, "type"), XRC);
        job().set("FARSIDE_IBV_XRC", "on").fails(ErrorCode::IbvUnsupportedDevice, &["XRC cannot be used", cause]);
    }
}

/// Every rank puts to rank 0, which sends nothing until all have, and then puts to each of them.
pub fn answers(job: &farside::Job) -> farside::Result<()> {
    let words = job.alloc::<u64>(job.size())?;
    let await_word = |index: usize| job.wait_for_word(words.on(job.rank()).at(index), |word| word == 1);
    if job.rank() == 0 {
        (1..job.size()).try_for_each(|rank| await_word(rank).map(drop))?;
        (1..job.size()).try_for_each(|rank| job.store(words.on(rank).at(0), 1))
    } else {
        job.store(words.on(0).at(job.rank()), 1).and_then(|()| await_word(0).map(drop))
    }
}
