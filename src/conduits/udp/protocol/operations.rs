//! Turns messages, puts and gets into the frames of a flow, and applies the frames that arrive in order.

use std::collections::VecDeque;

use super::outbound::{Lent, Outbound, append};
use super::pool::Pool;
use super::wire::{self, Frame, Frames, Reject, Sequence};
use super::{COVERED_MESSAGE, LENT, MAX_MESSAGE, Memory, SERVING_BUDGET, Shared, inbox};
use crate::base::refusal::Refusal;
use crate::base::segments::is_lone;
use crate::conduits::conduit::{Class, Outgoing, Stream};
use crate::conduits::software::{Unfilled, Unsent, part};

/// The most gets outstanding to one peer, which bounds the queue that the peer keeps.
const MAX_GETS: usize = 8192;
/// The longest get; core asks for the rest.
const MAX_GET_LENGTH: usize = 1 << 30;
/// Data up to this length is never divided between datagrams, and longer data only between aligned words.
const UNDIVIDED: usize = 64;

/// The accounts with a peer, which last while it is idle.
#[derive(Clone, Copy, Default)]
pub struct Ledger {
    /// The number of the last put or get started.
    pub issued: u64,
    /// By class: the credit that messages sent have used, and the peer has not returned.
    spent: [u32; 3],
    /// The same for messages received.
    charged: [u32; 3],
    /// The part of `charged` whose messages have been delivered.
    owed: [u32; 3],
}

impl Ledger {
    #[inline]
    pub fn has_credit(&self, class: Class, length: usize, credit: u32) -> bool {
        self.spent[class as usize] + inbox::cost(length.min(COVERED_MESSAGE)) <= credit
    }

    pub fn credit_left(&self, class: Class, credit: u32) -> u32 {
        credit.saturating_sub(self.spent[class as usize])
    }

    /// Messages that cost `amount` have been delivered. Returns the credit to give back, once it is worth a frame.
    #[inline]
    pub fn release(&mut self, class: Class, amount: u32, credit: u32) -> Option<u32> {
        let owed = &mut self.owed[class as usize];
        *owed += amount;
        (*owed >= credit / 4).then(|| std::mem::take(owed)).inspect(|owed| self.charged[class as usize] -= owed)
    }
}

/// A get of ours that waits for data or, with nothing remaining, a put that waits for its outcome.
struct Get {
    rest: Unfilled,
    operation: u64,
}

/// An answer that the peer waits for.
enum Wanted {
    Data(Unsent),
    /// Data that is long, and in a segment that cannot be withdrawn.
    Bulk(Unsent),
    Outcome(Option<Refusal>),
}

pub struct Operations {
    pub ledger: Ledger,
    gets: VecDeque<Get>,
    /// The sum of `remaining` over `gets`.
    awaited: usize,
    wanted: VecDeque<Wanted>,
    /// The datagram after the last one that carries data for a get.
    served_end: Option<Sequence>,
    /// The leading parts of a message.
    partial: Vec<u8>,
    /// Why a part of the put that the next `Confirm` asks about was not applied.
    refusal: Option<Refusal>,
}

impl Operations {
    pub fn new(ledger: Ledger) -> Operations {
        let (gets, wanted) = (VecDeque::new(), VecDeque::new());
        Operations { ledger, gets, awaited: 0, wanted, served_end: None, partial: Vec::new(), refusal: None }
    }

    pub fn awaits_data(&self) -> bool {
        !self.gets.is_empty()
    }

    /// Whether the peer waits for answers that have yet to be queued.
    pub fn has_unsent(&self) -> bool {
        !self.wanted.is_empty()
    }

    pub fn is_idle(&self) -> bool {
        self.gets.is_empty() && self.wanted.is_empty() && self.partial.is_empty() && self.refusal.is_none()
    }

    pub fn stream(&self, outbound: &Outbound) -> Stream {
        let before_gets = self.gets.front().map_or(u64::MAX, |get| get.operation - 1);
        Stream { issued: self.ledger.issued, completed: outbound.acknowledged.min(before_gets) }
    }

    #[inline]
    pub fn send(&mut self, message: Outgoing<'_>, outbound: &mut Outbound, pool: &mut Pool) {
        let Outgoing { class, tag, mut body, mut trailer } = message;
        let total = message.len();
        self.ledger.spent[class as usize] += inbox::cost(total);
        loop {
            let remaining = body.len() + trailer.len();
            let (datagram, room) = outbound.open(wire::MESSAGE_HEAD + remaining.min(UNDIVIDED), pool);
            let length = remaining.min(room - wire::MESSAGE_HEAD);
            let of_body = length.min(body.len());
            datagram.extend_from_slice(&wire::message_head(class, tag, total, length));
            datagram.extend_from_slice(&body[..of_body]);
            datagram.extend_from_slice(&trailer[..length - of_body]);
            if length == remaining {
                return;
            }
            (body, trailer) = (&body[of_body..], &trailer[length - of_body..]);
        }
    }

    /// Copies the first part of a put into at most `datagrams` datagrams, and returns its length.
    ///
    /// # Safety
    /// `source` is readable for `length` bytes.
    #[inline]
    pub unsafe fn put(
        &mut self,
        (segment, offset): (u32, u64),
        (source, length): (*const u8, usize),
        datagrams: usize,
        outbound: &mut Outbound,
        pool: &mut Pool,
    ) -> usize {
        self.ledger.issued += 1;
        let mut done = 0;
        for count in 1.. {
            let (at, remaining) = (offset + done as u64, length - done);
            let (datagram, room) = outbound.open(wire::PUT_HEAD + remaining.min(UNDIVIDED), pool);
            let part = part(at, remaining, room - wire::PUT_HEAD);
            datagram.extend_from_slice(&wire::put_head(segment, at, part));
            // SAFETY: `done + part <= length`.
            unsafe { append(datagram, source.add(done), part) };
            done += part;
            if done == length || count == datagrams {
                outbound.end_operation(self.ledger.issued, true);
                break;
            }
        }
        done
    }

    /// Queues a put whose source is not copied.
    ///
    /// # Safety
    /// As for [`Outbound::lend`].
    pub unsafe fn put_lent(&mut self, data: Lent, outbound: &mut Outbound, pool: &mut Pool) {
        self.ledger.issued += 1;
        // SAFETY: the caller's promise.
        unsafe { outbound.lend(data, usize::MAX, pool) };
        outbound.end_operation(self.ledger.issued, true);
    }

    /// Keeps the put that was just queued from completing until its target has said whether it was applied.
    #[cold]
    pub fn confirm(&mut self, outbound: &mut Outbound, pool: &mut Pool) {
        self.gets.push_back(Get {
            rest: Unfilled { target: std::ptr::null_mut(), remaining: 0 },
            operation: self.ledger.issued,
        });
        outbound.append(&wire::CONFIRM_FRAME, pool);
    }

    pub fn may_get(&self) -> bool {
        self.gets.len() < MAX_GETS
    }

    /// Asks for the first part of a range, and returns its length.
    ///
    /// # Safety
    /// `target` is writable for `length` bytes until the get completes or `self` is dropped.
    #[inline]
    pub unsafe fn get(
        &mut self,
        (segment, offset): (u32, u64),
        (target, length): (*mut u8, usize),
        outbound: &mut Outbound,
        pool: &mut Pool,
    ) -> usize {
        let length = length.min(MAX_GET_LENGTH);
        self.ledger.issued += 1;
        self.gets.push_back(Get { rest: Unfilled { target, remaining: length }, operation: self.ledger.issued });
        self.awaited += length;
        outbound.append(&wire::get_frame(segment, offset, length as u32), pool);
        outbound.end_operation(self.ledger.issued, false);
        length
    }

    /// Queues a train of data for the peer's gets, once the last such train has left. So neither they nor this
    /// rank's own operations can starve the other. Returns whether it queued any.
    #[inline]
    pub fn serve(&mut self, outbound: &mut Outbound, shared: &mut Shared, memory: &impl Memory) -> bool {
        self.served_end = self.served_end.filter(|end| end.since(outbound.sent_end()) > 0);
        if self.wanted.is_empty() || self.served_end.is_some() {
            return false;
        }
        let Some(datagrams) = shared.allowance(outbound, SERVING_BUDGET) else { return false };
        let end = outbound.queued_end().plus(datagrams);
        while let Some(wanted) = self.wanted.front_mut() {
            let found = match wanted {
                Wanted::Bulk(unsent) => {
                    let source = unsent.locate(memory).expect("`check` found it, and the segment stays");
                    let data = Lent { source, length: unsent.remaining as u32, segment: None, offset: unsent.offset };
                    // SAFETY: `Memory` vouches for the range.
                    if unsent.advance(unsafe { outbound.lend(data, datagrams, &mut shared.outgoing) }) {
                        self.wanted.pop_front();
                    }
                    break;
                }
                Wanted::Data(unsent) => unsent.locate(memory).map(|source| (source, unsent)).map_err(Some),
                Wanted::Outcome(refusal) => Err(*refusal),
            };
            let (source, unsent) = match found {
                Ok(found) => found,
                Err(refusal) => {
                    match refusal {
                        Some(refusal) => outbound.append(&wire::refused_frame(refusal), &mut shared.outgoing),
                        None => outbound.append(&wire::CONFIRMED_FRAME, &mut shared.outgoing),
                    }
                    self.wanted.pop_front();
                    continue;
                }
            };
            let (datagram, room) =
                outbound.open(wire::DATA_HEAD + unsent.remaining.min(UNDIVIDED), &mut shared.outgoing);
            let part = part(unsent.offset, unsent.remaining, room - wire::DATA_HEAD);
            datagram.extend_from_slice(&wire::data_head(part));
            // SAFETY: `Memory` vouches for the range.
            unsafe { append(datagram, source, part) };
            if unsent.advance(part) {
                self.wanted.pop_front();
            }
            if room - part < 2 * UNDIVIDED && outbound.queued_end().since(end) >= 0 {
                break;
            }
        }
        self.served_end = Some(outbound.queued_end());
        true
    }

    /// Whether every frame of the next datagram can be applied, so that a bad datagram has no effect at all.
    pub fn check(&self, frames: &[u8], credit: u32, memory: &impl Memory) -> Result<(), Reject> {
        let Ledger { mut spent, mut charged, .. } = self.ledger;
        let (mut partial, mut awaited, mut wanted) = (self.partial.len(), self.awaited, self.wanted.len());
        let inside = |segment, offset, length| check_range(memory, segment, offset, length);
        let mut frames = Frames(frames);
        while let Some(frame) = frames.read()? {
            let valid = match frame {
                Frame::Message { class, total, bytes, .. } => {
                    let total = usize::from(total);
                    let has_credit = charged[class as usize] + inbox::cost(total.min(COVERED_MESSAGE)) <= credit;
                    partial += bytes.len();
                    if partial == total {
                        charged[class as usize] += inbox::cost(std::mem::take(&mut partial));
                    }
                    partial <= total && total <= MAX_MESSAGE && has_credit
                }
                Frame::Put { segment, offset, bytes } => inside(segment, offset, bytes.len()).map(|()| true)?,
                Frame::Get { segment, offset, length } => {
                    inside(segment, offset, length as usize)?;
                    wanted += 1;
                    wanted <= MAX_GETS && length > 0
                }
                Frame::Data { bytes } => awaited.checked_sub(bytes.len()).map(|rest| awaited = rest).is_some(),
                Frame::Credit { class, amount } => {
                    spent[class as usize].checked_sub(amount).map(|rest| spent[class as usize] = rest).is_some()
                }
                Frame::Confirm => {
                    wanted += 1;
                    wanted <= MAX_GETS
                }
                Frame::Outcome(_) => !self.gets.is_empty(),
            };
            if !valid {
                return Err(Reject::Malformed);
            }
        }
        Ok(())
    }

    /// Applies frames that have passed `check`.
    pub fn apply(&mut self, source: usize, frames: &[u8], shared: &mut Shared, memory: &impl Memory) {
        let mut frames = Frames(frames);
        while let Ok(Some(frame)) = frames.read() {
            match frame {
                Frame::Message { class, tag, total, bytes } => {
                    let divided = bytes.len() < total.into();
                    if divided {
                        self.partial.extend_from_slice(bytes);
                    }
                    let whole = if divided { &self.partial[..] } else { bytes };
                    if whole.len() == usize::from(total) {
                        shared.inboxes[class as usize].push(source, tag, whole);
                        self.ledger.charged[class as usize] += inbox::cost(whole.len());
                        self.partial.clear();
                    }
                }
                Frame::Put { segment, offset, bytes } => {
                    if let Err(refusal) = memory.write(segment, offset, bytes) {
                        self.refusal = Some(refusal);
                    }
                }
                Frame::Get { segment, offset, length } => {
                    let unsent = Unsent { segment, offset, remaining: length as usize };
                    let is_bulk = unsent.remaining >= *LENT.start() && !is_lone(segment);
                    self.wanted.push_back(if is_bulk { Wanted::Bulk(unsent) } else { Wanted::Data(unsent) });
                }
                Frame::Confirm => self.wanted.push_back(Wanted::Outcome(self.refusal.take())),
                Frame::Outcome(refusal) => {
                    if let Some(Get { rest: Unfilled { remaining, .. }, operation }) = self.gets.pop_front() {
                        self.awaited -= remaining;
                        // A get that ends without its data has failed, whatever the peer says.
                        let refusal = refusal.or((remaining > 0).then(|| Refusal::new(0, true)));
                        refusal.inspect(|&refusal| shared.refusals.record(source, operation, refusal));
                    }
                }
                Frame::Data { bytes } => self.fill_gets(bytes),
                Frame::Credit { class, amount } => self.ledger.spent[class as usize] -= amount,
            }
        }
    }

    #[inline]
    fn fill_gets(&mut self, mut bytes: &[u8]) {
        while let Some(get) = self.gets.front_mut().filter(|get| !bytes.is_empty() && get.rest.remaining > 0) {
            // SAFETY: the get is not complete.
            let length = unsafe { get.rest.fill(bytes) };
            (self.awaited, bytes) = (self.awaited - length, &bytes[length..]);
            if get.rest.remaining == 0 {
                self.gets.pop_front();
            }
        }
    }
}

/// The part of `check` that can be made before a datagram's turn: its frames are whole, and inside the segments.
pub fn check_early(frames: &[u8], memory: &impl Memory) -> Result<(), Reject> {
    let mut frames = Frames(frames);
    while let Some(frame) = frames.read()? {
        let (segment, offset, length) = match frame {
            Frame::Put { segment, offset, bytes } => (segment, offset, bytes.len()),
            Frame::Get { segment, offset, length } => (segment, offset, length as usize),
            _ => continue,
        };
        check_range(memory, segment, offset, length)?;
    }
    Ok(())
}

/// No rank leaves an attached segment. One that misses a lone segment may not know better, and is told so in its turn.
#[inline]
fn check_range(memory: &impl Memory, segment: u32, offset: u64, length: usize) -> Result<(), Reject> {
    let is_plausible = is_lone(segment) || memory.locate(segment, offset, length).is_some();
    if is_plausible { Ok(()) } else { Err(Reject::OutOfBounds) }
}
