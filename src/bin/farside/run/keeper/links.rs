//! Listens to the ranks that use the library, and reports what they say.
//!
//! A rank connects to `FARSIDE_LAUNCHER` at each init and sends text lines: `join RANK`, then at most one of
//! `finalized`, `dropped`, `abort CODE`, `exit CODE [MILLISECONDS]` and `failed NUMBER TEXT`. Before the last,
//! `outage 0|1 TEXT` gives a diagnosis with tabs between its lines, and says whether that names one host. We may send it
//! `gone RANK TEXT`. A rank ends itself if we close its link first. It may have been built with an earlier release.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData, EventFlags};

use crate::run::channel::{Channel, Event, Exit, Report};
use crate::run::system;

const LISTENER: u64 = 0;
/// A line is cut to this length.
const MAX_LINE: usize = 16 << 10;

pub struct Links {
    listener: UnixListener,
    epoll: OwnedFd,
    channel: Arc<Channel>,
    state: Mutex<State>,
}

struct State {
    links: HashMap<u64, RankLink>,
    last_key: u64,
    /// How often each rank has joined.
    joins: HashMap<usize, u32>,
    /// The text of each rank's latest `failed`.
    failures: HashMap<usize, String>,
    /// The line for ranks that join more than this many times.
    gone: Option<(u32, String)>,
}

struct RankLink {
    stream: UnixStream,
    line: Vec<u8>,
    /// Its rank, from `join` until its last word.
    rank: Option<usize>,
}

impl Links {
    /// Listens on the abstract socket `name`.
    pub fn listen(name: &str, ranks: Range<usize>, channel: &Arc<Channel>) -> io::Result<Links> {
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
        listener.set_nonblocking(true)?;
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        epoll::add(&epoll, &listener, EventData::new_u64(LISTENER), EventFlags::IN)?;
        let (links, failures) = Default::default();
        let joins = ranks.map(|rank| (rank, 0)).collect();
        let state = Mutex::new(State { links, last_key: LISTENER, joins, failures, gone: None });
        Ok(Links { listener, epoll, channel: channel.clone(), state })
    }

    /// Reports everything that ranks have said so far.
    pub fn drain(&self) {
        let mut state = self.state.lock();
        let mut events = Vec::with_capacity(64);
        loop {
            events.clear();
            let at_once = Timespec::default();
            let _ = epoll::wait(&self.epoll, rustix::buffer::spare_capacity(&mut events), Some(&at_once));
            if events.is_empty() {
                return;
            }
            for event in &events {
                match event.data.u64() {
                    LISTENER => self.accept(&mut state),
                    key => self.read(&mut state, key),
                }
            }
        }
    }

    /// Whether `text` begins the error that `rank` failed with, or, if it is `whole`, is that error.
    pub fn is_failure_of(&self, rank: usize, text: &[u8], whole: bool) -> bool {
        // The rank told us before it printed, but we may be reading in the other order.
        self.drain();
        let state = self.state.lock();
        let failure = state.failures.get(&rank).map(String::as_bytes);
        failure.is_some_and(|failure| if whole { failure == text } else { failure.starts_with(text) })
    }

    /// Tells ranks, now and later, that `rank` has ended after joining only `joins` times.
    pub fn announce_gone(&self, rank: usize, joins: u32, exit: Exit) {
        let mut state = self.state.lock();
        state.gone = Some((joins, format!("gone {rank} {exit}\n")));
        state.links.values().for_each(|link| state.tell_gone(link));
    }

    fn accept(&self, state: &mut State) {
        let accepted = self.listener.accept().and_then(|(stream, _)| {
            if farside::tools::peer_user(&stream) == Some(rustix::process::geteuid()) {
                state.last_key += 1;
                stream.set_nonblocking(true)?;
                epoll::add(&self.epoll, &stream, EventData::new_u64(state.last_key), EventFlags::IN)?;
                state.links.insert(state.last_key, RankLink { stream, line: vec![], rank: None });
                // At once, since the rank's next link may already be waiting behind this one.
                self.read(state, state.last_key);
            }
            Ok(())
        });
        if let Some(cause) = accepted.err().filter(|cause| cause.kind() != io::ErrorKind::WouldBlock) {
            let _ = epoll::delete(&self.epoll, &self.listener);
            self.channel.send(&Report::Fault(system("accept a rank's connection", cause), 1));
        }
    }

    fn read(&self, state: &mut State, key: u64) {
        let Some(mut link) = state.links.remove(&key) else { return };
        let mut bytes = [0; 1024];
        loop {
            match link.stream.read(&mut bytes) {
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => return drop(state.links.insert(key, link)),
                Ok(0) | Err(_) => break,
                Ok(count) => bytes[..count].iter().for_each(|&byte| match byte {
                    b'\n' => self.hear(state, &mut link),
                    _ if link.line.len() < MAX_LINE => link.line.push(byte),
                    _ => {}
                }),
            }
        }
        // Closing is not enough while a rank that is being started has a copy of the descriptor.
        let _ = epoll::delete(&self.epoll, &link.stream);
        if let Some(rank) = link.rank {
            self.channel.send(&Report::Rank(rank, Event::Left));
        }
    }

    /// Acts on a link's complete line. One that makes no sense is ignored.
    fn hear(&self, state: &mut State, link: &mut RankLink) {
        let line = String::from_utf8_lossy(&std::mem::take(&mut link.line)).into_owned();
        let mut words = line.splitn(3, ' ');
        let (word, number) = (words.next(), words.next().and_then(|number| number.parse::<i32>().ok()));
        let (rank, event) = match (link.rank, word, number) {
            (None, Some("join"), Some(rank)) if state.joins.contains_key(&(rank as usize)) => {
                let rank = rank as usize;
                // The last word on this rank's previous link must be reported first.
                let earlier = state.links.iter().find(|(_, other)| other.rank == Some(rank)).map(|(&key, _)| key);
                earlier.into_iter().for_each(|key| self.read(state, key));
                *state.joins.entry(rank).or_default() += 1;
                (rank, Event::Joined)
            }
            (Some(rank), Some("finalized"), _) => (rank, Event::Finalized),
            (Some(rank), Some("abort"), Some(code)) => (rank, Event::Aborted(code)),
            (Some(rank), Some("exit"), Some(code)) => {
                let grace = words.next().and_then(|number| number.parse().ok()).unwrap_or(0);
                (rank, Event::Exiting(code, Duration::from_millis(grace)))
            }
            (Some(rank), Some("dropped"), _) => (rank, Event::Dropped),
            (Some(rank), Some("outage"), Some(culprits)) => {
                let diagnosis = words.next().unwrap_or_default().replace('\t', "\n");
                (rank, Event::Outage { has_culprit: culprits > 0, diagnosis })
            }
            (Some(rank), Some("failed"), Some(number)) => {
                let text = words.next().unwrap_or_default();
                state.failures.insert(rank, text.into());
                (rank, Event::Failed(number as u32, text.into()))
            }
            _ => return,
        };
        link.rank = matches!(event, Event::Joined | Event::Outage { .. }).then_some(rank);
        state.tell_gone(link);
        self.channel.send(&Report::Rank(rank, event));
    }
}

impl State {
    fn tell_gone(&self, link: &RankLink) {
        if let (Some(rank), Some((joins, line))) = (link.rank, &self.gone)
            && self.joins[&rank] > *joins
        {
            let _ = (&link.stream).write_all(line.as_bytes());
        }
    }
}

/// Readable when there is something to [`drain`](Links::drain).
impl AsFd for Links {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
