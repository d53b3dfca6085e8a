//! How flows fill and share a path: lanes beside each other, and long paths with shallow queues or loss.

use super::*;
use crate::conduits::udp::protocol::{Counters, MICROSECOND};

const SECOND: Time = 1000 * MILLISECOND;
/// 200 Mbit/s, and 20 ms there and back.
const LONG: Conditions = Conditions { latency: 10 * MILLISECOND, byte_time: 40, queue: 32_000, ..Conditions::CLEAN };
/// What the kernel grants under its long-standing limit.
const SMALL_BUFFER: usize = 416 << 10;

/// Ranks from which rank 0 gets without end, on any of its lanes.
struct Streams {
    world: World,
    target: Vec<u8>,
}

impl Streams {
    fn new(setup: Setup, conditions: Conditions) -> Streams {
        Streams { world: World::new(setup, conditions, Choices::new(12, &[])), target: vec![0; REGION] }
    }

    fn start(&mut self, actor: usize, rank: usize) {
        self.world.plan(actor, rank, []);
        for _ in 0..4000 {
            let from = Address { rank, segment: 1, offset: 0 };
            // SAFETY: the target outlives the world.
            unsafe { self.world.actors[actor].endpoint.try_get(from, self.target.as_mut_ptr(), REGION) }.unwrap();
        }
    }

    /// Runs for `span`, and gives the share of the link that each of these streams, by actor and rank, has had.
    fn shares<const N: usize>(&mut self, streams: [(usize, usize); N], span: Time) -> [f64; N] {
        let world = &mut self.world;
        let done =
            |world: &World| streams.map(|(actor, rank)| world.actors[actor].endpoint.counts().get(rank).completed);
        let (before, end) = (done(world), world.wire.now + span);
        while world.step(end).unwrap() {}
        assert!(self.target == world.noise);
        let (after, most) = (done(world), (span / world.wire.conditions.byte_time) as f64);
        std::array::from_fn(|index| (after[index] - before[index]) as f64 * REGION as f64 / most)
    }

    /// The share of a sender's datagrams that it sent again.
    fn waste(&self, actor: usize) -> f64 {
        let Counters { sent, retransmits, .. } = self.world.actors[actor].endpoint.counters();
        retransmits as f64 / sent as f64
    }
}

#[test]
fn a_long_path_is_filled_within_a_second_whatever_its_queue_its_loss_and_the_socket_buffer() {
    let deep = Conditions { queue: 4 << 20, ..LONG };
    for (name, conditions, receive_buffer, least, most_waste) in [
        ("a shallow queue", LONG, 8 << 20, 0.85, 0.08),
        ("a deep queue", deep, 8 << 20, 0.85, 0.01),
        ("1% loss", Conditions { loss: 1, ..deep }, 8 << 20, 0.85, 0.02),
        ("5% loss and a shallow queue", Conditions { loss: 5, ..LONG }, 8 << 20, 0.75, 0.15),
        ("jitter", Conditions { jitter: MILLISECOND, ..deep }, 8 << 20, 0.8, 0.05),
        ("a small buffer", deep, SMALL_BUFFER, 0.85, 0.01),
        ("2 ms", Conditions { latency: MILLISECOND, ..LONG }, SMALL_BUFFER, 0.85, 0.08),
        ("20 Mbit/s", Conditions { byte_time: 400, ..LONG }, SMALL_BUFFER, 0.6, 0.3),
    ] {
        let mut streams = Streams::new(Setup { receive_buffer, ..Setup::PAIR }, conditions);
        streams.start(0, 1);
        let [[first], [later]] = [SECOND / 2; 2].map(|span| streams.shares([(0, 1)], span));
        println!("{name}: {first:.2} and then {later:.2} of the link, {:.3} sent again", streams.waste(1));
        assert!(first > least / 2.0 && later > least && streams.waste(1) < most_waste, "{name}");
    }
}

#[test]
fn a_deep_queue_on_a_long_path_is_kept_short() {
    let mut streams = Streams::new(Setup { lanes: 2, ..Setup::PAIR }, Conditions { queue: 16 << 20, ..LONG });
    streams.start(0, 1);
    streams.shares([], SECOND / 2);
    streams.world.blocking = true;
    streams.world.plan(2, 1, [Operation::Put(8); 20]);
    let took = streams.world.run(10 * SECOND).unwrap() / 20;
    assert!(took < 26 * MILLISECOND, "{took}");
}

#[test]
fn senders_that_come_one_after_another_share_a_link_fairly() {
    let short =
        Conditions { latency: 50 * MICROSECOND, jitter: 10 * MICROSECOND, byte_time: 8, queue: 100_000, ..LONG };
    let slow = Conditions { byte_time: 160, ..LONG };
    let deep = Conditions { queue: 256 << 10, ..slow };
    for (name, conditions, span) in
        [("shallow", slow, 3 * SECOND), ("deep", deep, 3 * SECOND), ("short", short, SECOND / 10)]
    {
        let mut streams = Streams::new(Setup { ranks: 4, ..Setup::PAIR }, conditions);
        for rank in 1..4 {
            streams.start(0, rank);
            streams.shares([], span / 3);
        }
        streams.shares([], span);
        let shares = streams.shares([(0, 1), (0, 2), (0, 3)], span);
        let waste = [1, 2, 3].map(|rank| streams.waste(rank));
        println!("{name}: {shares:.2?} of the link, {waste:.3?} sent again");
        assert!(shares.iter().sum::<f64>() > 0.8 && shares.iter().all(|&share| share > 0.15), "{name}");
        assert!(waste.iter().all(|&waste| waste < 0.15), "{name}");
    }
}

#[test]
fn many_senders_share_a_long_path_without_collapse() {
    let mut streams = Streams::new(Setup { ranks: 25, ..Setup::PAIR }, Conditions { queue: 100_000, ..LONG });
    (1..25).for_each(|rank| streams.start(0, rank));
    streams.shares([], SECOND);
    let shares: [f64; 24] = streams.shares(std::array::from_fn(|index| (0, index + 1)), 2 * SECOND);
    let waste = (1..25).map(|rank| streams.waste(rank)).sum::<f64>() / 24.0;
    println!("{shares:.3?} of the link, {waste:.3} sent again");
    assert!(shares.iter().sum::<f64>() > 0.8 && shares.iter().all(|&share| share > 0.005) && waste < 0.2);
}

#[test]
fn a_flow_follows_a_path_whose_rate_and_length_change() {
    let mut streams = Streams::new(Setup::PAIR, LONG);
    streams.start(0, 1);
    for (byte_time, one_way) in [(40, 10), (200, 10), (40, 10), (40, 20), (40, 2)] {
        streams.world.wire.conditions = Conditions { byte_time, latency: one_way * MILLISECOND, ..LONG };
        streams.shares([], SECOND);
        let [share] = streams.shares([(0, 1)], SECOND / 2);
        println!("{byte_time} ns a byte, {one_way} ms each way: {share:.2}");
        assert!(share > 0.75);
    }
}

#[test]
fn a_small_put_does_not_wait_for_the_get_of_another_lane() {
    for loss in [0, 1] {
        let setup = Setup { lanes: 2, receive_buffer: SMALL_BUFFER, ..Setup::PAIR };
        let mut streams = Streams::new(setup, Conditions { loss, ..Conditions::CLEAN });
        streams.start(0, 1);
        streams.shares([], 5 * MILLISECOND);
        streams.world.blocking = true;
        streams.world.plan(2, 1, [Operation::Put(8); 50]);
        let took = streams.world.run(SECOND).unwrap() / 50;
        assert!(took < 300 * MICROSECOND, "{took}");
        assert_eq!(streams.world.actors[0].endpoint.outstanding(), [(1, 4000)]);
        assert_eq!(streams.world.actors[2].endpoint.outstanding(), []);
    }
}

#[test]
fn lanes_share_the_link_and_keep_within_the_buffer_together() {
    let setup = Setup { lanes: 4, receive_buffer: SMALL_BUFFER, ..Setup::PAIR };
    let mut streams = Streams::new(setup, Conditions { queue: 280 << 10, ..Conditions::CLEAN });
    let lanes = [0, 2, 4, 6].map(|actor| (actor, 1));
    lanes.iter().for_each(|&(actor, rank)| streams.start(actor, rank));
    let shares = streams.shares(lanes, 20 * MILLISECOND);
    assert!(shares.iter().all(|&share| share > 0.2) && streams.world.wire.overflows == 0, "{shares:?}");
}

#[test]
fn a_batch_that_is_out_keeps_its_bytes_while_its_datagrams_are_acknowledged_and_others_are_made() {
    let mut world = World::new(Setup::PAIR, Conditions::CLEAN, Choices::new(13, &[]));
    let put = |endpoint: &mut Endpoint<Segments>, byte: u8| {
        // SAFETY: the source has that length.
        unsafe { endpoint.try_put(Address { rank: 1, segment: 0, offset: 0 }, [byte; 100].as_ptr(), 100) }.unwrap();
        endpoint.dispatch(1, true, || 0);
    };
    world.plan(0, 1, []);
    world.step(0).unwrap();
    let ([origin, target], wire) = (&mut world.actors[..], &mut world.wire) else { unreachable!() };
    put(&mut origin.endpoint, 1);
    let mut batch = origin.endpoint.take_batch(|| 0).unwrap();
    // The peer answers a datagram that this batch has yet to send, as it may if that is a retransmission.
    let mut twin = Setup::PAIR.endpoint(0, &origin.segments);
    put(&mut twin, 1);
    send(&mut twin, wire);
    let (_, datagram) = wire.next_event(SECOND).unwrap();
    target.endpoint.handle_datagrams(0, &datagram);
    target.endpoint.transmit(0);
    send(&mut target.endpoint, wire);
    origin.endpoint.handle_datagrams(0, &wire.next_event(SECOND).unwrap().1);
    assert!(origin.endpoint.is_drained());
    put(&mut origin.endpoint, 2);
    assert!(origin.endpoint.take_batch(|| 0).is_none());
    // SAFETY: the endpoint is alive.
    unsafe { batch.send(wire) };
    assert_eq!(wire.next_event(SECOND).unwrap().1, datagram);
    origin.endpoint.return_batch(batch, || 0);
    send(&mut origin.endpoint, wire);
    assert!(wire.next_event(SECOND).unwrap().1.ends_with(&[2; 100]));
}
