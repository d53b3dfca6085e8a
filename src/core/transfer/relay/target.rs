//! The side whose memory is read or written. It checks every range again, and never waits.

use std::sync::atomic::Ordering::Relaxed;

use super::{Fallback, PIECE, Place, Range, WINDOW, with_copy};
use crate::base::copy;
use crate::base::error::Result;
use crate::base::segments::{Refusal, SegmentTable};
use crate::conduits::conduit::{Class, Outgoing, Polled};
use crate::conduits::routes::Routes;
use crate::core::internal::tag;

pub(in crate::core) enum Answer {
    /// This many pieces have been put.
    Done(u64),
    /// The rest of a get. It is looked up for each piece, since its memory may be withdrawn meanwhile.
    Data {
        segment: u32,
        offset: u64,
        remaining: usize,
    },
    /// The old value of an atomic's word, and its length.
    Word([u8; 8], u8),
    /// The gathered pieces of a get, which fit one message.
    Bytes(Box<[u8]>),
    Refused(Refusal),
}

impl Answer {
    pub fn word(value: &[u8]) -> Answer {
        let mut bytes = [0; 8];
        bytes[..value.len()].copy_from_slice(value);
        Answer::Word(bytes, value.len() as u8)
    }
}

impl Fallback {
    pub fn handle_put(&self, segments: &SegmentTable, source: usize, bytes: &[u8]) -> Option<()> {
        let (data, place) = bytes.split_last_chunk::<{ size_of::<Place>() }>()?;
        let Place { segment, offset } = bytemuck::pod_read_unaligned(place);
        self.apply(segments, (source, segment), || {
            // SAFETY: `own` has checked the range.
            unsafe { copy::write(segments.own(segment, offset, data.len())?, data) };
            Some(Answer::Done(1))
        })
    }

    pub fn handle_get(&self, source: usize, bytes: &[u8]) -> Option<()> {
        let Range { place: Place { segment, offset }, length } = bytemuck::try_pod_read_unaligned(bytes).ok()?;
        self.owe(source, Answer::Data { segment, offset, remaining: length as usize })
    }

    /// Runs an operation of `source`'s on one of this rank's segments, and owes its answer or else a refusal.
    #[inline]
    pub fn apply(
        &self,
        segments: &SegmentTable,
        (source, segment): (usize, u32),
        operation: impl FnOnce() -> Option<Answer>,
    ) -> Option<()> {
        let pinned = segments.pin(segment);
        let answer = operation().unwrap_or_else(|| Answer::Refused(segments.refusal(segment)));
        drop(pinned);
        self.owe(source, answer)
    }

    /// Queues the answer to an operation. `None` if the peer has overrun its window.
    fn owe(&self, peer: usize, answer: Answer) -> Option<()> {
        let mut debts = self.debts.lock();
        let answers = debts.entry(peer).or_default();
        let has_room = answers.len() < WINDOW as usize;
        match (answers.back_mut(), answer) {
            (Some(Answer::Done(earlier)), Answer::Done(count)) => *earlier += count,
            (_, answer) if has_room => answers.push_back(answer),
            _ => return None,
        }
        self.in_debt.store(true, Relaxed);
        Some(())
    }

    /// Sends what is owed, as far as there is room.
    pub fn answer(&self, routes: &Routes, segments: &SegmentTable) -> Result<Polled> {
        let (mut debts, mut polled) = (self.debts.lock(), Polled::Idle);
        for (peer, answers) in debts.iter_mut() {
            while let Some(answer) = answers.front_mut() {
                let Some(is_paid) = pay(routes, segments, *peer, answer)? else { break };
                polled = Polled::Progress;
                if is_paid {
                    answers.pop_front();
                }
            }
        }
        debts.retain(|_, answers| !answers.is_empty());
        self.in_debt.store(!debts.is_empty(), Relaxed);
        Ok(polled)
    }
}

/// Sends one message if there is room, and says whether that was the whole answer.
fn pay(routes: &Routes, segments: &SegmentTable, peer: usize, answer: &mut Answer) -> Result<Option<bool>> {
    let send =
        |tag: u16, body: &[u8]| routes.try_send(peer, Outgoing { class: Class::Internal, tag, body, trailer: &[] });
    match answer {
        Answer::Done(count) => Ok(send(tag::DONE, &count.to_ne_bytes())?.then_some(true)),
        Answer::Word(bytes, length) => Ok(send(tag::DATA, &bytes[..usize::from(*length)])?.then_some(true)),
        Answer::Bytes(bytes) => Ok(send(tag::DATA, bytes)?.then_some(true)),
        Answer::Refused(refusal) => Ok(send(tag::REFUSED, bytemuck::bytes_of(refusal))?.then_some(true)),
        Answer::Data { segment, offset, remaining } => {
            let _pinned = segments.pin(*segment);
            let Some(source) = segments.own(*segment, *offset, *remaining) else {
                *answer = Answer::Refused(segments.refusal(*segment));
                return Ok(Some(false));
            };
            let length = PIECE.min(routes.max_message).min(*remaining);
            // SAFETY: `own` has checked the range.
            if !unsafe { with_copy(source, length, |body| send(tag::DATA, body)) }? {
                return Ok(None);
            }
            (*offset, *remaining) = (*offset + length as u64, *remaining - length);
            Ok(Some(*remaining == 0))
        }
    }
}
