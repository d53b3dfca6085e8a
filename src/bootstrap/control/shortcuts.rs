//! Links from one leader straight to another, so that a message between two hosts passes through no third.
//!
//! A link carries frames one way, and is opened when there is one to carry. A leader keeps only so many, and makes room
//! by closing the one that has been idle longest. The next link to that host is opened only after the other end has read
//! everything and hung up, which keeps frames in order. If a host cannot be reached, its frames go through the tree.
//!
//! Frames are numbered, and kept until the other leader has acknowledged them. If a link ends before that, they go
//! through the tree, as do all later ones, and the other leader drops those that it already has. So the end of a link is
//! never an error: if a rank has died, the tree says so.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};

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
/// How long a leader has to accept a link, or to hang up on one that is closing.
const PATIENCE: Duration = Duration::from_secs(3);

pub(super) struct Shortcuts {
    rank: usize,
    key: Key,
    poller: Poller,
    /// How long a link's other host may be out of reach.
    link_timeout: Option<Duration>,
    /// The least recently used first, except that one that waits for a link keeps its turn.
    outgoing: VecDeque<Outgoing>,
    /// The oldest first, each with its leader and whether that has been asked to close it.
    incoming: VecDeque<(usize, Link, bool)>,
    unreachable: BTreeSet<usize>,
    /// By leader, how many numbered frames have gone there and come from there, over all links.
    sent: BTreeMap<usize, u64>,
    received: BTreeMap<usize, u64>,
}

struct Outgoing {
    leader: usize,
    places: Vec<Place>,
    queue: Vec<Frame>,
    /// What the present link has been given, the oldest first.
    unacknowledged: VecDeque<Frame>,
    stage: Stage,
}

/// What comes back over a link.
#[derive(Serialize, Deserialize)]
enum Answer {
    /// This many more frames have been read.
    Acknowledged(usize),
    Close,
}

enum Stage {
    /// For room to open a link.
    Waiting,
    Dialling(Dial, Moment),
    /// The other leader may still drop the link, among too many callers.
    Entering(Link, Moment),
    Open(Link),
    /// Past its deadline it no longer takes up room. It is kept, since a new link could overtake it.
    Closing(Link, Moment),
    Failed,
}

impl Shortcuts {
    pub fn new(rank: usize, key: Key, poller: Poller, link_timeout: Option<Duration>) -> Shortcuts {
        let (outgoing, incoming, unreachable, sent, received) = Default::default();
        Shortcuts { rank, key, poller, link_timeout, outgoing, incoming, unreachable, sent, received }
    }

    /// Queues a frame for `leader`, or gives it back for the tree to carry.
    pub fn queue(&mut self, leader: usize, places: impl FnOnce() -> Vec<Place>, frame: Frame) -> Option<Frame> {
        if self.unreachable.contains(&leader) {
            return Some(frame);
        }
        let Some(index) = self.outgoing.iter().rposition(|route| route.leader == leader) else {
            let (queue, unacknowledged) = (vec![frame], VecDeque::new());
            self.outgoing.push_back(Outgoing {
                leader,
                places: places(),
                queue,
                unacknowledged,
                stage: Stage::Waiting,
            });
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
        let now = Moment::now();
        let in_use = routes.iter().filter(|route| route.takes_room(now));
        let closing = in_use.clone().filter(|route| matches!(route.stage, Stage::Closing(..))).count();
        let mut room = MOST_LINKS.saturating_sub(in_use.count());
        let mut to_close = routes.iter().filter(|route| route.wants_room()).count().saturating_sub(room + closing);
        for route in &mut routes {
            route.stage = match std::mem::replace(&mut route.stage, Stage::Failed) {
                Stage::Waiting if room > 0 && !route.queue.is_empty() => {
                    room -= 1;
                    self.dial(route, now + PATIENCE)
                }
                Stage::Open(link) if to_close > 0 => {
                    to_close -= 1;
                    Stage::Closing(link, now + PATIENCE)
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
            returned.extend(route.unacknowledged.drain(..));
            returned.append(&mut route.queue);
        }
        routes.retain(|route| !route.queue.is_empty() || !matches!(route.stage, Stage::Waiting | Stage::Failed));
        self.outgoing = routes;
        // A link that has ended has left room, and nothing else would announce that.
        let has_room = self.outgoing.iter().filter(|route| route.takes_room(now)).count() < MOST_LINKS;
        if has_room && self.outgoing.iter().any(Outgoing::wants_room) {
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
    fn step(&mut self, route: &mut Outgoing, ready: &Ready) -> bool {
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
                Ok(Some(_)) => {
                    // It fails only on a Unix socket, which needs none.
                    let _ = link.set_patience(self.link_timeout);
                    Stage::Open(link)
                }
                Err(_) => self.dial(route, deadline),
            },
            Stage::Open(mut link) => {
                for frame in route.queue.drain(..) {
                    let frame = self.number(route.leader, frame);
                    link.queue(&frame);
                    route.unacknowledged.push_back(frame);
                }
                match route.read_answers(&mut link, ready) {
                    Ok(false) => Stage::Open(link),
                    Ok(true) => Stage::Closing(link, Moment::now() + PATIENCE),
                    Err(_) => route.stage_after_link(),
                }
            }
            Stage::Closing(mut link, deadline) => {
                link.finish_sending();
                match route.read_answers(&mut link, ready) {
                    Ok(_) => Stage::Closing(link, deadline),
                    Err(_) => route.stage_after_link(),
                }
            }
            stage @ (Stage::Waiting | Stage::Failed) => stage,
        };
        std::mem::discriminant(&route.stage) != before
    }

    fn number(&mut self, leader: usize, frame: Frame) -> Frame {
        let sent = self.sent.entry(leader).or_default();
        *sent += 1;
        Frame::Numbered { from: self.rank, to: leader, number: *sent, frame: Box::new(frame) }
    }

    /// Counts a numbered frame from `leader`, unless it has come before. There are no gaps, since the tree starts with
    /// the first that was not acknowledged.
    pub fn take_if_new(&mut self, leader: usize, number: u64) -> bool {
        let received = self.received.entry(leader).or_default();
        std::mem::replace(received, number.max(*received)) < number
    }

    pub fn accept(&mut self, leader: usize, mut link: Link) {
        let _ = link.set_patience(self.link_timeout);
        link.send(&Reply::Adopted);
        self.incoming.push_back((leader, link, false));
        let excess = self.incoming.len().saturating_sub(MOST_LINKS);
        for (_, link, is_asked) in self.incoming.iter_mut().take(excess) {
            if !std::mem::replace(is_asked, true) {
                link.send(&Answer::Close);
            }
        }
    }

    /// The frames that have come from other leaders, each with its sender.
    pub fn receive(&mut self, ready: &Ready) -> Vec<(usize, Frame)> {
        let mut frames = Vec::new();
        self.incoming.retain_mut(|(leader, link, _)| {
            let before = frames.len();
            let is_open = loop {
                match link.receive_if(ready) {
                    Ok(Some(frame)) => frames.push((*leader, frame)),
                    outcome => break outcome.is_ok(),
                }
            };
            if frames.len() > before {
                link.send(&Answer::Acknowledged(frames.len() - before));
            }
            is_open
        });
        frames
    }

    pub fn close(&mut self) {
        (self.outgoing, self.incoming) = Default::default();
    }
}

impl Outgoing {
    fn takes_room(&self, now: Moment) -> bool {
        match self.stage {
            Stage::Waiting | Stage::Failed => false,
            Stage::Closing(_, deadline) => now < deadline,
            Stage::Dialling(..) | Stage::Entering(..) | Stage::Open(_) => true,
        }
    }

    fn wants_room(&self) -> bool {
        matches!(self.stage, Stage::Waiting) && !self.queue.is_empty()
    }

    /// Says whether the other leader has asked for the link to be closed. An error means that the link has ended.
    fn read_answers(&mut self, link: &mut Link, ready: &Ready) -> std::io::Result<bool> {
        let mut is_asked = false;
        while let Some(answer) = link.receive_if(ready)? {
            match answer {
                Answer::Acknowledged(count) => drop(self.unacknowledged.drain(..count.min(self.unacknowledged.len()))),
                Answer::Close => is_asked = true,
            }
        }
        Ok(is_asked)
    }

    /// Another link may follow only one that has delivered everything, or it could overtake the tree.
    fn stage_after_link(&self) -> Stage {
        if self.unacknowledged.is_empty() { Stage::Waiting } else { Stage::Failed }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::wait::NAP;
    use crate::bootstrap::listener::Listener;

    const LINK_TIMEOUT: Duration = Duration::from_secs(8);

    impl Shortcuts {
        /// Breaks the incoming links. What has come is either lost, or read and never acknowledged.
        pub fn break_incoming(&mut self, loses_frames: bool) {
            self.incoming.iter().for_each(|(_, link, _)| drop(link.socket().shutdown(std::net::Shutdown::Write)));
            self.incoming.retain(|_| !loses_frames);
        }
    }

    /// Leaders on the loopback address, of which the first sends.
    struct Leaders {
        all: Vec<(Shortcuts, Listener)>,
        stopped: Option<usize>,
        /// Each message's receiver and byte.
        heard: Vec<(usize, u8)>,
        /// The frames that were given back for the tree.
        detoured: Vec<Frame>,
    }

    impl Leaders {
        fn new(count: usize) -> Leaders {
            let leader = |rank| {
                let poller = Poller::new().unwrap();
                let listener = Listener::open(&Place::Tcp(([127, 0, 0, 1], 0).into()), &poller).unwrap();
                (Shortcuts::new(rank, Key::new(b"key"), poller, Some(LINK_TIMEOUT)), listener)
            };
            Leaders { all: (0..count).map(leader).collect(), stopped: None, heard: vec![], detoured: vec![] }
        }

        fn send(&mut self, to: usize, byte: u8) {
            let place = Place::Tcp(([127, 0, 0, 1], self.all[to].1.port()).into());
            let frame = Frame::Routed { from: 0, to, bytes: vec![byte] };
            self.detoured.extend(self.all[0].0.queue(to, || vec![place], frame));
        }

        #[track_caller]
        fn serve_until(&mut self, is_over: impl Fn(&Leaders) -> bool) {
            let deadline = Moment::now() + 5 * PATIENCE;
            while !is_over(self) {
                assert!(!deadline.has_passed(), "only {:?} came", self.heard);
                for (shortcuts, listener) in self.all.iter_mut().filter(|(it, _)| Some(it.rank) != self.stopped) {
                    for (link, _) in listener.admit(shortcuts.rank, &shortcuts.key, &shortcuts.poller) {
                        shortcuts.accept(0, link);
                    }
                    let frames = shortcuts.receive(&Ready::All);
                    self.heard.extend(frames.iter().map(|(_, frame)| (shortcuts.rank, byte_of(frame))));
                    self.detoured.extend(shortcuts.advance(&Ready::All));
                }
                std::thread::sleep(NAP);
            }
        }

        /// Sends a message, and waits until it has been acknowledged.
        fn deliver(&mut self, to: usize, byte: u8) {
            self.send(to, byte);
            let is_settled = |it: &Leaders| it.all[0].0.outgoing.iter().all(|route| route.unacknowledged.is_empty());
            self.serve_until(|it| it.heard.contains(&(to, byte)) && is_settled(it));
        }
    }

    fn byte_of(frame: &Frame) -> u8 {
        match frame {
            Frame::Numbered { frame, .. } => byte_of(frame),
            Frame::Routed { bytes, .. } => bytes[0],
            _ => panic!("not a message"),
        }
    }

    #[test]
    fn a_link_that_breaks_while_open_or_closing_gives_back_what_was_not_acknowledged() {
        for is_closing in [false, true] {
            let mut leaders = Leaders::new(2);
            leaders.deliver(1, 0);
            leaders.stopped = Some(1);
            leaders.send(1, 1);
            if is_closing {
                leaders.all[1].0.incoming[0].1.send(&Answer::Close);
                leaders.serve_until(|it| matches!(it.all[0].0.outgoing[0].stage, Stage::Closing(..)));
            }
            leaders.send(1, 2);
            leaders.all[1].0.break_incoming(true);
            leaders.serve_until(|it| it.all[0].0.outgoing.is_empty());
            leaders.send(1, 3);
            assert_eq!(Vec::from_iter(leaders.detoured.iter().map(byte_of)), [1, 2, 3]);
        }
    }

    #[test]
    fn a_stopped_leader_keeps_no_other_waiting_and_gets_its_frames_in_order() {
        let mut leaders = Leaders::new(MOST_LINKS + 2);
        leaders.deliver(1, 0);
        leaders.send(1, 1);
        leaders.stopped = Some(1);
        for to in 2..MOST_LINKS + 2 {
            leaders.send(to, 0);
            leaders.serve_until(|it| it.heard.contains(&(to, 0)));
        }
        leaders.send(1, 2);
        leaders.stopped = None;
        leaders.serve_until(|it| it.heard.contains(&(1, 2)));
        assert!(leaders.heard.ends_with(&[(1, 1), (1, 2)]) && leaders.detoured.is_empty());
    }

    #[test]
    fn both_ends_of_a_link_probe_by_the_link_timeout() {
        let mut leaders = Leaders::new(2);
        leaders.deliver(1, 0);
        let Stage::Open(outgoing) = &leaders.all[0].0.outgoing[0].stage else { panic!("the link is not open") };
        for link in [outgoing, &leaders.all[1].0.incoming[0].1] {
            assert_eq!(rustix::net::sockopt::tcp_keepidle(link.socket()).unwrap(), LINK_TIMEOUT / 4);
        }
    }
}
