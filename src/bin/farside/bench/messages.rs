//! The active-message benchmarks.
//!
//! Every message carries its number in two arguments. Size 0 is a short message, sizes up to `max_medium` are medium
//! ones, whose handler compares the whole payload, and larger sizes are long ones, checked in the segment afterwards.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use farside::{GlobalSlice, Handler, Job, Message, Result, Token};

use super::pattern::{Pattern, wrong_data};
use super::rig::{Measured, Rig};
use super::threads;
use super::timing::{Batching, Timings};

pub struct Messages {
    inbox: Arc<Inbox>,
    /// Takes a message in.
    count: Handler,
    /// Takes a message in and sends its like back to `count`.
    echo: Handler,
    /// Answers with how many messages have been taken in.
    ask: Handler,
    /// Ends the target's wait.
    release: Handler,
}

/// What this rank's handlers have seen of the current point. They run on one thread at a time.
#[derive(Default)]
struct Inbox {
    /// Every payload is the start of this.
    sent: Vec<u8>,
    /// The medium payload that each message should have.
    length: AtomicU64,
    messages: AtomicU64,
    /// The wrapping sum of their numbers, which is the same in any order of arrival.
    sum: AtomicU64,
    damaged: AtomicU64,
    /// The target's last answer to `ask`, or `UNANSWERED`.
    answer: AtomicU64,
    /// The number of messages that rank 0 sent in all, or `UNANSWERED`.
    total: AtomicU64,
}

const UNANSWERED: u64 = u64::MAX;

impl Messages {
    /// Collective, and to be followed by a barrier. No reply will be larger than `largest_reply`.
    pub fn register(rig: &Rig<'_>, largest_reply: usize) -> Result<Messages> {
        let (job, home) = (rig.job, rig.data(0, largest_reply));
        let mut sent = vec![0; job.max_medium().max(if rig.is_target() { largest_reply } else { 0 })];
        Pattern::Sent.fill(0, &mut sent);
        let inbox = Arc::new(Inbox { sent, ..Inbox::default() });
        let count = register(job, &inbox, |inbox, _, message| {
            inbox.take(&message);
            Ok(())
        })?;
        let echo = register(job, &inbox, move |inbox, token, message| {
            let replied = match message.landed() {
                None => token.reply(count, message.args(), message.payload()),
                Some(landed) => {
                    token.reply_long(home.slice(..landed.len()), count, message.args(), &inbox.sent[..landed.len()])
                }
            };
            inbox.take(&message);
            replied
        })?;
        let answer = register(job, &inbox, |inbox, _, message| {
            inbox.answer.store(decode(&message), Relaxed);
            Ok(())
        })?;
        let ask = register(job, &inbox, move |inbox, token, _| {
            token.reply(answer, &encode(inbox.messages.load(Relaxed)), &[])
        })?;
        let release = register(job, &inbox, |inbox, _, message| {
            inbox.total.store(decode(&message), Relaxed);
            Ok(())
        })?;
        Ok(Messages { inbox, count, echo, ask, release })
    }

    pub fn latency(&self, rig: &mut Rig<'_>, bytes: usize) -> Measured {
        self.run(rig, bytes, |rig, sender| {
            rig.pace.measure(Batching::Latency, Ok, |count| {
                (0..count).try_for_each(|_| {
                    sender.send(self.echo)?;
                    rig.job.wait_for_messages(|| self.inbox.messages.load(Relaxed) >= sender.sent)
                })
            })
        })
    }

    pub fn rate(&self, rig: &mut Rig<'_>, bytes: usize) -> Measured {
        self.run(rig, bytes, |rig, sender| {
            // Each batch takes the next numbers.
            let (sent, first) = (&AtomicU64::new(0), *sender);
            let send = move |count: u64| {
                let mut sender = Sender { sent: sent.fetch_add(count, Relaxed), ..first };
                (0..count).try_for_each(|_| sender.send(self.count))?;
                // A poll sends what this thread's lane has held back.
                rig.job.poll()
            };
            threads::measure((rig.pace, Batching::Stream), std::iter::repeat_n(send, rig.threads), || {
                sender.sent = sent.load(Relaxed);
                // The question may overtake messages that were sent before it.
                while self.handled_by_target(rig)? < sender.sent {}
                Ok(())
            })
        })
    }

    fn handled_by_target(&self, rig: &Rig<'_>) -> Result<u64> {
        self.inbox.answer.store(UNANSWERED, Relaxed);
        rig.job.request(rig.target, self.ask, &[], &[])?;
        rig.job.wait_for_messages(|| self.inbox.answer.load(Relaxed) != UNANSWERED)?;
        Ok(self.inbox.answer.load(Relaxed))
    }

    /// Runs `measure` on rank 0 while the target serves it, then checks what arrived.
    fn run(
        &self,
        rig: &mut Rig<'_>,
        bytes: usize,
        measure: impl FnOnce(&Rig<'_>, &mut Sender<'_>) -> Result<Timings>,
    ) -> Measured {
        let (job, inbox) = (rig.job, &*self.inbox);
        let long = (bytes > job.max_medium()).then(|| rig.data(rig.target, bytes));
        inbox.reset(if long.is_some() { 0 } else { bytes });
        rig.prepare(bytes, Pattern::Sent, Pattern::Stale)?;
        let (mut timings, mut verdict) = (None, Ok(()));
        if rig.is_origin() {
            let mut sender = Sender { job, target: rig.target, payload: &rig.buffer[..bytes], long, sent: 0 };
            timings = Some(measure(rig, &mut sender)?);
            job.request(rig.target, self.release, &encode(sender.sent), &[])?;
            // Each reply was waited for, so their number is right.
            verdict = inbox.check(0, inbox.messages.load(Relaxed));
        } else if rig.is_target() {
            job.wait_for_messages(|| inbox.total.load(Relaxed) != UNANSWERED)?;
            verdict = inbox.check(rig.target, inbox.total.load(Relaxed));
        }
        if long.is_some() && inbox.messages.load(Relaxed) > 0 {
            verdict = verdict.and_then(|()| rig.check_segment(0..bytes));
        }
        rig.agree(verdict)?;
        Ok(timings)
    }
}

/// Sends numbered requests of one size.
#[derive(Clone, Copy)]
struct Sender<'a> {
    job: &'a Job,
    target: usize,
    payload: &'a [u8],
    /// Where the payload goes if it is too large for a medium message.
    long: Option<GlobalSlice<u8>>,
    sent: u64,
}

impl Sender<'_> {
    #[inline]
    fn send(&mut self, handler: Handler) -> Result<()> {
        self.sent += 1;
        match self.long {
            None => self.job.request(self.target, handler, &encode(self.sent), self.payload),
            Some(place) => self.job.request_long(place, handler, &encode(self.sent), self.payload),
        }
    }
}

impl Inbox {
    fn reset(&self, length: usize) {
        self.length.store(length as u64, Relaxed);
        self.total.store(UNANSWERED, Relaxed);
        [&self.messages, &self.sum, &self.damaged].iter().for_each(|counter| counter.store(0, Relaxed));
    }

    #[inline]
    fn take(&self, message: &Message<'_>) {
        // With one thread, a locked addition would only add its cost to every message.
        let add = |counter: &AtomicU64, amount| counter.store(counter.load(Relaxed).wrapping_add(amount), Relaxed);
        let (payload, length) = (message.payload(), self.length.load(Relaxed) as usize);
        if payload.len() != length || (length > 0 && payload != &self.sent[..length]) {
            add(&self.damaged, 1);
        }
        add(&self.sum, decode(message));
        add(&self.messages, 1);
    }

    /// Checks that messages 1 to `total` came, once each and whole.
    fn check(&self, rank: usize, total: u64) -> Result<()> {
        let [messages, sum, damaged] = [&self.messages, &self.sum, &self.damaged].map(|counter| counter.load(Relaxed));
        let summary = if messages != total {
            format!("rank {rank} handled {messages} messages, and {total} were sent")
        } else if damaged > 0 {
            format!("{damaged} of {total} messages reached rank {rank} with the wrong payload")
        } else if sum != (u128::from(total) * u128::from(total + 1) / 2) as u64 {
            format!("messages reached rank {rank} with the wrong arguments")
        } else {
            return Ok(());
        };
        Err(wrong_data(summary))
    }
}

fn register(
    job: &Job,
    inbox: &Arc<Inbox>,
    handle: impl Fn(&Inbox, Token<'_>, Message<'_>) -> Result<()> + Send + Sync + 'static,
) -> Result<Handler> {
    let inbox = Arc::clone(inbox);
    job.register(move |token: Token<'_>, message: Message<'_>| handle(&inbox, token, message))
}

fn encode(number: u64) -> [u32; 2] {
    [number as u32, (number >> 32) as u32]
}

/// No message is number 0, so one with other arguments spoils the sum.
fn decode(message: &Message<'_>) -> u64 {
    match *message.args() {
        [low, high] => u64::from(low) | u64::from(high) << 32,
        _ => 0,
    }
}
