//! Small pieces, packed many to an internal message.
//!
//! A put's message is a sequence of [`Run`]s, each followed by its bytes; a get's has only the runs, and is answered by
//! all their bytes in one message. Both end with the segment's index, and are one operation of the relay's stream.

use bytemuck::{Pod, Zeroable};

use super::rows::{Row, Side, copy_chunks};
use crate::base::address_space::{ADDRESS_SPACE, Access};
use crate::base::error::Result;
use crate::base::segments::SegmentTable;
use crate::core::engine::Letter;
use crate::core::transfer::relay::{Answer, Answered, tag};
use crate::core::transfer::{Direction, Event, Rma};

/// Part of a row at its remote end. The stride is left out of a message if the count is 1.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct Run {
    offset: u64,
    chunk: u16,
    count: u16,
    stride: i64,
}

const SHORT_RUN: usize = size_of::<Run>() - size_of::<i64>();

/// Where the bytes of one run go, when a get is answered.
#[derive(Clone, Copy)]
pub(in crate::core) struct Landing {
    pub local: Side,
    pub chunk: usize,
    pub count: usize,
}

/// Fills messages to one segment of one rank, and sends each when it is full.
pub(super) struct Packer<'a> {
    rma: &'a Rma,
    rank: usize,
    segment: u32,
    direction: Direction,
    message: Vec<u8>,
    landings: Vec<Landing>,
    /// The bytes that the message has room for. A get's runs and answer share it too.
    room: usize,
    latest: Event,
}

impl<'a> Packer<'a> {
    pub fn new(rma: &'a Rma, rank: usize, segment: u32, direction: Direction) -> Packer<'a> {
        let (message, landings, room) = (Vec::new(), Vec::new(), capacity(rma));
        Packer { rma, rank, segment, direction, message, landings, room, latest: Event::COMPLETE }
    }

    /// # Safety
    /// The row's local side is readable now for a put. For a get it is writable until the event has happened or a wait
    /// has failed.
    #[track_caller]
    pub unsafe fn add(&mut self, row: Row) -> Result<()> {
        let most = capacity(self.rma) - size_of::<Run>();
        for skip in (0..row.chunk).step_by(most) {
            let shift = |side: Side| Side { start: side.start.wrapping_add(skip), ..side };
            let mut rest =
                Row { local: shift(row.local), remote: shift(row.remote), chunk: most.min(row.chunk - skip), ..row };
            while rest.count > 0 {
                let count = (self.room.saturating_sub(size_of::<Run>()) / rest.chunk).min(rest.count);
                // SAFETY: the caller's promise.
                unsafe { if count == 0 { self.send()? } else { self.append(Row { count, ..rest }) } };
                rest = Row {
                    local: rest.local.skip(count),
                    remote: rest.remote.skip(count),
                    count: rest.count - count,
                    ..rest
                };
            }
        }
        Ok(())
    }

    /// Sends the rest, and gives the event of the whole.
    ///
    /// # Safety
    /// As for `add`.
    #[track_caller]
    pub unsafe fn finish(mut self) -> Result<Event> {
        // SAFETY: the caller's promise.
        unsafe { self.send() }.map(|()| self.latest)
    }

    unsafe fn append(&mut self, Row { local, remote, chunk, count }: Row) {
        let run =
            Run { offset: remote.start as u64, chunk: chunk as u16, count: count as u16, stride: remote.stride as i64 };
        let run = &bytemuck::bytes_of(&run)[..if count == 1 { SHORT_RUN } else { size_of::<Run>() }];
        self.message.extend_from_slice(run);
        self.room -= run.len() + chunk * count;
        if self.direction == Direction::Get {
            return self.landings.push(Landing { local, chunk, count });
        }
        self.message.reserve(chunk * count);
        let end = self.message.spare_capacity_mut().as_mut_ptr();
        // SAFETY: the caller vouches for the source, and the copy fills the bytes that were just reserved.
        unsafe {
            copy_chunks(Side::packed(end.cast(), chunk), local, chunk, count);
            self.message.set_len(self.message.len() + chunk * count);
        }
    }

    #[track_caller]
    unsafe fn send(&mut self) -> Result<()> {
        let trailer = &self.segment.to_ne_bytes();
        let (tag, answered) = match self.direction {
            Direction::Get => (tag::GATHER, Some(Answered::Scattered(std::mem::take(&mut self.landings).into()))),
            Direction::Put => (tag::SCATTER, None),
        };
        // SAFETY: the promise made to `add`.
        self.latest = unsafe {
            self.rma.issue((self.rank, self.segment), Letter { tag, body: &self.message, trailer }, answered)
        }?;
        self.message.clear();
        self.room = capacity(self.rma);
        Ok(())
    }
}

fn capacity(rma: &Rma) -> usize {
    (rma.engine.routes.max_message - size_of::<u32>()).min(u16::MAX.into())
}

/// The owner's side of a put. `None` if a run leaves the segment.
pub(in crate::core::transfer) fn scatter(segments: &SegmentTable, segment: u32, mut runs: &[u8]) -> Option<Answer> {
    while !runs.is_empty() {
        let Landing { local, chunk, count } = take_run(segments, &mut runs, segment, Access::Write)?;
        let data = runs.split_off(..chunk * count)?;
        // SAFETY: `take_run` has checked the segment's side, and `data` is long enough.
        unsafe { copy_chunks(local, Side::packed(data.as_ptr(), chunk), chunk, count) };
    }
    Some(Answer::Done)
}

/// The owner's side of a get, whose answer has at most `most` bytes.
pub(in crate::core::transfer) fn gather(
    segments: &SegmentTable,
    segment: u32,
    mut runs: &[u8],
    most: usize,
) -> Option<Answer> {
    let mut answer = Vec::new();
    while !runs.is_empty() {
        let Landing { local, chunk, count } = take_run(segments, &mut runs, segment, Access::Read)?;
        let start = answer.len();
        answer.resize(Some(start + chunk * count).filter(|&length| length <= most)?, 0);
        // SAFETY: `take_run` has checked the segment's side, and the answer has just grown by as much.
        unsafe { copy_chunks(Side::packed(answer[start..].as_mut_ptr(), chunk), local, chunk, count) };
    }
    Some(Answer::Bytes(answer))
}

/// Reads a run from the front of `runs`, and finds it in this rank's segment.
fn take_run(segments: &SegmentTable, runs: &mut &[u8], segment: u32, access: Access) -> Option<Landing> {
    let mut run = Run::zeroed();
    bytemuck::bytes_of_mut(&mut run)[..SHORT_RUN].copy_from_slice(runs.split_off(..SHORT_RUN)?);
    if run.count != 1 {
        run.stride = bytemuck::pod_read_unaligned(runs.split_off(..size_of::<i64>())?);
    }
    let (chunk, count) = (run.chunk.into(), run.count.into());
    let side = Side { start: run.offset as usize, stride: run.stride as isize };
    let span = side.span(chunk, count)?;
    if segment == ADDRESS_SPACE && side.stride.unsigned_abs() > chunk + 4096 {
        // There need be no memory between the chunks.
        (0..count).try_for_each(|index| segments.own_for(access, segment, side.at(index) as u64, chunk).map(drop))?;
        return Some(Landing { local: side, chunk, count });
    }
    let lowest = segments.own_for(access, segment, span.start as u64, span.len())?.expose_provenance();
    Some(Landing { local: Side { start: lowest + (side.start - span.start), ..side }, chunk, count })
}
