//! What the fuzzers run. Each function panics if the protocol misbehaves on its input.

use std::cell::RefCell;
use std::rc::Rc;

use super::network::{Choices, Conditions, Wire};
use super::{Segments, Setup, TOKEN, run_random_world, send};
use crate::base::address::Address;
use crate::base::lane::Lane;
use crate::conduits::conduit::{Class, Outgoing};
use crate::conduits::udp::protocol::wire::{HEADER, Header, Sequence};
use crate::conduits::udp::protocol::{MAX_MESSAGE, MICROSECOND};

/// The input chooses the faults of a network between honest ranks, which must still move every byte exactly once.
pub fn network(input: &[u8]) {
    // The input's choices are bounded in number, so that it cannot lose datagrams for ever.
    run_random_world(Choices::new(0, input), 8);
}

/// The input is a dialogue with rank 0: datagrams from a peer that has the token, between calls of its own.
pub fn datagrams(mut input: &[u8]) {
    let segments = Segments(Rc::new(RefCell::new([vec![0; 4096], vec![0; 100]])));
    // The targets of gets outlive the endpoint.
    let mut targets = Vec::new();
    let mut endpoint = Setup { ranks: 3, ceiling: 8972, ..Setup::PAIR }.endpoint(0, &segments);
    let mut wire = Wire::new(3, Conditions { loss: 100, ..Conditions::CLEAN }, Choices::new(0, &[]));
    let source = [7; MAX_MESSAGE];
    while let Some(&[action, amount]) = input.split_off(..2) {
        let (class, length) = (Class::ALL[usize::from(amount % 3)], 1 + usize::from(amount) * 32);
        let peer = Address { rank: 1, segment: 0, offset: amount.into() };
        match action % 10 {
            0 => drop(endpoint.try_send(1, Outgoing { class, tag: 0, body: &source[..length], trailer: &[] })),
            // SAFETY: `source` is longer than `length`.
            1 => drop(unsafe { endpoint.try_put(peer, source.as_ptr(), length) }),
            2 => {
                let mut target = vec![0; 1 + usize::from(amount)];
                // SAFETY: the target is kept until the end.
                unsafe { endpoint.try_get(peer, target.as_mut_ptr(), target.len()) };
                targets.push(target);
            }
            3 => wire.now += u64::from(amount).pow(3) * MICROSECOND / 8,
            4 => {
                let batch = endpoint.take_messages(class);
                assert!(
                    batch
                        .iter(Lane::FIRST)
                        .all(|message| message.bytes.len() <= MAX_MESSAGE && (1..3).contains(&message.source))
                );
                endpoint.release(class, batch);
            }
            form => {
                let bytes = input.split_off(..input.len().min(amount.into())).unwrap_or_default();
                let (datagram, before) = (forge(form, bytes), segments.0.borrow().clone());
                let accepted = endpoint.handle_datagrams(wire.now, &datagram);
                assert!(accepted || *segments.0.borrow() == before, "a dropped datagram wrote to a segment");
            }
        }
        endpoint.transmit(wire.now);
        endpoint.handle_timeout(wire.now).expect("the timeout is never");
        send(&mut endpoint, &mut wire);
        let stream = endpoint.counts().get(1);
        assert!(stream.completed <= stream.issued);
    }
}

/// Makes a datagram of `bytes`: as they are, after the token, or as the small numbers and the body of a header.
fn forge(form: u8, bytes: &[u8]) -> Vec<u8> {
    match (form, bytes.split_first_chunk()) {
        (5, _) => bytes.to_vec(),
        (6, _) | (_, None) => [&TOKEN.to_ne_bytes(), bytes].concat(),
        (_, Some((&[kind, sequence, ack, serial, echo, window, offset, total], body))) => {
            let [sequence, ack, serial, echo] =
                [sequence, ack, serial, echo].map(|number| Sequence(number as i8 as u32));
            let header = Header {
                token: TOKEN,
                source: 1 + u32::from(kind >> 7),
                sequence,
                ack,
                serial,
                echo,
                window: u32::from(window) << (window % 25),
                length: (HEADER + body.len()) as u16,
                offset: offset.into(),
                total: if total == 0 { body.len() as u16 } else { u16::from(total) << (kind >> 4 & 7) },
                kind: kind & 3,
                flags: kind >> 2 & 3,
            };
            [bytemuck::bytes_of(&header), body].concat()
        }
    }
}
