//! The ring against a queue as a model and, under `--cfg loom`, in every interleaving.

use super::*;

fn empty() -> Box<Ring> {
    Box::new(Ring {
        senders: Default::default(),
        head: Default::default(),
        receiving: Default::default(),
        slots: std::array::from_fn(|_| Slot::default()),
        lines: UnsafeCell::new([[0; LINE]; ALL_LINES]),
        line_accesses: std::array::from_fn(|_| Plain::default()),
    })
}

fn try_send(ring: &Ring, tag: u16, length: usize) -> bool {
    ring.claim(length).map(|claim| fill(claim, tag)).is_some()
}

fn fill(claim: Claim<'_>, tag: u16) {
    let length = claim.bytes.len() as u16;
    claim.bytes.fill(tag as u8);
    claim.publish(Label { length, source: 0, tag });
}

fn take(ring: &Ring, into: &mut Vec<(u16, usize)>) {
    ring.drain(|label, bytes| {
        assert!(bytes.iter().all(|&byte| byte == label.tag as u8));
        into.push((label.tag, bytes.len()));
    });
}

#[cfg(not(loom))]
#[test]
fn messages_arrive_whole_and_in_order_as_the_counters_wrap() {
    let (ring, mut random) = (empty(), fastrand::Rng::with_seed(1));
    let start = Cursor { slot: 0u32.wrapping_sub(3 * SLOTS), line: u32::MAX - 5000 }.pack();
    [&ring.senders.tail, &ring.senders.known_head, &ring.head].iter().for_each(|word| word.store(start, Relaxed));
    let (mut sent, mut received, mut refusals) = (Vec::new(), Vec::new(), 0);
    for tag in 0..20_000 {
        let length = if tag % 4000 < 3000 { random.usize(..=INLINE) } else { random.usize(..=MAX_MESSAGE) };
        while !try_send(&ring, tag, length) {
            assert!(!ring.has_room(length));
            refusals += 1;
            take(&ring, &mut received);
        }
        sent.push((tag, length));
    }
    while ring.peek().is_some() {
        take(&ring, &mut received);
    }
    assert!(refusals > 100);
    assert_eq!(sent, received);
}

#[cfg(loom)]
mod models {
    use std::sync::Arc;

    use loom::thread;

    use super::*;

    fn check(model: impl Fn(Arc<Ring>) + Send + Sync + 'static) {
        crate::base::sync::model::check(3, move || model(empty().into()));
    }

    fn send_all(ring: &Ring, messages: &[(u16, usize)]) -> Vec<(u16, usize)> {
        messages.iter().copied().filter(|&(tag, length)| try_send(ring, tag, length)).collect()
    }

    #[test]
    fn two_senders_reuse_slots_and_lines_without_a_race() {
        check(|ring| {
            let senders = [[(1, 8), (2, 100)], [(3, 64), (4, 0)]].map(|messages| {
                let ring = ring.clone();
                thread::spawn(move || send_all(&ring, &messages))
            });
            let mut received = Vec::new();
            take(&ring, &mut received);
            let sent = senders.map(|sender| sender.join().unwrap());
            (0..2).for_each(|_| take(&ring, &mut received));
            assert_eq!(received.len(), sent[0].len() + sent[1].len());
            for sent in sent {
                assert_eq!(received.iter().copied().filter(|message| sent.contains(message)).collect::<Vec<_>>(), sent);
            }
        });
    }

    /// The ring starts full. One sender finds the room that the receiver has made, and the other may learn of it only
    /// from `known_head`.
    #[test]
    fn a_quick_claim_takes_a_slot_only_after_its_last_message_was_read() {
        check(|ring| {
            let mut sent = send_all(&ring, &[(1, 8), (2, 8)]);
            let (careful, quick) = (ring.clone(), ring.clone());
            let careful = thread::spawn(move || send_all(&careful, &[(3, 8)]));
            let quick = thread::spawn(move || quick.try_claim_slot(8).map(|claim| fill(claim, 4)).map(|()| (4, 8)));
            let mut received = Vec::new();
            take(&ring, &mut received);
            sent.extend(careful.join().unwrap().into_iter().chain(quick.join().unwrap()));
            take(&ring, &mut received);
            received.sort_unstable();
            assert_eq!(received, sent);
        });
    }

    #[test]
    fn quick_claims_never_share_a_slot_or_overfill_the_ring() {
        check(|ring| {
            let senders = [[1, 2], [3, 4]].map(|tags| {
                let ring = ring.clone();
                let send = move |&tag: &u16| ring.try_claim_slot(8).map(|claim| fill(claim, tag)).is_some();
                thread::spawn(move || Vec::from_iter(tags.into_iter().filter(send).map(|tag| (tag, 8))))
            });
            let (sent, mut received) = (senders.map(|sender| sender.join().unwrap()).concat(), Vec::new());
            take(&ring, &mut received);
            received.sort_unstable();
            assert_eq!((received.len(), &received), (SLOTS as usize, &sent));
        });
    }

    #[test]
    fn two_receivers_take_each_message_once() {
        check(|ring| {
            let receivers = [(); 2].map(|()| {
                let ring = ring.clone();
                thread::spawn(move || {
                    let mut received = Vec::new();
                    take(&ring, &mut received);
                    received
                })
            });
            let sent = send_all(&ring, &[(1, 8), (2, 64), (3, 8)]);
            let mut received = receivers.map(|receiver| receiver.join().unwrap()).concat();
            (0..2).for_each(|_| take(&ring, &mut received));
            received.sort_unstable();
            assert_eq!(received, sent);
        });
    }
}
