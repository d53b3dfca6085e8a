//! All that a collective's state machine sees of the world. A channel is the real one, and tests simulate another.

use std::future::poll_fn;
use std::task::Poll;

use super::gate::{Group, Stage};
use super::{Claim, PutRoute, Roster, Source};

/// An ordered stream of messages within a team.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Route {
    /// Between this member and the one with this rank.
    Direct(usize),
    /// From the member with this rank to all others on its node.
    Shared(usize),
}

/// No method waits. Everything concerns the member's current collective.
pub(crate) trait Port {
    fn roster(&self) -> &Roster;

    /// The most bytes of data in a note, or in a message beside a claim. It is the same on every member.
    fn note_room(&self) -> usize;

    /// Writes the note of a seat on this node: the member's own, or that of a group which it has just merged.
    fn post_note(&self, seat: usize, claim: Claim, bytes: Source<'_>);

    /// The note of a seat on this node, once it has been posted.
    fn note(&self, seat: usize) -> Option<(Claim, Source<'_>)>;

    /// Wakes the members of this node, for one that waits for a note and not at the gate.
    fn wake_node(&self);

    /// Counts one of a group's parts in. The last gets `Some`, which says whether any of them has a note.
    fn count_in(&self, group: Group, has_note: bool) -> Option<bool>;

    /// Moves the node's gate on, and wakes whoever waits for that. `has_note` says that seat 0 has the node's note.
    fn set_stage(&self, stage: Stage, has_note: bool);

    /// `Some` while the gate is at this stage, with its `has_note`.
    fn is_at(&self, stage: Stage) -> Option<bool>;

    /// For statistics: `used` gives the bytes of a note that the member with a rank will use.
    fn count_note(&self, _used: impl Fn(usize) -> usize) {}

    /// The most bytes in one message. It is the same at both ends.
    fn piece(&self, route: Route) -> usize;

    /// The way to put `length` bytes instead of sending them, if that is faster. Both ends get the same answer.
    fn put_route(&self, _route: Route, _length: usize) -> Option<PutRoute<'_>> {
        None
    }

    /// Sends a message that is not empty, if there is room. Messages to different members may compete for room.
    fn try_send(&self, route: Route, bytes: Source<'_>) -> bool;

    /// Hands `take` the next message, if it has come.
    fn try_receive(&self, route: Route, take: impl FnOnce(Source<'_>)) -> bool;
}

pub(crate) fn until<T>(mut ready: impl FnMut() -> Option<T>) -> impl Future<Output = T> {
    poll_fn(move |_| ready().map_or(Poll::Pending, Poll::Ready))
}

pub(crate) fn receive_one(
    port: &impl Port,
    route: Route,
    mut take: impl FnMut(Source<'_>),
) -> impl Future<Output = ()> {
    until(move || port.try_receive(route, &mut take).then_some(()))
}
