//! Events: the completion of puts and gets.

use std::ops::RangeInclusive;

use crate::base::lane::{Lane, MAX_RANKS_WITH_LANES};
use crate::base::segments::is_lone;
use crate::conduits::conduit::Stream;

// From the lowest bit up: five flags, the peer's rank plus one, and the low bits of the sequence number. The top bit
// stays clear.
const PENDING: u64 = 1;
const NATIVE: u64 = 2;
/// The operation is on exposed memory, so its target may refuse it.
const REFUSABLE: u64 = 4;
/// The event also reports the refusal of any later operation in its stream.
const ONWARD: u64 = 8;
/// The lane is not the first. It lies in the top bits of the peer's field, which a job with lanes does not need.
const HAS_LANE: u64 = 16;
const PEER_SHIFT: u32 = 5;
const LANE_SHIFT: u32 = PEER_SHIFT + MAX_RANKS_WITH_LANES.ilog2();
const SEQUENCE_SHIFT: u32 = 29;
const SEQUENCE_MASK: u64 = u64::MAX >> (SEQUENCE_SHIFT + 1);

/// The completion of a put or get. It is one word that owns nothing: copy it, hand it to another thread, or drop it.
///
/// ```
/// let job = farside::init()?;
/// let numbers = job.alloc::<u32>(2)?.on(0);
/// let events = [job.start_put(numbers.at(0), &[1])?, job.start_put(numbers.at(1), &[2])?];
/// job.wait_all(&events)?;
/// # job.finalize()?;
/// # Ok::<(), farside::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Event(u64);

impl Event {
    /// An event that has already happened, as every transfer with a mapped peer has.
    pub const COMPLETE: Event = Event(0);

    /// The event as a word, for a foreign caller: 0 if it is [`COMPLETE`](Event::COMPLETE), and otherwise odd and
    /// greater than 1, with its top bit clear. So the word can share a field with aligned pointers and a flag.
    #[inline]
    pub const fn to_bits(self) -> u64 {
        self.0
    }

    /// The event that [`to_bits`](Event::to_bits) came from. Waiting for any other word does no harm.
    #[inline]
    pub const fn from_bits(bits: u64) -> Event {
        Event(bits)
    }

    /// Operation `sequence` of the lane's stream to `peer`: the conduit's if `native`, else the relay's.
    #[inline]
    pub(super) fn new(lane: Lane, peer: usize, native: bool, sequence: u64) -> Event {
        let lane = if lane == Lane::FIRST { 0 } else { (lane.index() as u64) << LANE_SHIFT | HAS_LANE };
        let stream = lane | (peer as u64 + 1) << PEER_SHIFT | if native { NATIVE } else { 0 } | PENDING;
        Event((sequence & SEQUENCE_MASK) << SEQUENCE_SHIFT | stream)
    }

    /// The same event, of an operation on this segment.
    #[inline]
    pub(super) fn in_segment(self, segment: u32) -> Event {
        Event(self.0 | if is_lone(segment) { REFUSABLE } else { 0 })
    }

    #[inline]
    pub(super) fn is_refusable(self) -> bool {
        self.0 & REFUSABLE != 0
    }

    pub(super) fn onward(self) -> Event {
        Event(self.0 | ONWARD)
    }

    #[inline]
    pub(super) fn is_native(self) -> bool {
        self.0 & NATIVE != 0
    }

    /// Equal for the events of one stream.
    #[inline]
    pub(super) fn stream(self) -> u64 {
        self.0 & ((1 << SEQUENCE_SHIFT) - 1)
    }

    #[inline]
    pub(super) fn sequence(self) -> u64 {
        self.0 >> SEQUENCE_SHIFT
    }

    /// Of two events in one stream, the one whose completion implies the other's.
    #[inline]
    pub(super) fn later(self, other: Event) -> Event {
        if other.sequence().wrapping_sub(self.sequence()) & SEQUENCE_MASK <= SEQUENCE_MASK / 2 { other } else { self }
    }

    #[inline]
    pub(super) fn peer(self) -> usize {
        let end = if self.0 & HAS_LANE == 0 { SEQUENCE_SHIFT } else { LANE_SHIFT };
        (((self.0 & ((1 << end) - 1)) >> PEER_SHIFT) as usize).wrapping_sub(1)
    }

    #[inline]
    pub(super) fn lane(self) -> Lane {
        if self.0 & HAS_LANE == 0 { Lane::FIRST } else { Lane::at((self.0 >> LANE_SHIFT) as usize) }
    }

    /// The whole numbers of the completed operations whose refusal it reports.
    pub(super) fn covers(self, Stream { completed, .. }: Stream) -> Option<RangeInclusive<u64>> {
        let first = completed.checked_sub(completed.wrapping_sub(self.sequence()) & SEQUENCE_MASK)?;
        Some(first..=if self.0 & ONWARD == 0 { first } else { completed })
    }

    /// The operation's whole number, if it is outstanding. An event so old that its bits have come round again waits
    /// for a later operation, which is harmless.
    #[inline]
    pub(super) fn outstanding_in(self, Stream { issued, completed }: Stream) -> Option<u64> {
        let ahead = self.sequence().wrapping_sub(completed + 1) & SEQUENCE_MASK;
        (ahead < issued.saturating_sub(completed)).then(|| completed + 1 + ahead)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_keeps_its_lane_and_peer_at_the_limits() {
        for (lane, peer) in [(0, 0), (0, (1 << 24) - 2), (1, 0), (31, MAX_RANKS_WITH_LANES - 2)] {
            let event = Event::new(Lane::at(lane), peer, true, u64::MAX);
            assert_eq!((event.lane().index(), event.peer(), event.to_bits() >> 63), (lane, peer, 0));
        }
    }

    #[test]
    fn an_event_is_outstanding_only_inside_its_window_even_across_a_wrap() {
        let stream = Stream { completed: SEQUENCE_MASK - 1, issued: SEQUENCE_MASK + 2 };
        for sequence in SEQUENCE_MASK - 3..SEQUENCE_MASK + 5 {
            let expected = (stream.completed < sequence && sequence <= stream.issued).then_some(sequence);
            assert_eq!(Event::new(Lane::FIRST, 9, true, sequence).outstanding_in(stream), expected);
        }
        let (early, late) =
            (Event::new(Lane::FIRST, 9, true, SEQUENCE_MASK), Event::new(Lane::FIRST, 9, true, SEQUENCE_MASK + 1));
        assert_eq!((early.later(late), late.later(early)), (late, late));
    }
}
