//! The exchange with one peer while it is active: joins the two halves and the operations that they carry.

use super::inbound::{self, Inbound};
use super::operations::{Ledger, Operations, check_early};
use super::outbound::{self, Outbound};
use super::probe_limit::ProbeLimit;
use super::wire::{Gap, HEADER, Header, MOST_GAPS, Reject, Sequence};
use super::{HELD_BUDGET, MAX_AHEAD, MILLISECOND, Memory, NEVER, PROMPT, Shared, TURN, Time, Unreachable};

/// How long a flow with nothing to do keeps its queues.
const LINGER: Time = 100 * MILLISECOND;

/// All that remains of a flow while its peer is idle.
#[derive(Clone, Copy)]
pub struct Dormant {
    outbound: outbound::Position,
    pub inbound: inbound::Position,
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
    pub inbound: Inbound,
    pub operations: Operations,
    /// Whether the endpoint has it on the list of flows that may have something to send.
    pub listed: bool,
    /// Its place among the flows that have puts or gets outstanding.
    pub place_among_busy: Option<u32>,
    /// When the endpoint next looks at it.
    pub timer: Time,
    /// It waits for its turn to probe.
    queued: bool,
    /// The serial of the last probe, until that is answered.
    probed: Option<Sequence>,
    /// The last period in which `Share` counted this peer.
    counted: u32,
    last_heard: Time,
    /// When the peer last sent a put with a signal, unless this rank has sent one since.
    signalled_at: Option<Time>,
    /// The program met the last such signal with one of its own, and promptly.
    takes_turns: bool,
}

impl Flow {
    pub fn wake(peer: usize, dormant: &Dormant) -> Flow {
        Flow {
            peer,
            outbound: Outbound::new(dormant.outbound, dormant.ledger.issued),
            inbound: Inbound::new(dormant.inbound),
            operations: Operations::new(dormant.ledger),
            listed: false,
            place_among_busy: None,
            timer: NEVER,
            queued: false,
            probed: None,
            counted: 0,
            last_heard: 0,
            signalled_at: None,
            takes_turns: false,
        }
    }

    /// As [`Dormant::progress`].
    pub fn progress(&self) -> u64 {
        u64::from(self.outbound.position.first.0) + u64::from(self.inbound.position.next.0)
    }

    /// What to keep instead of the flow, if it has been idle for long enough.
    pub fn poll_dormant(&self, now: Time) -> Option<Dormant> {
        (now >= self.linger_end() && !self.listed).then_some(Dormant {
            outbound: self.outbound.rest(),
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
            Header::ACK => body.len() <= MOST_GAPS * size_of::<Gap>(),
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
            shared.probe_limit.handle_answer();
        }
        let gaps = if header.kind == Header::ACK { body } else { &[] };
        self.outbound.handle_ack(now, header, gaps, &mut shared.outgoing, &mut shared.counters);
        if header.kind != Header::ACK || header.flags & Header::ANSWER != 0 {
            self.inbound.handle_arrival(now, header);
        }
        if header.kind != Header::DATA {
            return Ok(());
        }
        shared.station.share.handle_data(now, header.length.into(), &mut self.counted);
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

    /// Notes a signal from the peer. Returns whether the program will probably send one back at once.
    pub fn handle_signal(&mut self, now: Time) -> bool {
        self.takes_turns &= self.signalled_at.replace(now).is_none_or(|earlier| now.saturating_sub(earlier) < PROMPT);
        self.takes_turns
    }

    /// Notes that a put and its signal have been queued. Returns whether they promptly follow the peer's.
    pub fn handle_own_signal(&mut self, now: Time) -> bool {
        self.outbound.end_signal();
        let is_prompt = self.signalled_at.take().map(|signalled_at| now.saturating_sub(signalled_at) < PROMPT);
        self.takes_turns = is_prompt.unwrap_or(self.takes_turns);
        is_prompt == Some(true)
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

    /// Sends one turn of the data that the windows allow, and an acknowledgement if one is due. Returns whether data left.
    pub fn transmit(&mut self, now: Time, shared: &mut Shared, memory: &impl Memory) -> bool {
        self.operations.serve(&mut self.outbound, shared, memory);
        let (stamp, mut sent) = (self.stamp(shared), 0);
        self.outbound.resume();
        while self.outbound.has_work() && sent < TURN {
            let more = self.outbound.transmit(now, (self.peer, &stamp), TURN - sent, shared);
            sent += more;
            if more == 0 || sent >= TURN || !self.operations.serve(&mut self.outbound, shared, memory) {
                break;
            }
        }
        if sent > 0 {
            self.outbound.end_turn(now, sent >= TURN, self.operations.has_unsent());
            self.inbound.handle_stamp_sent();
        }
        if self.inbound.ack_due() <= now {
            self.send_ack(stamp, shared);
            shared.counters.acks += 1;
        }
        sent > 0
    }

    /// Asks for a turn to probe, if the peer's answer is overdue.
    pub fn queue_probe(&mut self, now: Time, limit: &mut ProbeLimit) {
        if now >= self.probe_at() {
            self.queued = true;
            limit.push(self.peer);
        }
    }

    /// Takes that turn, after waiting for at most `wait`. Returns whether a probe was still needed.
    pub fn probe(&mut self, now: Time, wait: Time, shared: &mut Shared) -> Result<bool, Unreachable> {
        self.queued = false;
        let Some(late) = now.checked_sub(self.probe_at()) else { return Ok(false) };
        let (serial, silence) = self.outbound.handle_timeout(now, late.min(wait));
        if silence >= shared.station.config.timeout {
            return Err(Unreachable(self.peer));
        }
        let stamp = self.stamp(shared);
        self.send_ack(Header { serial, flags: stamp.flags | Header::ANSWER, ..stamp }, shared);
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
        self.probe_at().min(self.outbound.resume_at()).min(self.inbound.ack_due()).min(self.linger_end())
    }

    /// The part of the header that is the same for every datagram sent now.
    fn stamp(&self, shared: &Shared) -> Header {
        let mut header = Header {
            token: shared.station.token_of(self.peer),
            source: shared.station.config.rank as u32,
            window: shared.station.share.window(),
            flags: Header::lane_flags(shared.lane),
            ..Header::default()
        };
        self.inbound.stamp(&mut header);
        header
    }

    fn send_ack(&mut self, mut header: Header, shared: &mut Shared) {
        let gaps = self.inbound.write_ack(&mut header);
        header.length = (HEADER + size_of_val(&gaps[..])) as u16;
        shared.departures.add_copy(self.peer, bytemuck::bytes_of(&header), bytemuck::cast_slice(&gaps));
    }
}
