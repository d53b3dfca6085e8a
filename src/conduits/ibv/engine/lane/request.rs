//! A request as a connection keeps it until it completes, and what to do with it when the connection has failed.

use std::sync::Arc;

use crate::base::settings::ibv::MAX_INLINE;
use crate::conduits::conduit::NicOp;
use crate::conduits::ibv::engine::regions::{Keys, RemoteSegment};
use crate::conduits::ibv::verbs::Region;

#[derive(Clone, Copy, Debug)]
pub enum Operation {
    Put,
    Get,
    Atomic(NicOp),
    /// A message or a notice, with its immediate data.
    Send(u32),
    /// Nothing but a fence.
    Fence,
}

/// What a request keeps until it completes.
pub enum Held {
    /// Its memory is the caller's, or is never given back.
    Nothing,
    /// A copy of bytes that travel inline.
    Inline(Box<[u8; MAX_INLINE]>),
    /// The index of a bounce buffer.
    Bounce(u32),
    /// The buffer of a get or an atomic, and where its bytes belong.
    Landing(u32, usize),
    /// The caller's memory, registered for this request on one rail.
    Registration(Box<Region>),
}

/// Everything that is needed to post it, on any path to its peer, and more than once.
pub struct Request {
    pub operation: Operation,
    pub peer: u32,
    /// Its number in its stream, or 0 if it is no transfer.
    pub sequence: u64,
    pub local: usize,
    pub length: u32,
    pub local_keys: Keys,
    pub held: Held,
    pub segment: u32,
    pub lone: Option<Arc<RemoteSegment>>,
    pub remote: u64,
    /// These two depend on the path.
    pub remote_key: u32,
    pub remote_queue: u32,
    /// It is a piece of a large transfer, and may take another path than the rest of its stream.
    pub is_stripe: bool,
    /// It was posted with a fence behind it.
    pub is_fenced: bool,
}

impl Request {
    #[inline(always)]
    pub fn new(operation: Operation, peer: usize) -> Request {
        Request {
            operation,
            peer: peer as u32,
            sequence: 0,
            local: 0,
            length: 0,
            local_keys: Keys::default(),
            held: Held::Nothing,
            segment: 0,
            lone: None,
            remote: 0,
            remote_key: 0,
            remote_queue: 0,
            is_stripe: false,
            is_fenced: false,
        }
    }

    /// The packet numbers that it takes, without its fence. A read takes one for each packet of its answer.
    #[inline]
    pub fn packets(&self, mtu: u32) -> u32 {
        match self.operation {
            Operation::Fence => 0,
            _ => self.length.div_ceil(mtu),
        }
    }

    /// What a failure has left of a posted request.
    ///
    /// `is_acknowledged` says that it came before the first request that ended in error. `taken` is how many of its
    /// packets, or later ones, the responder had taken when it stopped, if that is known.
    pub fn fate(&self, is_acknowledged: bool, taken: Option<u32>, mtu: u32) -> Fate {
        let is_whole = taken.map(|taken| taken >= self.packets(mtu));
        let wants_answer = matches!(self.held, Held::Landing(..));
        match (self.operation, is_whole) {
            (Operation::Fence, _) => Fate::Done,
            // Reading again changes nothing, and one device reports reads as done that are not.
            (Operation::Get, _) => Fate::Repeat { skip: 0 },
            _ if is_acknowledged => Fate::Done,
            (Operation::Atomic(NicOp::Add(0)), _) => Fate::Repeat { skip: 0 },
            (Operation::Atomic(_), Some(true)) if wants_answer => Fate::AnswerLost,
            (_, Some(true)) => Fate::Done,
            (Operation::Put, Some(false)) => Fate::Repeat { skip: taken.unwrap_or(0) * mtu },
            (_, Some(false)) => Fate::Repeat { skip: 0 },
            (_, None) => Fate::Unknown,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Done,
    /// It is to be posted again, without the first bytes of a put, which are in place.
    Repeat {
        skip: u32,
    },
    /// An atomic has been performed, and nobody knows the old value.
    AnswerLost,
    /// It may or may not have been performed.
    Unknown,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fate(operation: Operation, length: u32, taken: Option<u32>) -> Fate {
        Request { length, ..Request::new(operation, 0) }.fate(false, taken, 1024)
    }

    #[test]
    fn a_put_goes_on_from_the_first_packet_that_was_not_taken_and_a_message_starts_again() {
        let fates = |operation| [0, 2, 3].map(|taken| fate(operation, 2049, Some(taken)));
        assert_eq!(fates(Operation::Put), [Fate::Repeat { skip: 0 }, Fate::Repeat { skip: 2048 }, Fate::Done]);
        assert_eq!(fates(Operation::Send(0)), [Fate::Repeat { skip: 0 }, Fate::Repeat { skip: 0 }, Fate::Done]);
    }

    #[test]
    fn without_the_responders_count_only_what_changes_nothing_is_repeated() {
        for operation in [Operation::Put, Operation::Send(0), Operation::Atomic(NicOp::Add(1))] {
            assert_eq!(fate(operation, 8, None), Fate::Unknown);
        }
        for operation in [Operation::Get, Operation::Atomic(NicOp::Add(0))] {
            assert_eq!(fate(operation, 8, None), Fate::Repeat { skip: 0 });
        }
    }
}
