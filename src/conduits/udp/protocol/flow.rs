//! The exchange with one peer while it is active: joins the two halves and the operations that they carry.

use super::inbound::{self, Inbound};
use super::operations::{Ledger, Operations, check_early};
use super::outbound::{self, Outbound};
use super::pacer::Pacer;
use super::wire::{HEADER, Header, Reject, Sequence};
use super::{HELD_BUDGET, Link, MAX_AHEAD, MILLISECOND, Memory, NEVER, Network, Shared, Time, Unreachable};

/// How long a flow with nothing to do keeps its queues.
const LINGER: Time = 100 * MILLISECOND;

/// All that remains of a flow while its peer is idle.
#[derive(Clone, Copy)]
pub struct Dormant {
    outbound: outbound::Position,
    inbound: inbound::Position,
    pub ledger: Ledger,
}

impl Dormant {
    pub fn new(start: Sequence, ceiling: u16) -> Dormant {
        let (outbound, inbound) = (outbound::Position::new(start, ceiling), inbound::Position::new(start));
        Dormant { outbound, inbound, ledger: Ledger::default() }
    }

    /// Changes whenever a datagram is acknowledged or applied.
    pub fn progress(&self) -> u64 {
        u64::from(self.outbound.first.0) + u64::from(self.inbound.next.0)
    }
}

pub struct Flow {
    peer: usize,
    pub outbound: Outbound,
    inbound: Inbound,
    pub operations: Operations,
    /// Whether the endpoint has it on the list of flows that may have something to send.
    pub listed: bool,
    /// When the endpoint next looks at it.
    pub timer: Time,
    /// It waits for the pacer to let it probe.
    queued: bool,
    /// The serial of the last probe, until that is answered.
    probed: Option<Sequence>,
    /// The last period in which `Share` counted this peer.
    counted: u32,
    last_heard: Time,
}

impl Flow {
    pub fn wake(peer: usize, dormant: &Dormant) -> Flow {
        Flow {
            peer,
            outbound: Outbound::new(dormant.outbound, dormant.ledger.issued),
            inbound: Inbound::new(dormant.inbound),
            operations: Operations::new(dormant.ledger),
            listed: false,
            timer: NEVER,
            queued: false,
            probed: None,
            counted: 0,
            last_heard: 0,
        }
    }

    /// As [`Dormant::progress`].
    pub fn progress(&self) -> u64 {
        u64::from(self.outbound.position.first.0) + u64::from(self.inbound.position.next.0)
    }

    /// What to keep instead of the flow, if it has been idle for long enough.
    pub fn poll_dormant(&self, now: Time) -> Option<Dormant> {
        (now >= self.linger_end() && !self.listed).then_some(Dormant {
            outbound: self.outbound.position,
            inbound: self.inbound.position,
            ledger: self.operations.ledger,
        })
    }

    fn linger_end(&self) -> Time {
        let idle = self.outbound.is_empty() && self.inbound.is_idle() && self.operations.is_idle();
        if idle && !self.queued { self.last_heard.max(self.outbound.last_sent) + LINGER } else { NEVER }
    }

    /// Takes a datagram that has the job's token. One that is rejected changes nothing.
    pub fn handle_datagram(
        &mut self,
        now: Time,
        (header, body): (&Header, &[u8]),
        shared: &mut Shared,
        memory: &impl Memory,
    ) -> Result<(), Reject> {
        let distance = self.inbound.distance(header.sequence);
        let whole = body.len() == usize::from(header.total);
        let well_formed = match header.kind {
            Header::DATA => {
                distance < MAX_AHEAD as isize && usize::from(header.offset) + body.len() <= header.total.into()
            }
            Header::ACK => body.len() <= MAX_AHEAD / 8,
            kind => kind == Header::PROBE,
        };
        if !well_formed || !self.outbound.is_plausible(header) {
            return Err(Reject::Malformed);
        }
        if header.kind == Header::DATA && distance == 0 && whole {
            self.operations.check(body, shared.credit, memory)?;
        } else if header.kind == Header::DATA && distance > 0 && whole {
            check_early(body, memory)?;
        }

        self.last_heard = now;
        if self.probed.take_if(|serial| header.echo.since(*serial) >= 0).is_some() {
            shared.pacer.handle_answer();
        }
        let bitmap = if header.kind == Header::ACK { body } else { &[] };
        self.outbound.handle_ack(now, header, bitmap, &mut shared.outgoing, &mut shared.counters);
        if header.kind != Header::ACK || header.flags & Header::ANSWER != 0 {
            self.inbound.handle_arrival(now, header);
        }
        if header.kind != Header::DATA {
            return Ok(());
        }
        shared.share.handle_data(now, header.length.into(), &mut self.counted);
        match distance {
            ..0 => shared.counters.duplicates += 1,
            0 if whole => self.apply(now, body, shared, memory),
            0 => {
                if let Some(frames) = self.inbound.add_piece(header, body) {
                    self.operations.check(&frames, shared.credit, memory)?;
                    self.apply(now, &frames, shared, memory);
                }
            }
            _ if whole && shared.held.lent() < HELD_BUDGET => {
                shared.counters.duplicates += u64::from(!self.inbound.hold(distance as usize, body, &mut shared.held));
            }
            // It is not acknowledged, so it will come again.
            _ => {}
        }
        Ok(())
    }

    /// Applies the next datagram, which has been checked, and those held behind it.
    fn apply(&mut self, now: Time, frames: &[u8], shared: &mut Shared, memory: &impl Memory) {
        self.operations.apply(self.peer, frames, shared, memory);
        while let Some(frames) = self.inbound.advance() {
            let verdict = self.operations.check(&frames, shared.credit, memory);
            match verdict {
                Ok(()) => self.operations.apply(self.peer, &frames, shared, memory),
                Err(reject) => shared.counters.count(reject),
            }
            shared.held.give(frames);
            if verdict.is_err() {
                break;
            }
        }
        if !self.outbound.awaits_ack() {
            self.outbound.handle_progress(now);
        }
    }

    /// Sends the data that the windows allow, and an acknowledgement if one is due. Returns whether data left.
    pub fn transmit(
        &mut self,
        now: Time,
        link: &mut Link<impl Network>,
        shared: &mut Shared,
        memory: &impl Memory,
    ) -> bool {
        self.operations.serve(&mut self.outbound, shared, memory);
        let (stamp, mut any) = (self.stamp(shared), false);
        while self.outbound.has_work() && self.outbound.transmit(now, &stamp, link, &mut shared.counters) {
            any = true;
            if !self.operations.serve(&mut self.outbound, shared, memory) {
                break;
            }
        }
        if any {
            self.inbound.handle_stamp_sent();
        }
        if self.inbound.ack_due() <= now {
            self.send_ack(stamp, 0, link);
            shared.counters.acks += 1;
        }
        any
    }

    /// Asks for a turn to probe, if the peer's answer is overdue.
    pub fn queue_probe(&mut self, now: Time, pacer: &mut Pacer) {
        if now >= self.probe_at() {
            self.queued = true;
            pacer.push(self.peer);
        }
    }

    /// Takes that turn, after waiting for at most `wait`. Returns whether a probe was still needed.
    pub fn probe(
        &mut self,
        now: Time,
        wait: Time,
        link: &mut Link<impl Network>,
        shared: &mut Shared,
    ) -> Result<bool, Unreachable> {
        self.queued = false;
        let Some(late) = now.checked_sub(self.probe_at()) else { return Ok(false) };
        let (serial, silence) = self.outbound.handle_timeout(now, late.min(wait));
        if silence >= shared.timeout {
            return Err(Unreachable(self.peer));
        }
        self.send_ack(Header { serial, ..self.stamp(shared) }, Header::ANSWER, link);
        shared.counters.probes += 1;
        self.probed = Some(serial);
        Ok(true)
    }

    fn probe_at(&self) -> Time {
        let awaits = self.outbound.awaits_ack() || self.operations.awaits_data();
        if awaits && !self.queued { self.outbound.probe_at() } else { NEVER }
    }

    /// When `queue_probe`, `transmit` or `poll_dormant` next has something to do.
    pub fn deadline(&self) -> Time {
        self.probe_at().min(self.outbound.retry_at()).min(self.inbound.ack_due()).min(self.linger_end())
    }

    /// The part of the header that is the same for every datagram sent now.
    fn stamp(&self, shared: &Shared) -> Header {
        let token = shared.token.wrapping_add(self.peer as u64);
        let mut header = Header { token, source: shared.rank, window: shared.share.window(), ..Header::default() };
        self.inbound.stamp(&mut header);
        header
    }

    fn send_ack(&mut self, mut header: Header, flags: u8, link: &mut Link<impl Network>) {
        let mut datagram = [0; HEADER + MAX_AHEAD / 8];
        let length = HEADER + self.inbound.write_ack(&mut header, &mut datagram[HEADER..]);
        Header { length: length as u16, flags, ..header }.write(&mut datagram);
        // If the socket is full this one is as good as lost, and the peer will ask again.
        link.send(&datagram[..length]);
    }
}
