//! The side whose memory is read or written. It checks every range again, and never waits.

use super::{PIECE, Place, Range, WINDOW, tag, with_copy};
use crate::conduits::conduit::Incoming;
use crate::conduits::software::{Memory, Unsent, part};
use crate::core::engine::{Engine, Letter, Recipient};
use crate::core::transfer::atomics::relayed::perform;
use crate::core::transfer::patterns::packed::{gather, scatter};

/// What an operation that has been applied gives back.
pub(in crate::core::transfer) enum Answer {
    Done,
    /// The old value of an atomic's word, and its length.
    Word([u8; 8], usize),
    /// The gathered pieces of a get, which fit one message.
    Bytes(Vec<u8>),
}

/// Applies an operation and answers it. `None` if the message names no segment, or the peer has overrun its window.
pub(super) fn serve(engine: &Engine, Incoming { source, tag, bytes }: Incoming<'_>) -> Option<()> {
    let (segments, outbox, to) =
        (&engine.routes.segments, &engine.outbox, Recipient { peer: source, queue: tag::DONE });
    if outbox.backlog(to) > WINDOW as usize {
        return None;
    }
    if tag == tag::GET {
        let Range { place: Place { segment, offset }, length } = bytemuck::try_pod_read_unaligned(bytes).ok()?;
        answer_get(engine, to, Unsent { segment, offset, remaining: length as usize });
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
    match answer {
        Some(Answer::Done) if outbox.join(to, DONE) => {}
        Some(Answer::Done) => outbox.hold(to, DONE),
        Some(Answer::Word(bytes, length)) => outbox.send(to, Letter::new(tag::DATA, &bytes[..length])),
        Some(Answer::Bytes(bytes)) => outbox.send(to, Letter::new(tag::DATA, &bytes)),
        None => outbox.send(to, Letter::new(tag::REFUSED, bytemuck::bytes_of(&segments.refusal(segment)))),
    }
    Some(())
}

const DONE: Letter<'static> = Letter { tag: tag::DONE, body: &[0], trailer: &[] };

fn answer_get(engine: &Engine, to: Recipient, mut unsent: Unsent) {
    let (segments, room) = (engine.routes.segments.clone(), PIECE.min(engine.outbox.max_message()));
    engine.outbox.send_series(to, move |try_send| {
        let _pinned = segments.pin(unsent.segment);
        let source = match unsent.locate(&segments) {
            Ok(source) => source,
            Err(refusal) => {
                return Ok(try_send(Letter::new(tag::REFUSED, bytemuck::bytes_of(&refusal)))?.then_some(true));
            }
        };
        let length = part(unsent.offset, unsent.remaining, room);
        // SAFETY: `locate` has checked the range, and the segment is pinned.
        let is_sent = unsafe { with_copy(source, length, |body| try_send(Letter::new(tag::DATA, body))) }?;
        Ok(is_sent.then(|| unsent.advance(length)))
    });
}
