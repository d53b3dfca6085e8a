//! The smp conduit: messages between ranks that share memory. Each rank has a mailbox with one ring per class.
//!
//! Puts and gets to a mapped segment never come here: core copies.

mod ring;

use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, fence};

use self::ring::{Claim, Label, MAX_MESSAGE, Ring};
use super::conduit::{Class, Conduit, Incoming, Limits, Outgoing, Polled, Sleep};
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::memory::{Mapping, whole_pages};
use crate::base::wait::{Doorbell, Fencing};
use crate::bootstrap::Neighbourhood;

/// In `indices`, a rank outside the neighbourhood.
const FAR: u16 = u16::MAX;

/// What others read to learn whether a rank needs waking. It is written only when a thread goes to sleep.
#[repr(C, align(128))]
struct Porch {
    doorbell: Doorbell,
    /// The service thread is asleep, and wants a datagram for the next internal message.
    service_asleep: AtomicBool,
    /// A neighbour is asleep until one of this rank's rings has room.
    room_wanted: AtomicBool,
    /// This rank is such a neighbour.
    wants_room: AtomicBool,
}

pub(crate) struct Smp {
    /// All the porches, then all the rings.
    porches: *const Porch,
    rings: *const [Ring; 3],
    /// This rank's own, which every poll reads.
    own: (*const Porch, *const [Ring; 3]),
    _memory: Arc<Mapping>,
    index: usize,
    ranks: Box<[usize]>,
    /// By rank, its place in `ranks`.
    indices: Box<[u16]>,
    fencing: Fencing,
    /// Wakes the service thread. A datagram says nothing, so a stranger's does no harm.
    service_bell: UnixDatagram,
    name: String,
}

// SAFETY: the pointers lead to `Sync` structures in memory that `_memory` keeps mapped.
unsafe impl Send for Smp {}
// SAFETY: as above.
unsafe impl Sync for Smp {}

/// Room in a neighbour's ring, for a message that is built in place. It must be published.
pub(crate) struct Reservation<'a> {
    smp: &'a Smp,
    claim: Claim<'a>,
    target: usize,
    class: Class,
}

impl Smp {
    /// The shared bytes that `neighbours` ranks need: whole pages.
    pub fn footprint(neighbours: usize) -> usize {
        whole_pages(neighbours * size_of::<Porch>()) + whole_pages(neighbours * size_of::<[Ring; 3]>())
    }

    /// `memory` is the neighbourhood's, and starts with [`footprint`](Smp::footprint) zeroes for this conduit alone.
    pub fn open(memory: Arc<Mapping>, neighbourhood: &Neighbourhood, size: usize, fencing: Fencing) -> Result<Smp> {
        let Neighbourhood { ranks, index, name, .. } = neighbourhood;
        if ranks.len() > usize::from(FAR) {
            return Err(Error::new(ErrorCode::ConduitUnusable, format!("a host can have at most {FAR} ranks")));
        }
        let mut indices = vec![FAR; size];
        (0..).zip(ranks).for_each(|(index, &rank)| indices[rank] = index);
        let service_bell = bell_address(name, *index)
            .and_then(|address| UnixDatagram::bind_addr(&address))
            .and_then(|socket| socket.set_nonblocking(true).map(|()| socket))
            .map_err(|cause| Error::system("open a Unix socket", cause))?;
        let porches = memory.at(0).cast::<Porch>().cast_const();
        let rings = memory.at(whole_pages(ranks.len() * size_of::<Porch>())).cast::<[Ring; 3]>().cast_const();
        Ok(Smp {
            porches,
            rings,
            own: (porches.wrapping_add(*index), rings.wrapping_add(*index)),
            _memory: memory,
            index: *index,
            ranks: ranks.as_slice().into(),
            indices: indices.into(),
            fencing,
            service_bell,
            name: name.clone(),
        })
    }

    #[inline(always)]
    pub fn reaches(&self, peer: usize) -> bool {
        self.indices[peer] != FAR
    }

    /// Claims room for `length` bytes, if `peer` is a neighbour and has any.
    #[inline(always)]
    pub fn reserve(&self, peer: usize, class: Class, length: usize) -> Option<Reservation<'_>> {
        let target = usize::from(*self.indices.get(peer)?);
        Some(Reservation { smp: self, claim: self.rings().get(target)?[class as usize].claim(length)?, target, class })
    }

    /// Sends, if `peer` is a neighbour and has room.
    #[inline(always)]
    pub fn send(&self, peer: usize, message: Outgoing<'_>) -> bool {
        let Some(mut reservation) = self.reserve(peer, message.class, message.len()) else { return false };
        let (body, trailer) = reservation.bytes().split_at_mut(message.body.len());
        copy_small(body, message.body);
        copy_small(trailer, message.trailer);
        reservation.publish(message.tag, message.len());
        true
    }

    #[inline(always)]
    pub fn has_mail(&self, class: Class) -> bool {
        self.own_ring(class).peek().is_some()
    }

    /// Like `has_mail`, for a user class. A request is often answered by a reply, and a reply by the next request, so
    /// it also starts to fetch the line for that: the miss then overlaps the handler.
    #[inline(always)]
    pub fn expect_mail(&self, class: Class) -> bool {
        let Some(source) = self.own_ring(class).peek() else { return false };
        let answer = if class == Class::Request { Class::Reply } else { Class::Request };
        if let Some(rings) = self.rings().get(usize::from(source)) {
            rings[answer as usize].anticipate();
        }
        true
    }

    /// [`Conduit::receive`], without a virtual call for each message.
    #[inline(always)]
    pub fn drain(&self, class: Class, mut deliver: impl FnMut(Incoming<'_>)) -> Polled {
        let drained = self.own_ring(class).drain(
            #[inline(always)]
            |Label { source, tag, .. }, bytes| {
                if let Some(&source) = self.ranks.get(usize::from(source)) {
                    deliver(Incoming { source, tag, bytes });
                }
            },
        );
        if !drained {
            return Polled::Contended;
        }
        self.fencing.light();
        if self.own_porch().room_wanted.load(Relaxed) {
            self.offer_room();
        }
        Polled::Progress
    }

    /// Asks a neighbour to ring when its rings have room. This comes between a sleeper's announcement and its fence.
    pub fn ask_for_room(&self, peer: usize) {
        self.own_porch().wants_room.store(true, Release);
        self.porch(self.indices[peer].into()).room_wanted.swap(true, Release);
    }

    #[cold]
    fn offer_room(&self) {
        self.own_porch().room_wanted.swap(false, Acquire);
        // Several threads may clear `room_wanted`, but a ring wakes all of a rank's threads, and each asks again.
        for porch in self.porches().iter().filter(|porch| porch.wants_room.load(Relaxed)) {
            porch.wants_room.swap(false, Acquire);
            porch.doorbell.ring();
        }
    }

    pub fn fencing(&self) -> Fencing {
        self.fencing
    }

    /// What this rank's threads sleep on, whichever conduit they wait for.
    #[inline]
    pub fn doorbell(&self) -> &Doorbell {
        &self.own_porch().doorbell
    }

    /// Wakes this rank's threads, to see what the caller has done.
    #[inline]
    pub fn wake_threads(&self) {
        self.fencing.light();
        self.doorbell().ring();
    }

    /// Wakes the threads of `peer`, a neighbour.
    #[inline]
    pub fn wake(&self, peer: usize) {
        self.wake_each([peer]);
    }

    /// Wakes the threads of several neighbours, for one fence.
    #[inline(always)]
    pub fn wake_each(&self, peers: impl IntoIterator<Item = usize>) {
        self.fencing.light();
        peers.into_iter().for_each(|peer| self.porch(self.indices[peer].into()).doorbell.ring());
    }

    /// Wakes the threads of every rank in the neighbourhood.
    #[inline]
    pub fn wake_neighbours(&self) {
        self.fencing.light();
        self.porches().iter().for_each(|porch| porch.doorbell.ring());
    }

    /// Empties the service thread's socket after it has woken that thread, and before the next `arm`.
    pub fn silence_bell(&self) {
        (0..64).take_while(|_| self.service_bell.recv(&mut []).is_ok()).count();
    }

    fn wake_service(&self, target: usize) {
        let asleep = &self.porch(target).service_asleep;
        fence(SeqCst);
        if !asleep.load(Relaxed) || !asleep.swap(false, Relaxed) {
            return;
        }
        let Ok(address) = bell_address(&self.name, target) else { return };
        // Unread datagrams count against their sender, so waking hundreds of ranks at once takes further sockets.
        if self.service_bell.send_to_addr(&[], &address).is_err() {
            let spare = UnixDatagram::unbound().and_then(|socket| socket.set_nonblocking(true).map(|()| socket));
            if spare.and_then(|socket| socket.send_to_addr(&[], &address)).is_err() {
                asleep.store(true, Relaxed);
            }
        }
    }

    #[inline(always)]
    fn porches(&self) -> &[Porch] {
        // SAFETY: the mapping holds a porch for each neighbour, all atomics and valid when zero.
        unsafe { std::slice::from_raw_parts(self.porches, self.ranks.len()) }
    }

    #[inline(always)]
    fn porch(&self, index: usize) -> &Porch {
        &self.porches()[index]
    }

    #[inline(always)]
    fn rings(&self) -> &[[Ring; 3]] {
        // SAFETY: the mapping holds three rings for each neighbour, valid when zero.
        unsafe { std::slice::from_raw_parts(self.rings, self.ranks.len()) }
    }

    #[inline(always)]
    fn own_porch(&self) -> &Porch {
        // SAFETY: it is one of `porches`.
        unsafe { &*self.own.0 }
    }

    #[inline(always)]
    fn own_ring(&self, class: Class) -> &Ring {
        // SAFETY: they are among `rings`.
        unsafe { &(*self.own.1)[class as usize] }
    }
}

impl Reservation<'_> {
    #[inline(always)]
    pub fn bytes(&mut self) -> &mut [u8] {
        self.claim.bytes
    }

    /// Sends the first `length` bytes.
    #[inline(always)]
    pub fn publish(self, tag: u16, length: usize) {
        let Reservation { smp, claim, target, class } = self;
        claim.publish(Label { length: length as u16, source: smp.index as u16, tag });
        if class == Class::Internal {
            smp.wake_service(target);
        }
        smp.fencing.light();
        smp.porch(target).doorbell.ring();
    }
}

impl Conduit for Smp {
    fn limits(&self) -> Limits {
        Limits { max_message: MAX_MESSAGE }
    }

    #[inline(always)]
    fn try_send(&self, peer: usize, message: Outgoing<'_>) -> Result<bool> {
        Ok(self.send(peer, message))
    }

    fn has_room(&self, peer: usize, class: Class, length: usize) -> Result<bool> {
        Ok(self.rings()[usize::from(self.indices[peer])][class as usize].has_room(length))
    }

    fn poll(&self) -> Result<Polled> {
        Ok(Polled::Idle)
    }

    fn receive(&self, class: Class, deliver: &mut dyn FnMut(Incoming<'_>)) -> Polled {
        if self.has_mail(class) { self.drain(class, deliver) } else { Polled::Idle }
    }

    fn push(&self) -> Result<()> {
        Ok(())
    }

    fn arm(&self) -> Result<Sleep<'_>> {
        self.own_porch().service_asleep.store(true, Relaxed);
        fence(SeqCst);
        Ok(Sleep { descriptors: vec![self.service_bell.as_fd()], deadline: None })
    }

    fn is_drained(&self) -> bool {
        true
    }

    fn halt(&self) {}
}

fn bell_address(name: &str, index: usize) -> std::io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("{name}-{index}"))
}

/// `copy_from_slice` without a call for the lengths of a few arguments.
#[inline(always)]
fn copy_small(to: &mut [u8], from: &[u8]) {
    let length = from.len();
    match length {
        0 => {}
        4..=8 => {
            to[..4].copy_from_slice(&from[..4]);
            to[length - 4..length].copy_from_slice(&from[length - 4..]);
        }
        9..=16 => {
            to[..8].copy_from_slice(&from[..8]);
            to[length - 8..length].copy_from_slice(&from[length - 8..]);
        }
        _ => to.copy_from_slice(from),
    }
}
