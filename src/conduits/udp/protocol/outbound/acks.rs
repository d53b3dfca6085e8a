//! What an acknowledgement tells the sending half: which datagrams have arrived, and which are lost.

use super::super::congestion::cost;
use super::super::pool::Pool;
use super::super::wire::{Gap, Header, Sequence};
use super::super::{Counters, Time};
use super::{Fate, Outbound, REORDERING};

/// How often the oldest datagram is lost before its length is suspected.
const BLACK_HOLE_LOSSES: u8 = 8;

impl Outbound {
    /// Whether the peer could have written this acknowledgement: it names nothing that was never sent.
    pub fn is_plausible(&self, header: &Header) -> bool {
        header.ack.since(self.position.first) <= self.sent as isize && header.echo.since(self.position.serial) <= 0
    }

    /// Takes the acknowledgement in a plausible `header`, with the `gaps` of an `ACK`.
    #[inline]
    pub fn handle_ack(&mut self, now: Time, header: &Header, gaps: &[u8], pool: &mut Pool, counters: &mut Counters) {
        let fresh = header.echo.since(self.position.echoed);
        if fresh >= 0 {
            (self.position.echoed, self.position.peer_window) = (header.echo, header.window);
        }
        if header.kind == Header::ACK {
            self.position.path.handle_answer(header.total);
        }
        if self.sent == 0 {
            self.silence = if fresh > 0 { 0 } else { self.silence };
        } else {
            self.apply_ack(now, header, gaps, pool, counters);
        }
    }

    fn apply_ack(&mut self, now: Time, header: &Header, gaps: &[u8], pool: &mut Pool, counters: &mut Counters) {
        let applied = header.ack.since(self.position.first);
        let mut progress = applied > 0;
        for _ in 0..applied {
            self.settle(0, now, header.echo);
            self.retire_first(pool);
        }
        self.store.free_before(self.queue.front().map(|first| first.extent), pool);
        if applied >= 0
            && let Some(first) = self.queue.front_mut().filter(|first| first.fate == Fate::Held)
        {
            // The peer would have applied it by now, so what it held in that place was not ours.
            (first.fate, self.lost) = (Fate::Lost, self.lost + 1);
        }
        let mut listed = header.ack.since(self.position.first);
        for Gap { missing, held } in gaps.chunks_exact(size_of::<Gap>()).map(bytemuck::pod_read_unaligned) {
            let start = listed + missing as isize;
            listed = start + held as isize;
            for index in start.max(0) as usize..self.sent.min(listed.max(0) as usize) {
                progress |= self.settle(index, now, header.echo);
            }
        }
        if progress {
            self.handle_progress(now);
        }
        let known = match (header.flags & Header::GAPS, header.kind) {
            (0, _) => self.sent,
            (_, Header::ACK) => self.sent.min(listed.max(0) as usize),
            _ => return,
        };
        self.detect_losses(now, header.echo, known, counters);
        self.congestion.handle_echo(self.circumstances(now), header.echo, self.position.serial);
    }

    /// Notes that the peer has entry `index`. Returns whether that is news.
    #[inline(always)]
    fn settle(&mut self, index: usize, now: Time, echo: Sequence) -> bool {
        let (datagram, position) = (&mut self.queue[index], &mut self.position);
        let cost = cost(datagram.extent.len());
        let fate = std::mem::replace(&mut datagram.fate, Fate::Held);
        match fate {
            Fate::InFlight => self.in_flight -= cost,
            Fate::Lost => self.lost -= 1,
            Fate::Unreported => {}
            Fate::Held | Fate::Unsent => return false,
        }
        // If the timer is overdue then this rank was not looking, and the wait was its own.
        if datagram.serial == echo && now <= self.probe_at {
            position.round_trip.handle_sample(now.saturating_sub(datagram.sent_at), datagram.unloaded);
        }
        if fate == Fate::Lost || (datagram.resent && datagram.serial.since(echo) > 0) {
            // The transmission that was given up has arrived after all.
            position.reordering = position.reordering.saturating_mul(2).min(*REORDERING.end());
        }
        self.congestion.handle_delivered(cost);
        true
    }

    #[inline]
    fn retire_first(&mut self, pool: &mut Pool) {
        let datagram = self.queue.pop_front().expect("only what was sent is acknowledged");
        pool.refund(if datagram.is_stored() { 0 } else { datagram.extent.len() });
        self.acknowledged = self.acknowledged.max(datagram.operation);
        (self.position.first, self.sent, self.first_losses) = (self.position.first.plus(1), self.sent - 1, 0);
    }

    /// Only of the first entries is it `known` whether they have arrived.
    fn detect_losses(&mut self, now: Time, echo: Sequence, known: usize, counters: &mut Counters) {
        let (circumstances, position) = (self.circumstances(now), &mut self.position);
        let loss_age = position.round_trip.loss_age(position.reordering > *REORDERING.start());
        for (index, datagram) in self.queue.range_mut(..self.sent).enumerate() {
            let overtaken = echo.since(datagram.serial);
            if overtaken < 0 && !datagram.resent {
                // Every later entry was first sent later still.
                break;
            }
            let old = now.saturating_sub(datagram.sent_at) > loss_age;
            let is_open = matches!(datagram.fate, Fate::InFlight | Fate::Unreported);
            if !is_open || !(overtaken >= position.reordering.into() || overtaken >= 0 && old) {
                continue;
            }
            let cost = cost(datagram.extent.len());
            if std::mem::replace(&mut datagram.fate, Fate::Unreported) == Fate::InFlight {
                self.in_flight -= cost;
            }
            if index >= known {
                continue;
            }
            (datagram.fate, self.lost) = (Fate::Lost, self.lost + 1);
            self.congestion.handle_lost(circumstances, cost);
            self.first_losses += u8::from(index == 0);
            if self.first_losses == BLACK_HOLE_LOSSES {
                self.first_losses = 0;
                counters.path_shrinks += u64::from(position.path.handle_black_hole(datagram.extent.len()));
            }
        }
    }
}
