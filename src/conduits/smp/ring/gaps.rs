//! Passing senders that have stalled between their claim and its publication, such as preempted ones.
//!
//! Such a claim is a **gap**. The receiver delivers what lies behind it, and moves the tail over its slot and lines on
//! each lap, so that other senders go on for as long as it lasts. Senders do nothing for this.
//!
//! Order holds. If one send ended before another began, it was published first. So after the receiver has seen a
//! message published, it looks at the earlier gaps again, and delivers those that have filled first.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};

use super::{Cursor, HAS_GAPS, HELD, LAP, Label, Message, Ring, Run, SLOTS, stamp};
use crate::conduits::conduit::Polled;

/// A ring's gaps, in the order of their claims. They are the receiver's own, and not in shared memory.
#[derive(Clone, Default)]
pub(in crate::conduits::smp) struct Gaps(Vec<Gap>);

#[derive(Clone, Copy)]
struct Gap {
    /// The count at which it was claimed.
    claim: u32,
    /// Its slot's count on the latest lap that has passed it.
    slot: u32,
    /// Likewise, the lines that it may have claimed. Only its header will tell exactly.
    lines: Run,
}

impl Ring {
    /// Looks whether the next claim is unpublished and holds up others, and says whether the ring has gaps. It reads
    /// the senders' cache line, so it is for a receiver that has found nothing for a while.
    pub fn find_gaps(&self) -> bool {
        let head = Cursor::unpack(self.receiver.head.load(Acquire));
        if self.peek().is_none() && self.claimed().wrapping_sub(head.slot) > 1 {
            let _ = self.receiving.compare_exchange(0, HAS_GAPS, SeqCst, Relaxed);
        }
        self.has_gaps()
    }

    #[inline]
    pub fn has_gaps(&self) -> bool {
        self.receiving.load(SeqCst) & HAS_GAPS != 0
    }

    /// [`drain`](Ring::drain) for a ring that has gaps. It may make room without delivering anything.
    pub fn drain_past_gaps(&self, gaps: &mut Gaps, deliver: &mut dyn FnMut(Label, &[u8])) -> Polled {
        if self.receiving.compare_exchange(HAS_GAPS, HAS_GAPS | HELD, Acquire, Relaxed).is_err() {
            return Polled::Contended;
        }
        let mut polled = Polled::Idle;
        let mut deliver = |message: Message<'_>| {
            polled = Polled::Progress;
            deliver(message.label, message.bytes);
        };
        let head = Cursor::unpack(self.receiver.head.load(Relaxed));
        let tail = Cursor::unpack(self.senders.tail.load(Acquire));
        // The end of the last message's lines. Gaps that are found after it start there.
        let mut line = head.line;
        for count in (0..tail.slot.wrapping_sub(head.slot)).map(|ahead| head.slot.wrapping_add(ahead)) {
            let Some(message) = self.published(count) else {
                gaps.0.push(Gap { claim: count, slot: count, lines: Run { start: line, end: tail.line } });
                continue;
            };
            self.deliver_filled(gaps, &mut deliver);
            if let Some(run) = message.run {
                gaps.0.iter_mut().filter(|gap| gap.lines.start == line && gap.lines.end == tail.line).for_each(|gap| {
                    gap.lines.end = run.start;
                });
                line = run.end;
            }
            deliver(message);
        }
        self.deliver_filled(gaps, &mut deliver);

        let head = self.move_tail_over(gaps, tail);
        let floor = gaps.floor(head).pack();
        self.receiver.first_gap.store(gaps.0.first().map_or(head.slot, |gap| gap.claim), Release);
        self.receiver.head.store(head.pack(), Release);
        self.receiver.floor.store(floor, Release);
        // Counts grow here without any claim, and this one must never come to look recent by wrapping around.
        if self.senders.known_floor.load(Relaxed) != floor {
            self.senders.known_floor.store(floor, Release);
        }
        self.receiving.store(if gaps.0.is_empty() { 0 } else { HAS_GAPS }, Release);
        polled
    }

    fn deliver_filled(&self, gaps: &mut Gaps, deliver: &mut impl FnMut(Message<'_>)) {
        let first_filled =
            |gaps: &[Gap]| gaps.iter().enumerate().find_map(|(index, gap)| Some((index, self.published(gap.claim)?)));
        while let Some(mut found) = first_filled(&gaps.0) {
            while let Some(earlier) = first_filled(&gaps.0[..found.0]) {
                found = earlier;
            }
            let gap = gaps.0.remove(found.0);
            deliver(found.1);
            // The stamp of the lap that the gap began on could be mistaken for that of the next one.
            self.slot(gap.slot).header.store(stamp(gap.slot).into(), Relaxed);
        }
    }

    /// Makes room if senders have come round to a gap, and gives the new tail. Every claim before `tail` is delivered,
    /// or is a gap.
    fn move_tail_over(&self, gaps: &mut Gaps, tail: Cursor) -> Cursor {
        let lacks_lines = self.senders.lacks_lines.load(Relaxed) && self.senders.lacks_lines.swap(false, Relaxed);
        let mut passed = gaps.clone();
        let line = if lacks_lines { passed.pass_lines(tail.line) } else { tail.line };
        let moved = Cursor { slot: passed.pass_slots(tail.slot), line };
        let is_moved = moved.pack() != tail.pack()
            && self.senders.tail.compare_exchange(tail.pack(), moved.pack(), AcqRel, Relaxed).is_ok();
        if !is_moved {
            return tail;
        }
        *gaps = passed;
        moved
    }
}

impl Gaps {
    /// The oldest slot and line that a gap holds.
    fn floor(&self, head: Cursor) -> Cursor {
        let slots = self.0.iter().map(|gap| head.slot.wrapping_sub(gap.slot));
        let lines = self.0.iter().filter(|gap| gap.has_lines()).map(|gap| head.line.wrapping_sub(gap.lines.start));
        let (slots, lines) = (slots.max().unwrap_or(0), lines.max().unwrap_or(0));
        Cursor { slot: head.slot.wrapping_sub(slots), line: head.line.wrapping_sub(lines) }
    }

    /// Steps over the gaps whose slots come next.
    fn pass_slots(&mut self, mut tail: u32) -> u32 {
        for _ in 0..self.0.len() {
            let Some(gap) = self.0.iter_mut().find(|gap| tail.wrapping_sub(gap.slot) == SLOTS) else { break };
            gap.slot = tail;
            tail = tail.wrapping_add(1);
        }
        tail
    }

    /// Goes to the end of the next gap's lines, and on past those that overlap them.
    fn pass_lines(&mut self, tail: u32) -> u32 {
        // How far ahead of the tail a line comes round again.
        let ahead = |line: u32| line.wrapping_add(LAP).wrapping_sub(tail);
        let mut gaps: Vec<&mut Gap> = self.0.iter_mut().filter(|gap| gap.has_lines()).collect();
        gaps.sort_unstable_by_key(|gap| ahead(gap.lines.start));
        let mut distance = gaps.first().map_or(0, |gap| ahead(gap.lines.start));
        for Gap { lines, .. } in gaps {
            if ahead(lines.start) <= distance {
                distance = distance.max(ahead(lines.end));
                *lines = Run { start: lines.start.wrapping_add(LAP), end: lines.end.wrapping_add(LAP) };
            }
        }
        tail.wrapping_add(distance)
    }
}

impl Gap {
    fn has_lines(&self) -> bool {
        self.lines.start != self.lines.end
    }
}
