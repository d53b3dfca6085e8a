//! The side whose memory is read or written. It checks every range again, and never waits.

use super::{PIECE, Place, Range, WINDOW, tag, with_copy};
use crate::base::address_space::{ADDRESS_SPACE, Access};
use crate::base::lane::Lane;
use crate::conduits::conduit::Incoming;
use crate::conduits::software::{Memory, Unsent, part};
use crate::core::engine::{Engine, Letter, Recipient, split_tag};
use crate::core::transfer::atomics::relayed::perform;
use crate::core::transfer::patterns::packed::{gather, scatter};

/// What an operation that has been applied gives back.
pub(in crate::core::transfer) enum Answer {
    Done,
    /// The old value of an atomic's word, and its length.
    Word([u8; 8], usize),
    /// The gathered pieces of a get, or many old values, which fit one message.
    Bytes(Vec<u8>),
}

/// Applies an operation and answers it. `None` if the message names no segment, or the peer has overrun its window.
pub(super) fn serve(engine: &Engine, Incoming { source, lane, tag, bytes }: Incoming<'_>) -> Option<()> {
    let (segments, outbox, (tag, origin)) = (&engine.routes.segments, &engine.outbox, split_tag(tag));
    let done = Letter::new(tag::DONE, &[0]).about(origin);
    // Each of the origin's lanes has a queue of its own, even if the conduit carries them as one.
    let to = Recipient { lane, peer: source, queue: done.tag };
    if outbox.backlog(to) > WINDOW as usize {
        return None;
    }
    if tag == tag::GET {
        let Range { place: Place { segment, offset }, length } = bytemuck::try_pod_read_unaligned(bytes).ok()?;
        answer_get(engine, to, origin, Unsent { segment, offset, remaining: length as usize });
        return Some(());
    }
    // Every other operation ends with the index of its segment.
    let (bytes, segment) = bytes.split_last_chunk().map(|(rest, segment)| (rest, u32::from_ne_bytes(*segment)))?;
    let pinned = segments.pin(segment);
    let answer = match tag {
        tag::PUT => bytes.split_last_chunk().and_then(|(data, offset)| {
            segments.write(segment, u64::from_ne_bytes(*offset), data).ok().map(|()| Answer::Done)
        }),
        tag::ATOMIC => perform(segments, segment, bytes),
        tag::SCATTER => scatter(segments, segment, bytes),
        tag::GATHER => gather(segments, segment, bytes, outbox.max_message()),
        _ => return None,
    };
    drop(pinned);
    let send = |tag, body: &[u8]| outbox.send(to, Letter::new(tag, body).about(origin));
    match answer {
        Some(Answer::Done) if outbox.join(to, done) => {}
        Some(Answer::Done) => outbox.hold(to, done),
        Some(Answer::Word(bytes, length)) => send(tag::DATA, &bytes[..length]),
        Some(Answer::Bytes(bytes)) => send(tag::DATA, &bytes),
        None => send(tag::REFUSED, bytemuck::bytes_of(&segments.refusal(segment))),
    }
    Some(())
}

fn answer_get(engine: &Engine, to: Recipient, origin: Lane, mut unsent: Unsent) {
    let (segments, room) = (engine.routes.segments.clone(), PIECE.min(engine.outbox.max_message()));
    engine.outbox.send_series(to, move |try_send| {
        let try_send = |letter: Letter<'_>| try_send(letter.about(origin));
        let _pinned = segments.pin(unsent.segment);
        let length = part(unsent.offset, unsent.remaining, room);
        // Checking the address space takes time for each page, so there only this part is checked.
        let checked = if unsent.segment == ADDRESS_SPACE { length } else { unsent.remaining };
        let Some(source) = segments.own_for(Access::Read, unsent.segment, unsent.offset, checked) else {
            let refusal = segments.refusal(unsent.segment);
            return Ok(try_send(Letter::new(tag::REFUSED, bytemuck::bytes_of(&refusal)))?.then_some(true));
        };
        // SAFETY: `own_for` has checked the range, and the segment is pinned.
        let is_sent = unsafe { with_copy(source, length, |body| try_send(Letter::new(tag::DATA, body))) }?;
        Ok(is_sent.then(|| unsent.advance(length)))
    });
}
