//! Links from one leader straight to another, so that a message between two hosts passes through no third.
//!
//! A link carries frames one way, and is opened when there is one to carry. A leader keeps only so many, and makes room
//! by closing the one that has been idle longest. The next link to that host is opened only after the other end has read
//! everything and hung up, which keeps frames in order. If a host cannot be reached, its frames go through the tree.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use crate::base::clock::Moment;
use crate::bootstrap::address::Place;
use crate::bootstrap::dial::Dial;
use crate::bootstrap::key::Key;
use crate::bootstrap::link::Link;
use crate::bootstrap::listener::Purpose;
use crate::bootstrap::placer::Reply;
use crate::bootstrap::poller::Poller;
use crate::bootstrap::poller::Ready;
use crate::bootstrap::tree::Frame;

/// The most links that a leader keeps in each direction. Tests use few, so that they close often.
const MOST_LINKS: usize = if cfg!(test) { 2 } else { 32 };
/// How long a leader has to accept a link.
const PATIENCE: Duration = Duration::from_secs(3);

pub(super) struct Shortcuts {
    rank: usize,
    key: Key,
    poller: Poller,
    /// The least recently used first, except that one that waits for a link keeps its turn.
    outgoing: VecDeque<Outgoing>,
    /// The oldest first, each with its leader and whether that has been asked to close it.
    incoming: VecDeque<(usize, Link, bool)>,
    unreachable: BTreeSet<usize>,
}

struct Outgoing {
    leader: usize,
    places: Vec<Place>,
    queue: Vec<Frame>,
    stage: Stage,
}

enum Stage {
    /// For room to open a link.
    Waiting,
    Dialling(Dial, Moment),
    /// The other leader may still drop the link, among too many callers.
    Entering(Link, Moment),
    Open(Link),
    Closing(Link),
    Failed,
}

impl Shortcuts {
    pub fn new(rank: usize, key: Key, poller: Poller) -> Shortcuts {
        let (outgoing, incoming, unreachable) = Default::default();
        Shortcuts { rank, key, poller, outgoing, incoming, unreachable }
    }

    /// Queues a frame for `leader`, or gives it back for the tree to carry.
    pub fn queue(&mut self, leader: usize, places: impl FnOnce() -> Vec<Place>, frame: Frame) -> Option<Frame> {
        if self.unreachable.contains(&leader) {
            return Some(frame);
        }
        let Some(index) = self.outgoing.iter().rposition(|route| route.leader == leader) else {
            self.outgoing.push_back(Outgoing { leader, places: places(), queue: vec![frame], stage: Stage::Waiting });
            return None;
        };
        self.outgoing[index].queue.push(frame);
        if matches!(self.outgoing[index].stage, Stage::Open(_)) {
            let route = self.outgoing.remove(index);
            self.outgoing.extend(route);
        }
        None
    }

    /// Opens, feeds and closes links. Returns, in order, the frames that the tree has to carry after all.
    pub fn advance(&mut self, ready: &Ready) -> Vec<Frame> {
        let mut routes = std::mem::take(&mut self.outgoing);
        routes.iter_mut().for_each(|route| while self.step(route, ready) {});
        let count = |is: fn(&Stage) -> bool| routes.iter().filter(|route| is(&route.stage)).count();
        let in_use = count(|stage| !matches!(stage, Stage::Waiting | Stage::Failed));
        let waiting = routes.iter().filter(|route| matches!(route.stage, Stage::Waiting) && !route.queue.is_empty());
        let mut room = MOST_LINKS.saturating_sub(in_use);
        let mut to_close = waiting.count().saturating_sub(room + count(|stage| matches!(stage, Stage::Closing(_))));
        for route in &mut routes {
            route.stage = match std::mem::replace(&mut route.stage, Stage::Failed) {
                Stage::Waiting if room > 0 && !route.queue.is_empty() => {
                    room -= 1;
                    self.dial(route, Moment::now() + PATIENCE)
                }
                Stage::Open(link) if to_close > 0 => {
                    to_close -= 1;
                    Stage::Closing(link)
                }
                stage => {
                    route.stage = stage;
                    continue;
                }
            };
            while self.step(route, ready) {}
        }
        let mut returned = Vec::new();
        for route in routes.iter_mut().filter(|route| matches!(route.stage, Stage::Failed)) {
            self.unreachable.insert(route.leader);
            returned.append(&mut route.queue);
        }
        routes.retain(|route| !route.queue.is_empty() || !matches!(route.stage, Stage::Waiting | Stage::Failed));
        self.outgoing = routes;
        // A link that has ended has left room, and nothing else would announce that.
        if self.outgoing.iter().filter(|route| !matches!(route.stage, Stage::Waiting)).count()
            < self.outgoing.len().min(MOST_LINKS)
        {
            returned.extend(self.advance(ready));
        }
        returned
    }

    fn dial(&self, route: &Outgoing, deadline: Moment) -> Stage {
        match deadline.has_passed() {
            true => Stage::Failed,
            false => Stage::Dialling(Dial::new(route.leader, route.places.clone()), deadline),
        }
    }

    /// Says whether the route has reached another stage.
    fn step(&self, route: &mut Outgoing, ready: &Ready) -> bool {
        let before = std::mem::discriminant(&route.stage);
        route.stage = match std::mem::replace(&mut route.stage, Stage::Failed) {
            Stage::Dialling(mut dial, deadline) => match dial.poll(&self.key, &self.poller) {
                None if deadline.has_passed() => Stage::Failed,
                None => Stage::Dialling(dial, deadline),
                Some(Ok((mut link, verified))) => verified
                    .enter(&mut link, self.rank, Purpose::Shortcut(self.rank))
                    .map_or(Stage::Failed, |()| Stage::Entering(link, deadline)),
                Some(Err(failures)) if failures.may_pass() => {
                    route.stage = self.dial(route, deadline);
                    return true;
                }
                Some(Err(_)) => Stage::Failed,
            },
            Stage::Entering(mut link, deadline) => match link.receive::<Reply>() {
                Ok(None) if deadline.has_passed() => Stage::Failed,
                Ok(None) => Stage::Entering(link, deadline),
                Ok(Some(_)) => Stage::Open(link),
                Err(_) => self.dial(route, deadline),
            },
            Stage::Open(mut link) => {
                route.queue.drain(..).for_each(|frame| link.queue(&frame));
                // The only frame that comes back asks for the link to be closed.
                match link.receive_if::<()>(ready) {
                    Ok(None) => Stage::Open(link),
                    Ok(Some(())) => Stage::Closing(link),
                    Err(_) => Stage::Failed,
                }
            }
            Stage::Closing(mut link) => {
                link.finish_sending();
                match std::iter::repeat_with(|| link.receive_if::<()>(ready)).find(|read| !matches!(read, Ok(Some(()))))
                {
                    Some(Ok(_)) => Stage::Closing(link),
                    _ => Stage::Waiting,
                }
            }
            stage @ (Stage::Waiting | Stage::Failed) => stage,
        };
        std::mem::discriminant(&route.stage) != before
    }

    pub fn accept(&mut self, leader: usize, mut link: Link) {
        link.send(&Reply::Adopted);
        self.incoming.push_back((leader, link, false));
        let excess = self.incoming.len().saturating_sub(MOST_LINKS);
        for (_, link, is_asked) in self.incoming.iter_mut().take(excess) {
            if !std::mem::replace(is_asked, true) {
                link.send(&());
            }
        }
    }

    /// The frames that have come from other leaders, each with its sender.
    pub fn receive(&mut self, ready: &Ready) -> Vec<(usize, Frame)> {
        let mut frames = Vec::new();
        self.incoming.retain_mut(|(leader, link, _)| {
            loop {
                match link.receive_if(ready) {
                    Ok(Some(frame)) => frames.push((*leader, frame)),
                    outcome => return outcome.is_ok(),
                }
            }
        });
        frames
    }

    pub fn close(&mut self) {
        (self.outgoing, self.incoming) = Default::default();
    }
}
