//! What the protocol does on a simulated network. `FARSIDE_TEST_SEEDS=N` or `=FIRST..END` tries more random ones.

use super::*;
use crate::conduits::udp::protocol::wire::{self, HEADER, Header};
use crate::conduits::udp::protocol::{Counters, MICROSECOND};

const SECOND: Time = 1000 * MILLISECOND;

fn seeds(default: u64) -> std::ops::Range<u64> {
    let text = std::env::var("FARSIDE_TEST_SEEDS").unwrap_or(default.to_string());
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    first.parse().unwrap()..end.parse().unwrap()
}

fn pair(conditions: Conditions) -> World {
    World::new(Setup::PAIR, conditions, Choices::new(1, &[]))
}

fn counters(world: &World, rank: usize) -> Counters {
    world.actors[rank].endpoint.counters()
}

/// The time that `count` of an operation take from rank 0 to rank 1.
fn time(world: &mut World, operation: Operation, count: usize) -> Time {
    world.plan(0, 1, vec![operation; count]);
    world.finish()
}

#[test]
fn random_traffic_arrives_exactly_once_on_random_networks() {
    for seed in seeds(60) {
        let run = std::panic::catch_unwind(|| run_random_world(Choices::new(seed, &[]), 40));
        assert!(run.is_ok(), "to repeat this, set FARSIDE_TEST_SEEDS={seed}..{}", seed + 1);
    }
}

#[test]
fn a_long_datagram_gets_through_in_pieces_that_are_refused_lost_and_reordered() {
    let conditions = Conditions { longest: 65_507, ..Conditions::CLEAN };
    let mut world = World::new(Setup { ceiling: 65_507, ..Setup::PAIR }, conditions, Choices::new(10, &[]));
    time(&mut world, Operation::Put(60_000), 10);
    world.wire.conditions = Conditions { longest: 548, loss: 10, refusal: 20, jitter: MILLISECOND, ..conditions };
    assert!(time(&mut world, Operation::Put(60_000), 1) < 60 * SECOND && counters(&world, 0).path_shrinks >= 2);
}

#[test]
fn data_that_is_not_copied_survives_loss_and_a_path_that_narrows() {
    for operation in [Operation::Put(REGION - 3), Operation::Get(REGION - 3)] {
        let mut world = pair(Conditions { loss: 5, ..Conditions::CLEAN });
        time(&mut world, operation, 3);
        world.wire.conditions.longest = 1300;
        time(&mut world, operation, 2);
        assert!(counters(&world, 0).path_shrinks + counters(&world, 1).path_shrinks > 0);
    }
}

#[test]
fn every_fault_at_once_across_the_wrap_around() {
    let conditions =
        Conditions { loss: 30, duplication: 30, refusal: 10, jitter: 200 * MICROSECOND, ..Conditions::CLEAN };
    let mut world = World::new(Setup { start: u32::MAX - 300, ..Setup::PAIR }, conditions, Choices::new(2, &[]));
    world.plan_randomly(400);
    world.finish();
    let Counters { sent, retransmits, duplicates, .. } = counters(&world, 0);
    assert!(sent - retransmits > 600 && retransmits > 100 && duplicates > 100);
}

#[test]
fn a_thousand_senders_share_one_receiver_without_collapse() {
    for loss in [0, 10] {
        let setup = Setup { ranks: 1001, receive_buffer: 416 << 10, timeout: 120 * SECOND, ..Setup::PAIR };
        let mut world =
            World::new(setup, Conditions { loss, queue: 256 << 10, ..Conditions::CLEAN }, Choices::new(3, &[]));
        (1..=1000).for_each(|rank| world.plan(rank, 0, [Operation::Put(40_000), Operation::Send(Class::Request, 100)]));
        let took = world.finish();
        let retransmits: u64 = (1..=1000).map(|rank| counters(&world, rank).retransmits).sum();
        let sent: u64 = (1..=1000).map(|rank| counters(&world, rank).sent).sum();
        println!("loss {loss}%: {} ms, {retransmits} of {sent} sent again", took / MILLISECOND);
        // The link needs 40 ms. The first burst, of 32 KiB from each sender, cannot but overflow its queue.
        assert!(world.wire.overflows > 0 && retransmits < sent * 3 / 5);
        assert!(loss > 0 || took < 120 * MILLISECOND);
    }
}

#[test]
fn senders_keep_within_the_buffer_that_their_receiver_has() {
    let setup = Setup { ranks: 9, receive_buffer: 416 << 10, ..Setup::PAIR };
    let mut world = World::new(setup, Conditions { queue: 280 << 10, ..Conditions::CLEAN }, Choices::new(4, &[]));
    (1..9).for_each(|rank| world.plan(rank, 0, [Operation::Put(60_000); 30]));
    let took = world.finish();
    assert_eq!(world.wire.overflows, 0);
    assert!(took < 8 * 30 * 60_000 * 5 / 4, "{took}");
}

#[test]
fn a_narrow_link_is_shared_with_little_loss() {
    let mut world = World::new(
        Setup { ranks: 5, ..Setup::PAIR },
        Conditions { queue: 100 << 10, ..Conditions::CLEAN },
        Choices::new(5, &[]),
    );
    (1..5).for_each(|rank| world.plan(rank, 0, [Operation::Put(60_000); 80]));
    let took = world.finish();
    assert!(world.wire.overflows < 4 * 80 * 42 / 10, "{}", world.wire.overflows);
    assert!(took < 4 * 80 * 60_000 * 5 / 4, "{took}");
}

#[test]
fn isolated_loss_costs_little_bandwidth_or_latency() {
    for (operation, blocking, count) in
        [(Operation::Put(60_000), false, 200), (Operation::Get(60_000), false, 200), (Operation::Put(8), true, 3000)]
    {
        let [clean, lossy] = [0, 1].map(|loss| {
            let mut world = pair(Conditions { loss, ..Conditions::CLEAN });
            world.blocking = blocking;
            let took = time(&mut world, operation, count);
            assert_eq!(counters(&world, 0).retransmits + counters(&world, 1).retransmits > 0, loss > 0);
            took
        });
        assert!(lossy < clean * 3 / 2, "{operation:?}: {lossy} against {clean}");
    }
}

#[test]
fn reordering_is_soon_told_from_loss() {
    let mut world = pair(Conditions { jitter: 30 * MICROSECOND, ..Conditions::CLEAN });
    time(&mut world, Operation::Put(60_000), 100);
    let Counters { sent, retransmits, .. } = counters(&world, 0);
    assert!(retransmits < sent / 50, "{retransmits} of {sent}");
}

#[test]
fn a_blocking_put_or_get_is_one_datagram_each_way() {
    for operation in [Operation::Put(8), Operation::Get(8)] {
        let mut world = pair(Conditions::CLEAN);
        world.blocking = true;
        assert!(time(&mut world, operation, 100) < 100 * 21 * MICROSECOND);
        assert!((200..=201).contains(&world.wire.datagrams), "{}", world.wire.datagrams);
    }
}

#[test]
fn small_operations_share_datagrams() {
    for operation in [Operation::Put(8), Operation::Get(8), Operation::Send(Class::Request, 8)] {
        let mut world = pair(Conditions::CLEAN);
        time(&mut world, operation, 20_000);
        assert!(counters(&world, 0).sent < 20_000 / 50, "{operation:?}");
    }
}

#[test]
fn a_lone_operation_leaves_at_once_and_a_close_follower_waits() {
    let mut world = pair(Conditions::CLEAN);
    let (endpoint, wire) = (&mut world.actors[0].endpoint, &mut world.wire);
    for (now, datagrams) in [(SECOND, 1), (SECOND + 100 * MICROSECOND, 2), (SECOND + 101 * MICROSECOND, 2)] {
        assert!(endpoint.try_send(1, Outgoing { class: Class::Request, tag: 0, body: &[], trailer: &[] }));
        endpoint.dispatch(1, false, || now);
        send(endpoint, wire);
        assert_eq!(wire.datagrams, datagrams);
    }
    assert!(endpoint.has_output() && endpoint.transmit(2 * SECOND));
    send(endpoint, wire);
    assert_eq!(wire.datagrams, 3);
}

#[test]
fn ranks_that_signal_each_other_in_turns_send_one_datagram_a_step_unless_they_are_slow() {
    let message = Outgoing { class: Class::Internal, tag: 0, body: &[], trailer: &[] };
    for (step, datagrams) in [(10 * MICROSECOND, 1), (90 * MICROSECOND, 2)] {
        let mut world = pair(Conditions { latency: MICROSECOND, ..Conditions::CLEAN });
        (0..2).for_each(|rank| world.actors[rank].segments.0.borrow_mut()[0] = vec![0; 8]);
        let World { actors, wire, .. } = &mut world;
        for turn in 0..100 {
            let (endpoint, now) = (&mut actors[turn % 2].endpoint, wire.now + step);
            wire.now = now;
            // SAFETY: the source has that length.
            unsafe { endpoint.try_put(Address { rank: 1 - turn % 2, segment: 0, offset: 0 }, [1].as_ptr(), 1) }
                .unwrap();
            endpoint.join_next(1);
            assert!(endpoint.try_send(1 - turn % 2, message));
            endpoint.dispatch_internal(1 - turn % 2, || now);
            send(endpoint, wire);
            while let Some((rank, datagram)) = wire.next_event(SECOND) {
                let (endpoint, now) = (&mut actors[rank].endpoint, wire.now);
                endpoint.handle_datagrams(now, &datagram);
                // As core does, the target answers the signal and pushes.
                if rank != turn % 2 {
                    assert!(endpoint.try_send(1 - rank, message));
                    endpoint.dispatch_internal(1 - rank, || now);
                }
                endpoint.push(now);
                send(endpoint, wire);
            }
        }
        assert_eq!(wire.datagrams / 100, datagrams, "{}", wire.datagrams);
    }
}

#[test]
fn a_rank_that_takes_no_requests_is_neither_flooded_nor_given_up() {
    let mut world = World::new(Setup { timeout: SECOND, ..Setup::PAIR }, Conditions::CLEAN, Choices::new(6, &[]));
    world.actors[1].computing = true;
    world.plan(0, 1, [Operation::Send(Class::Request, 1000); 1000]);
    world.run(600 * SECOND).unwrap();
    let refused = std::mem::take(&mut world.actors[0].pairs.get_mut(&1).unwrap().plan);
    assert!((700..900).contains(&refused.len()));

    world.wire.now += 600 * SECOND;
    world.plan(0, 1, [Operation::Put(50_000), Operation::Get(50_000), Operation::Send(Class::Internal, 8)]);
    world.run(SECOND).unwrap();
    assert_eq!(world.unfinished, 1000);

    world.actors[1].computing = false;
    world.actors[0].pairs.get_mut(&1).unwrap().plan = refused;
    world.wire.schedule(world.wire.now, 1, Vec::new());
    world.finish();
}

#[test]
fn a_short_partition_heals_and_a_long_one_names_the_peer() {
    let mut world = World::new(Setup { timeout: 10 * SECOND, ..Setup::PAIR }, Conditions::CLEAN, Choices::new(7, &[]));
    world.plan_randomly(100);
    world.run(100 * MICROSECOND).unwrap();
    world.wire.conditions.loss = 100;
    let before = world.wire.datagrams;
    world.run(5 * SECOND).unwrap();
    assert!(world.unfinished > 0 && world.wire.datagrams - before < 500);
    world.wire.conditions.loss = 0;
    assert!(world.finish() < SECOND);

    // Here the request gets through and is acknowledged, so only the wait for data can notice.
    world.plan(1, 0, [Operation::Get(200_000)]);
    world.run(25 * MICROSECOND).unwrap();
    assert!(world.actors[1].endpoint.is_drained() && world.unfinished == 1);
    world.wire.conditions.loss = 100;
    world.actors[0].endpoint = Setup::PAIR.endpoint(0, &world.actors[0].segments);
    let start = world.wire.now;
    assert_eq!(world.run(60 * SECOND), Err(Unreachable(0)));
    assert!((9 * SECOND..11 * SECOND).contains(&(world.wire.now - start)));
}

/// Rank 0 is about to send a message to each of 200 peers.
fn crowd(conditions: Conditions) -> World {
    let mut world =
        World::new(Setup { ranks: 201, timeout: 60 * SECOND, ..Setup::PAIR }, conditions, Choices::new(11, &[]));
    for rank in 1..=200 {
        world.actors[rank].segments.0.borrow_mut()[0] = vec![0; REGION];
        world.plan(0, rank, [Operation::Send(Class::Request, 8)]);
    }
    world
}

#[test]
fn many_peers_that_are_slow_to_answer_draw_few_probes() {
    let mut world = crowd(Conditions { latency: 300 * MILLISECOND, ..Conditions::CLEAN });
    world.finish();
    let Counters { probes, retransmits, .. } = counters(&world, 0);
    assert!(probes < 200 && retransmits == 0, "{probes} probes and {retransmits} retransmissions");
}

#[test]
fn many_peers_whose_answers_were_lost_are_all_asked_again_soon() {
    let mut world = crowd(Conditions::CLEAN);
    world.run(SECOND).unwrap();
    world.wire.conditions.loss = 100;
    while world.step(500 * MICROSECOND).unwrap() {}
    assert!(!world.actors[0].endpoint.is_drained());
    world.wire.conditions.loss = 0;
    while world.step(3 * MILLISECOND).unwrap() {}
    assert!(world.actors[0].endpoint.is_drained());
}

#[test]
fn many_silent_peers_are_given_up_on_time() {
    let mut world = crowd(Conditions { loss: 100, ..Conditions::CLEAN });
    assert!(world.run(600 * SECOND).is_err());
    assert!((59 * SECOND..63 * SECOND).contains(&world.wire.now), "{}", world.wire.now);
}

#[test]
fn datagrams_grow_to_the_path_and_follow_it_when_it_narrows() {
    let mut world = World::new(Setup { ceiling: 8972, ..Setup::PAIR }, Conditions::CLEAN, Choices::new(8, &[]));
    for longest in [8972, 1372, 600] {
        world.wire.conditions.longest = longest;
        time(&mut world, Operation::Put(60_000), 1500);
        let before = counters(&world, 0).sent;
        time(&mut world, Operation::Put(60_000), 20);
        let payload = 20 * 60_000 / (counters(&world, 0).sent - before) as usize;
        assert!((longest * 8 / 10..longest).contains(&payload), "{payload} in {longest}");
    }
    assert!(counters(&world, 0).path_shrinks >= 2);
}

/// Rank 1's first datagram to rank 0.
fn datagram(frames: &[&[u8]], change: impl FnOnce(&mut Header)) -> Vec<u8> {
    let body = frames.concat();
    let (length, total) = ((HEADER + body.len()) as u16, body.len() as u16);
    let mut header = Header { token: TOKEN, source: 1, kind: Header::DATA, length, total, ..Header::default() };
    change(&mut header);
    [bytemuck::bytes_of(&header), &body].concat()
}

#[test]
fn a_bad_datagram_is_counted_and_has_no_effect() {
    let segments = Segments(Rc::new(RefCell::new([vec![0; 64], vec![]])));
    let mut endpoint = Setup::PAIR.endpoint(0, &segments);
    let put = &[&wire::put_head(0, 60, 4)[..], b"good"].concat()[..];
    let after_put = |frame: &[u8]| datagram(&[put, frame], |_| {});
    let good = after_put(&[]);
    let stray = [
        vec![],
        vec![0xff; 1400],
        datagram(&[put], |header| header.token ^= 1 << 63),
        datagram(&[put], |header| header.token += 1),
    ];
    let mut malformed = vec![
        datagram(&[put], |header| header.source = 2),
        datagram(&[put], |header| header.source = 0),
        datagram(&[put], |header| header.kind = 9),
        datagram(&[put], |header| header.length = 8),
        datagram(&[put], |header| header.total -= 1),
        datagram(&[put], |header| header.ack = Sequence(1)),
        datagram(&[put], |header| header.echo = Sequence(1)),
        datagram(&[put], |header| header.sequence = Sequence(1 << 20)),
        after_put(&[99]),
        after_put(&wire::put_head(0, 0, 1)),
        after_put(&[&wire::data_head(1)[..], &[1]].concat()),
        after_put(&wire::credit_frame(Class::Reply, 1)),
        after_put(&wire::message_head(Class::Request, 0, MAX_MESSAGE + 1, 0)),
        after_put(&wire::get_frame(0, 0, 0)),
    ];
    malformed.extend((8..good.len()).map(|length| good[..length].to_vec()));
    let outside = vec![
        after_put(&[&wire::put_head(0, 61, 4)[..], b"over"].concat()),
        after_put(&[&wire::put_head(0, u64::MAX - 1, 4)[..], b"wrap"].concat()),
        after_put(&[&wire::put_head(2, 0, 4)[..], b"none"].concat()),
        after_put(&wire::get_frame(0, 1, 64)),
    ];
    for datagram in stray.iter().chain(&malformed).chain(&outside) {
        assert!(!endpoint.handle_datagrams(0, datagram), "{datagram:?}");
    }
    let counters = endpoint.counters();
    let counts = [counters.stray, counters.malformed, counters.out_of_bounds].map(|count| count as usize);
    assert_eq!((counts, &segments.0.borrow()[0][..]), ([stray.len(), malformed.len(), outside.len()], &[0; 64][..]));
    assert!(endpoint.handle_datagrams(0, &good));
    assert_eq!(&segments.0.borrow()[0][60..], b"good");
}

#[test]
fn a_bad_datagram_that_comes_early_does_not_take_the_place_of_the_real_one() {
    let outside = [&wire::put_head(0, u64::MAX, 1)[..], &[1]].concat();
    // The first is seen to be bad at once, the second only when its turn comes.
    for frame in [&outside[..], &wire::credit_frame(Class::Reply, 1)] {
        let mut world = pair(Conditions::CLEAN);
        world.plan(1, 0, [Operation::Put(4000)]);
        // Rank 1 sends, and its first datagram is lost.
        world.step(0).unwrap();
        while world.wire.next_event(SECOND).is_some_and(|(_, datagram)| datagram.is_empty()) {}
        world.actors[0].endpoint.handle_datagrams(0, &datagram(&[frame], |header| header.sequence = Sequence(1)));
        world.actors[1].wake_at = 0;
        world.run(SECOND).unwrap();
        let Counters { malformed, out_of_bounds, .. } = counters(&world, 0);
        assert_eq!((world.unfinished, malformed + out_of_bounds), (0, 1));
    }
}

#[test]
fn a_stall_of_the_sender_is_not_taken_for_the_round_trip() {
    let mut world = pair(Conditions::CLEAN);
    world.plan(0, 1, [Operation::Put(8)]);
    world.run(15 * MICROSECOND).unwrap();
    world.wire.now += SECOND;
    world.run(SECOND).unwrap();
    world.wire.conditions.loss = 100;
    world.plan(0, 1, [Operation::Put(8)]);
    world.run(MICROSECOND).unwrap();
    world.wire.conditions.loss = 0;
    assert!(world.finish() < 2 * MILLISECOND);
}

#[test]
fn peers_that_get_without_end_leave_room_for_their_targets_own_sends() {
    let conditions = Conditions { latency: 5 * MILLISECOND, longest: 65_507, ..Conditions::CLEAN };
    let setup = Setup { ranks: 15, ceiling: 65_507, receive_buffer: 64 << 20, ..Setup::PAIR };
    let mut world = World::new(setup, conditions, Choices::new(9, &[]));
    world.plan(1, 0, []);
    let mut target = vec![0; REGION];
    for rank in 1..15 {
        for _ in 0..60 {
            let from = Address { rank: 0, segment: 1, offset: 0 };
            // SAFETY: the target outlives every step of the world.
            unsafe { world.actors[rank].endpoint.try_get(from, target.as_mut_ptr(), REGION) }.unwrap();
        }
        world.wire.schedule(0, rank, Vec::new());
    }
    let (mut looks, mut refusals) = (0, 0);
    while world.step(SECOND).unwrap() {
        looks += 1;
        refusals += usize::from(!world.actors[0].endpoint.has_room(1, Class::Internal, 8));
    }
    assert!(target == world.noise && refusals < looks / 100, "{refusals} of {looks}");
}

#[test]
fn the_longest_messages_pass_where_the_credit_is_less_than_one() {
    let mut world = World::new(Setup { ranks: 1100, ..Setup::PAIR }, Conditions::CLEAN, Choices::new(14, &[]));
    world.actors[1].segments.0.borrow_mut()[0] = vec![0; REGION];
    world.actors[1].computing = true;
    world.plan(0, 1, [MAX_MESSAGE, 8, MAX_MESSAGE, MAX_MESSAGE].map(|length| Operation::Send(Class::Request, length)));
    world.run(SECOND).unwrap();
    assert_eq!(world.actors[0].pairs[&1].plan.len(), 3);
    world.actors[1].computing = false;
    world.wire.schedule(world.wire.now, 1, Vec::new());
    world.finish();
}

#[test]
fn a_peer_that_ignores_its_credit_cannot_fill_memory() {
    let mut endpoint = Setup::PAIR.endpoint(0, &Segments(Rc::default()));
    let message = [&wire::message_head(Class::Request, 0, 8000, 8000)[..], &[0; 8000]];
    let mut offer =
        |number| endpoint.handle_datagrams(0, &datagram(&message, |header| header.sequence = Sequence(number)));
    assert_eq!((0..1000).take_while(|&number| offer(number)).count(), (256 << 10) / 8008);
}

#[test]
fn the_fuzzers_checks_hold_for_random_input() {
    for seed in seeds(300) {
        let mut choices = Choices::new(seed, &[]);
        // Small numbers are the likeliest to mean something.
        let mut byte = |_| choices.pick(&[2, 2, 10, 24, 256]);
        let bounds: Vec<usize> = (0..600).map(&mut byte).collect();
        let input: Vec<u8> = bounds.into_iter().map(|bound| choices.below(bound) as u8).collect();
        fuzz::datagrams(&input);
        if seed % 30 == 0 {
            fuzz::network(&input);
        }
    }
}
