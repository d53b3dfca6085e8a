//! A rank's **desk**: a socket at which the job's owner, and other ranks, ask what it is doing.
//!
//! Questions bypass the control tree, because a stopped rank cuts that tree in two.

mod alarm;
mod calls;
mod directory;
mod inquiry;
mod outage;
mod reception;
#[cfg_attr(not(feature = "cli"), allow(dead_code, reason = "only the command lists jobs and shows stacks"))]
pub(crate) mod survey;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};

pub(crate) use self::alarm::STALLED;
use self::alarm::{Action, Alarm};
use self::reception::Reception;
pub(crate) use self::{
    calls::{Answer, Calls, Question, Silence},
    directory::{Contact, Directory, Token, Whereabouts},
    outage::{Network, Outage, Verdict},
};
use super::identity::Identity;
use super::key::{Key, nonce};
use super::link::{Link, Watch, encode};
use crate::base::clock::Moment;
use crate::base::descriptors::Guarded;
use crate::base::diagnostics::Diagnostics;
use crate::base::error::{Error, Result};
use crate::base::machine::host_name;
use crate::base::process::{listed_id, proc_has_own_ids};
use crate::base::settings::Settings;
use crate::base::status::page::{Sheet, StatusPage};
use crate::base::status::{Stack, Status, Subject, Wait};
use crate::base::wait::{NAP, spawn_deaf};

/// What a desk needs of the layers above, once they exist.
pub(crate) trait Witness: Send + Sync {
    /// Never waits for the program.
    fn status(&self) -> Status;
    fn stacks(&self) -> Vec<Stack>;
    /// Whether the network conduit brings an answer from `rank` within `patience`. `None` if it cannot tell.
    fn is_answered_by(&self, rank: usize, patience: Duration) -> Option<bool>;
    /// This rank's statistics and trace, or nothing.
    fn record(&self) -> Vec<u8>;
    /// Prints the statistics and writes the trace of the ranks that gave these records.
    fn publish(&self, records: Vec<Vec<u8>>);
}

/// What a caller wants that only the control tree can do.
pub(super) enum Errand {
    Doom(Error),
    Evict(usize),
    End,
}

pub(crate) struct Desk {
    rank: usize,
    size: usize,
    family: u64,
    diagnostics: Diagnostics,
    page: Option<StatusPage>,
    directory: OnceLock<Directory>,
    witness: OnceLock<Weak<dyn Witness>>,
    reception: Mutex<Reception>,
    alarm: Mutex<Alarm>,
    /// The step over the control tree that the program waits in, and since when.
    step: Mutex<Option<(u64, Moment)>>,
    is_open: AtomicBool,
}

impl Desk {
    pub(super) fn new(identity: &Identity, settings: &Settings, diagnostics: &Diagnostics) -> Arc<Desk> {
        let desk = Desk {
            rank: identity.rank,
            size: identity.size,
            family: directory::family(&identity.key),
            diagnostics: diagnostics.clone(),
            page: StatusPage::new(),
            directory: OnceLock::new(),
            witness: OnceLock::new(),
            reception: Mutex::default(),
            alarm: Mutex::new(Alarm::new(settings, Moment::now())),
            step: Mutex::new(None),
            is_open: AtomicBool::new(true),
        };
        desk.write_page(desk.status());
        Arc::new(desk)
    }

    /// Listens, if the rank's links have these local addresses, on the network that they use. A rank that cannot runs on.
    pub(super) fn introduce(&self, locals: &[IpAddr], is_confined: bool, watch: &Watch) -> Whereabouts {
        let listen = |ip: IpAddr| self.reception.lock().listen(&SocketAddr::new(ip, 0).into(), watch);
        let address = locals.iter().find(|ip| !ip.is_loopback()).or(locals.first()).map(|&ip| {
            // Only the gather will tell whether other hosts know this one, and by what address.
            let port = match ip.is_loopback() && !is_confined {
                true => listen(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| listen(Ipv4Addr::UNSPECIFIED.into())),
                false => listen(ip),
            };
            SocketAddr::new(ip, port.unwrap_or(0))
        });
        let is_beside_root = self.rank == 0 || locals.iter().any(IpAddr::is_loopback);
        let salt = (self.rank == 0).then(|| nonce().ok()).flatten();
        Whereabouts { host: host_name(), pid: listed_id(), address, is_beside_root, salt }
    }

    /// Starts to answer, now that the job has formed.
    pub(super) fn open(&self, key: &Key, all: &[Whereabouts], watch: &Watch) {
        let directory = self.directory.get_or_init(|| Directory::new(key, all));
        if let contact @ (_, None) = directory.contact(self.rank) {
            let _ = directory.token.address(contact).and_then(|address| self.reception.lock().listen(&address, watch));
        }
        self.write_page(self.status());
    }

    /// Stops answering, and gives up the listening socket.
    pub(super) fn close(&self) -> Option<Guarded<socket2::Socket>> {
        self.is_open.store(false, Ordering::Relaxed);
        std::mem::take(&mut *self.reception.lock()).listener
    }

    fn is_open(&self) -> bool {
        self.is_open.load(Ordering::Relaxed)
    }

    pub fn directory(&self) -> Option<&Directory> {
        self.directory.get()
    }

    pub(super) fn appoint(&self, witness: Weak<dyn Witness>) {
        let _ = self.witness.set(witness);
    }

    pub fn witness(&self) -> Option<Arc<dyn Witness>> {
        self.witness.get()?.upgrade()
    }

    /// Shows the program as waiting in step `number` while `wait` runs.
    pub(super) fn during_step<T>(&self, number: u64, wait: impl FnOnce() -> T) -> T {
        *self.step.lock() = Some((number, Moment::now()));
        let outcome = wait();
        *self.step.lock() = None;
        outcome
    }

    fn status(&self) -> Status {
        let mut status = self.witness().map(|witness| witness.status()).unwrap_or_default();
        if let Some((number, since)) = *self.step.lock() {
            let (subject, lasted) = (Subject::Step(number), since.elapsed());
            status.waits.push(Wait { subject, site: None, lasted, network: None, quiet: Duration::ZERO });
        }
        status
    }

    fn write_page(&self, status: Status) {
        let Desk { rank, size, family, .. } = *self;
        let ticket = self.directory().map(|directory| encode(&directory.ticket(rank))).unwrap_or_default();
        let sheet = Sheet { rank, size, family, ticket, written: SystemTime::now(), status };
        self.page.iter().for_each(|page| page.write(sheet.clone()));
    }

    /// How long the caller may sleep before the next [`look`](Desk::look).
    pub fn rest(&self) -> Duration {
        self.alarm.lock().next_look().rest_up_to(Duration::MAX).unwrap_or_default()
    }

    /// If it is time, brings the page up to date and looks for a stall.
    pub(super) fn look(self: &Arc<Desk>) -> Option<Errand> {
        if !self.alarm.lock().next_look().has_passed() {
            return None;
        }
        let mut status = self.status();
        self.write_page(status.clone());
        // Until the job has formed, `FARSIDE_JOIN_TIMEOUT` bounds the wait.
        status.waits.retain(|_| self.directory().is_some());
        let action = self.alarm.lock().handle_status(&status, Moment::now());
        match action? {
            Action::Raise(stall) => self.raise(stall),
            Action::GiveUp => return Some(Errand::End),
        }
        None
    }

    /// Answers whoever has called. The caller holds no lock that the witness could need.
    pub(super) fn serve(self: &Arc<Desk>, watch: &Watch, mut run: impl FnMut(Errand)) {
        let Some(directory) = self.directory() else { return };
        let visits = self.reception.lock().admit(self.rank, &directory.token, watch);
        for (link, question) in visits {
            let answer = match question {
                Question::Directory => Answer::Directory(directory.clone()),
                Question::Status { for_report } => {
                    if for_report {
                        self.alarm.lock().handle_report(Moment::now());
                    }
                    Answer::Status(self.status())
                }
                Question::Peek(rank) => Answer::Sighting(self.peek(rank)),
                Question::Stacks => {
                    self.answer_later(link, |desk| {
                        Answer::Stacks(desk.witness().map(|witness| witness.stacks()).unwrap_or_default())
                    });
                    continue;
                }
                Question::Try(rank, network) => {
                    self.answer_later(link, move |desk| {
                        desk.try_to_reach(rank, network).map_or(Answer::Done, Answer::Reached)
                    });
                    continue;
                }
                Question::Interface(address) => Answer::Fault(outage::interface_fault(address)),
                Question::Stalled(stall) => {
                    if self.alarm.lock().handle_alarm(stall, Moment::now()) {
                        self.report_stall(stall);
                    }
                    Answer::Done
                }
                Question::Doom(error) => {
                    self.alarm.lock().handle_doom(Moment::now());
                    run(Errand::Doom(error));
                    Answer::Record(self.witness().map(|witness| witness.record()).unwrap_or_default())
                }
                Question::Evict(rank) => {
                    run(Errand::Evict(rank));
                    Answer::Done
                }
                Question::End => {
                    run(Errand::End);
                    Answer::Done
                }
            };
            self.reception.lock().answer(link, &answer);
        }
    }

    /// For an answer that takes too long for the service thread.
    fn answer_later(self: &Arc<Desk>, link: Link, work: impl FnOnce(&Desk) -> Answer + Send + 'static) {
        let desk = self.clone();
        let _ = spawn_deaf("farside-stacks", move || {
            let answer = work(&desk);
            desk.reception.lock().answer(link, &answer);
        });
    }

    fn peek(&self, rank: usize) -> Option<crate::base::status::page::Sighting> {
        let directory = self.directory().filter(|directory| rank < directory.size())?;
        inquiry::peek(directory, rank, directory.pid(rank))
    }

    /// Kills `rank` if it is on this host and stopped.
    pub(super) fn evict(&self, rank: usize) {
        // In another PID namespace, the number would be somebody else's.
        if let Some(pid) =
            self.peek(rank).filter(|it| it.is_stopped && proc_has_own_ids()).and_then(|it| Pid::from_raw(it.pid as i32))
        {
            let _ = kill_process(pid, Signal::KILL);
        }
    }

    /// Whether the host of `rank` takes a call that the rank does not answer. That rank may be asking the same of this
    /// one, so `serve` is called meanwhile.
    pub fn finds_stopped(&self, rank: usize, serve: &dyn Fn() -> Result<()>) -> bool {
        let Some(directory) = self.directory() else { return false };
        let Ok(mut calls) = Calls::new(directory.token) else { return false };
        calls.ask(directory.contact(rank), Question::Status { for_report: false }, 1000 * NAP);
        while serve().is_ok() {
            if let Some((.., outcome)) = calls.next_before(Some(Moment::now() + 10 * NAP)) {
                return matches!(outcome, Err(Silence::Ignored));
            }
        }
        false
    }
}
