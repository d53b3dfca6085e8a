//! The smp conduit: messages between ranks that share memory. Each rank has a mailbox with one ring per class.
//!
//! Puts and gets to a mapped segment never come here: core copies.

mod ring;

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixDatagram;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, fence};

use parking_lot::Mutex;
use rustix::net::{RecvFlags, SendFlags, SocketAddrUnix};

pub(crate) use self::ring::has_only_received;
use self::ring::{Claim, Gaps, INLINE, Label, MAX_MESSAGE, Ring};
use super::conduit::{Class, Conduit, Incoming, Limits, Outgoing, Polled, Sleep};
use super::doorbells::Doorbells;
use crate::base::copy::move_bytes;
use crate::base::descriptors::Guarded;
use crate::base::error::{Error, Result};
use crate::base::lane::{Lane, LaneSet};
use crate::base::memory::{Mapping, whole_pages};
use crate::base::wait::Doorbell;
use crate::bootstrap::Neighbourhood;

/// What a rank's neighbours read to learn whom else to wake. It is written only when a thread goes to sleep.
#[repr(C, align(128))]
struct Sleepers {
    /// The service thread is asleep, and wants a datagram for the next internal message.
    service_asleep: AtomicBool,
    /// A neighbour is asleep until one of this rank's rings has room.
    room_wanted: AtomicBool,
    /// This rank is such a neighbour.
    wants_room: AtomicBool,
}

pub(crate) struct Smp {
    /// All the neighbours' sleepers, then all their rings.
    sleepers: NonNull<Sleepers>,
    rings: NonNull<[Ring; 3]>,
    /// This rank's own, which every poll reads.
    own: (*const Sleepers, *const [Ring; 3]),
    _memory: Arc<Mapping>,
    index: usize,
    ranks: Box<[usize]>,
    doorbells: Doorbells,
    /// By class, the count of claims that `mark_queued` found.
    marks: [AtomicU32; 3],
    gaps: [Mutex<Gaps>; 3],
    /// Wakes the service thread. A datagram says nothing, so a stranger's does no harm.
    service_bell: Guarded<UnixDatagram>,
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
    doorbell: &'a Doorbell,
    class: Class,
}

impl Smp {
    /// The most bytes that [`send_small`](Smp::send_small) takes.
    pub const SMALL: usize = INLINE;

    /// The shared bytes that `neighbours` ranks need: whole pages.
    pub fn footprint(neighbours: usize) -> usize {
        whole_pages(neighbours * size_of::<Sleepers>()) + whole_pages(neighbours * size_of::<[Ring; 3]>())
    }

    /// `memory` is the neighbourhood's, and has [`footprint`](Smp::footprint) zeroes at `offset`, which starts a page.
    pub fn open(
        memory: Arc<Mapping>,
        offset: usize,
        neighbourhood: &Neighbourhood,
        doorbells: Doorbells,
    ) -> Result<Smp> {
        let Neighbourhood { ranks, index, name, .. } = neighbourhood;
        let service_bell = bell_socket()
            .and_then(|socket| Ok(rustix::net::bind(&socket, &bell_address(name, *index)?).map(|()| socket)?))
            .map(Guarded::new)
            .map_err(|cause| Error::system("open a Unix socket", cause))?;
        let sleepers = NonNull::new(memory.at(offset)).expect("it is mapped").cast::<Sleepers>();
        // SAFETY: the footprint has the rings after the sleepers.
        let rings = unsafe { sleepers.byte_add(whole_pages(ranks.len() * size_of::<Sleepers>())) }.cast::<[Ring; 3]>();
        Ok(Smp {
            sleepers,
            rings,
            own: (sleepers.as_ptr().wrapping_add(*index), rings.as_ptr().wrapping_add(*index)),
            _memory: memory,
            index: *index,
            ranks: ranks.as_slice().into(),
            doorbells,
            marks: Default::default(),
            gaps: Default::default(),
            service_bell,
            name: name.clone(),
        })
    }

    /// Claims room for `length` bytes, if `peer` is a neighbour and has any.
    #[inline(always)]
    pub fn reserve(&self, peer: usize, class: Class, length: usize) -> Option<Reservation<'_>> {
        self.reserve_by(peer, class, |ring| ring.claim(length))
    }

    #[inline(always)]
    fn reserve_by<'a>(
        &'a self,
        peer: usize,
        class: Class,
        claim: impl FnOnce(&'a Ring) -> Option<Claim<'a>>,
    ) -> Option<Reservation<'a>> {
        let target = self.doorbells.index_of(peer)?;
        let doorbell = self.doorbells.all().get(target)?;
        // SAFETY: there are as many sets of rings as doorbells.
        let rings = unsafe { self.rings().get_unchecked(target) };
        Some(Reservation { smp: self, claim: claim(&rings[class as usize])?, doorbell, class })
    }

    /// Sends, if `peer` is a neighbour and has room.
    #[inline(always)]
    pub fn send(&self, peer: usize, message: Outgoing<'_>) -> bool {
        self.reserve(peer, message.class, message.len()).map(|reservation| reservation.send(message)).is_some()
    }

    /// One try at [`send`](Smp::send) for at most [`SMALL`](Smp::SMALL) bytes. It is short enough to inline anywhere.
    #[inline(always)]
    pub fn send_small(&self, peer: usize, message: Outgoing<'_>) -> bool {
        let Some(reservation) = self.reserve_by(
            peer,
            message.class,
            #[inline(always)]
            |ring| ring.try_claim_slot(message.len()),
        ) else {
            return false;
        };
        reservation.send(message);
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

    /// [`Conduit::receive`], without a virtual call for each message. After a user class it wakes this rank's other
    /// threads, since a handler may have done what they wait for.
    #[inline(always)]
    pub fn drain(&self, class: Class, mut deliver: impl FnMut(Incoming<'_>)) -> Polled {
        let drained = self.own_ring(class).drain(
            #[inline(always)]
            |label, bytes| self.hand_over(label, bytes, &mut deliver),
        );
        self.after_draining(class, if drained { Polled::Progress } else { Polled::Contended })
    }

    /// Looks for senders that have stalled in this rank's rings. While there are any, only `receive` delivers.
    pub fn find_gaps(&self) -> bool {
        Class::ALL.into_iter().fold(false, |any, class| self.own_ring(class).find_gaps() | any)
    }

    #[cold]
    fn drain_past_gaps(&self, class: Class, mut deliver: &mut dyn FnMut(Incoming<'_>)) -> Polled {
        let Some(mut gaps) = self.gaps[class as usize].try_lock() else { return Polled::Contended };
        let deliver = &mut |label, bytes: &[u8]| self.hand_over(label, bytes, &mut deliver);
        let polled = self.own_ring(class).drain_past_gaps(&mut gaps, deliver);
        drop(gaps);
        self.after_draining(class, polled)
    }

    #[inline(always)]
    fn hand_over(&self, Label { source, tag }: Label, bytes: &[u8], deliver: &mut impl FnMut(Incoming<'_>)) {
        if let Some(&source) = self.ranks.get(usize::from(source)) {
            deliver(Incoming { source, lane: Lane::FIRST, tag, bytes });
        }
    }

    #[inline(always)]
    fn after_draining(&self, class: Class, polled: Polled) -> Polled {
        if polled == Polled::Contended {
            return polled;
        }
        self.doorbells.fencing.before_ringing();
        if self.own_sleepers().room_wanted.load(Relaxed) {
            self.offer_room();
        }
        if class != Class::Internal && polled == Polled::Progress {
            self.doorbells.own().ring();
        }
        polled
    }

    #[cold]
    fn offer_room(&self) {
        self.own_sleepers().room_wanted.swap(false, Acquire);
        // Several threads may clear `room_wanted`, but a ring wakes all of a rank's threads, and each asks again.
        for (sleepers, doorbell) in self.sleepers().iter().zip(self.doorbells.all()) {
            if sleepers.wants_room.load(Relaxed) {
                sleepers.wants_room.swap(false, Acquire);
                doorbell.ring();
            }
        }
    }

    fn index_of(&self, neighbour: usize) -> usize {
        self.doorbells.index_of(neighbour).expect("core has checked the rank")
    }

    fn wake_service(&self, target: usize) {
        let asleep = &self.sleepers()[target].service_asleep;
        fence(SeqCst);
        if !asleep.load(Relaxed) || !asleep.swap(false, Relaxed) {
            return;
        }
        let Ok(address) = bell_address(&self.name, target) else { return };
        let ring = |socket: BorrowedFd<'_>| rustix::net::sendto(socket, &[], SendFlags::empty(), &address).is_ok();
        // Unread datagrams count against their sender, so waking hundreds of ranks at once takes further sockets.
        if !ring(self.service_bell.unchecked()) && !bell_socket().is_ok_and(|spare| ring(spare.as_fd())) {
            asleep.store(true, Relaxed);
        }
    }

    #[inline(always)]
    fn sleepers(&self) -> &[Sleepers] {
        // SAFETY: the mapping holds one for each neighbour, all atomics and valid when zero.
        unsafe { std::slice::from_raw_parts(self.sleepers.as_ptr(), self.ranks.len()) }
    }

    #[inline(always)]
    fn rings(&self) -> &[[Ring; 3]] {
        // SAFETY: the mapping holds three rings for each neighbour, valid when zero.
        unsafe { std::slice::from_raw_parts(self.rings.as_ptr(), self.ranks.len()) }
    }

    #[inline(always)]
    fn own_sleepers(&self) -> &Sleepers {
        // SAFETY: it is one of `sleepers`.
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

    #[inline(always)]
    pub fn send(mut self, message: Outgoing<'_>) {
        let (body, trailer) = self.bytes().split_at_mut(message.body.len());
        copy_small(body, message.body);
        copy_small(trailer, message.trailer);
        self.publish(message.tag, message.len());
    }

    /// Sends the first `length` bytes.
    #[inline(always)]
    pub fn publish(self, tag: u16, length: usize) {
        let Reservation { smp, claim, doorbell, class } = self;
        claim.publish(Label { source: smp.index as u16, tag }, length);
        if class != Class::Internal {
            smp.doorbells.fencing.before_ringing();
            doorbell.ring();
        }
    }
}

impl Conduit for Smp {
    fn limits(&self) -> Limits {
        Limits { max_message: MAX_MESSAGE }
    }

    #[inline(always)]
    fn try_send(&self, _: Lane, peer: usize, message: Outgoing<'_>) -> Result<bool> {
        Ok(self.send(peer, message))
    }

    fn send_due(&self, _: Lane, peer: usize) -> Result<()> {
        self.wake_service(self.index_of(peer));
        self.doorbells.wake([peer]);
        Ok(())
    }

    fn has_room(&self, _: Lane, peer: usize, class: Class, length: usize) -> Result<bool> {
        Ok(self.rings()[self.index_of(peer)][class as usize].has_room(length))
    }

    fn poll(&self, _: LaneSet) -> Result<Polled> {
        Ok(Polled::Idle)
    }

    fn receive(&self, class: Class, deliver: &mut dyn FnMut(Incoming<'_>)) -> Polled {
        match self.own_ring(class).has_gaps() {
            true => self.drain_past_gaps(class, deliver),
            false if self.has_mail(class) => self.drain(class, deliver),
            false => Polled::Idle,
        }
    }

    fn push(&self, _: LaneSet) -> Result<()> {
        Ok(())
    }

    fn arm(&self) -> Result<Sleep<'_>> {
        self.own_sleepers().service_asleep.store(true, Relaxed);
        fence(SeqCst);
        Ok(Sleep { descriptors: vec![self.service_bell.unchecked()], deadline: None })
    }

    fn handle_wake_up(&self) {
        let take_one = || rustix::net::recv(self.service_bell.unchecked(), &mut [0; 0], RecvFlags::empty());
        (0..64).take_while(|_| take_one().is_ok()).count();
    }

    fn ask_for_room(&self, peer: usize) {
        self.own_sleepers().wants_room.store(true, Release);
        self.sleepers()[self.index_of(peer)].room_wanted.swap(true, Release);
    }

    fn mark_queued(&self, class: Class) {
        // The ring is read after the old mark, so that of two threads the slower never moves the mark back.
        let _ = self.marks[class as usize].fetch_update(AcqRel, Acquire, |_| Some(self.own_ring(class).claimed()));
    }

    fn has_delivered_marked(&self, class: Class) -> bool {
        self.own_ring(class).has_delivered(self.marks[class as usize].load(Relaxed))
    }

    fn is_drained(&self) -> bool {
        true
    }

    fn halt(&self) {}

    fn give_up_descriptors(&self) {
        self.service_bell.give_up();
    }
}

fn bell_socket() -> std::io::Result<UnixDatagram> {
    UnixDatagram::unbound().and_then(|socket| socket.set_nonblocking(true).map(|()| socket))
}

fn bell_address(name: &str, index: usize) -> rustix::io::Result<SocketAddrUnix> {
    SocketAddrUnix::new_abstract_name(format!("{name}-{index}").as_bytes())
}

/// `copy_from_slice` without a call for what fits a slot: two moves that overlap.
#[inline(always)]
fn copy_small(to: &mut [u8], from: &[u8]) {
    #[inline(always)]
    fn both_ends<const N: usize>(to: &mut [u8], from: &[u8]) {
        to[..N].copy_from_slice(&from[..N]);
        to[from.len() - N..from.len()].copy_from_slice(&from[from.len() - N..]);
    }
    match from.len() {
        0 => {}
        4..=8 => both_ends::<4>(to, from),
        9..=16 => both_ends::<8>(to, from),
        17..=32 => both_ends::<16>(to, from),
        33..=64 => both_ends::<32>(to, from),
        2..=3 => both_ends::<2>(to, from),
        1 => to[0] = from[0],
        // SAFETY: the slices have one length.
        length => unsafe { move_bytes(to[..length].as_mut_ptr(), from.as_ptr(), length) },
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_small_copy_is_whole_at_every_length() {
        for length in 0..=70 {
            let (from, mut to): (Vec<u8>, _) = ((1..=length).collect(), vec![0; length.into()]);
            super::copy_small(&mut to, &from);
            assert_eq!(to, from);
        }
    }
}
