//! The soak's handlers, which check each request and its order, and answer in kind.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use farside::{Aggregator, GlobalSlice, Handler, Job, Message, RemoteFunction, Result, Token};

use crate::data::{check, piece};

/// A request's arguments are the sender's lane, its count of earlier requests to that rank, and the offset and length
/// of its payload in the pool. A reply has the same, and the piece one byte further on.
pub struct Handlers<'job> {
    pub echo: Handler,
    /// Adds its items to [`Seen::total`].
    pub adder: Aggregator<'job, u64>,
    /// Gives [`scramble`] of its argument.
    pub scrambler: RemoteFunction<'job, u64, u64>,
    pub seen: Arc<Seen>,
}

pub struct Seen {
    /// By the sender's lane.
    requests: Vec<AtomicU32>,
    /// By this rank's thread.
    pub replies: Vec<AtomicU64>,
    pub total: AtomicU64,
}

impl<'job> Handlers<'job> {
    /// Collective. A long reply lands at the start of `region(rank, lane)`.
    pub fn register(
        job: &'job Job,
        threads: usize,
        region: impl Fn(usize, usize) -> GlobalSlice<u8> + Send + Sync + 'static,
    ) -> Result<Handlers<'job>> {
        let requests = (0..threads * job.size()).map(|_| AtomicU32::new(0)).collect();
        let seen = Arc::new(Seen { requests, replies: bytemuck::zeroed_vec(threads), total: AtomicU64::new(0) });
        let [for_replies, for_requests, for_items] = [(); 3].map(|()| seen.clone());

        let count = job.register(move |token, message| {
            let [lane, _, offset, length] = arguments(message);
            check_payload("a reply", &token, message, piece(offset + 1, length))?;
            for_replies.replies[lane % threads].fetch_add(1, Ordering::Release);
            Ok(())
        })?;
        let echo = job.register(move |token, message| {
            let [lane, number, offset, length] = arguments(message);
            assert_eq!(token.source(), lane / threads, "a request has the wrong source");
            let expected = for_requests.requests[lane].fetch_add(1, Ordering::Relaxed);
            assert_eq!(number, expected as usize, "lane {lane}'s request is lost, repeated or out of order");
            check_payload("a request", &token, message, piece(offset, length))?;
            let (answer, home) = (piece(offset + 1, length), region(token.source(), lane));
            match message.landed() {
                Some(_) => token.reply_long(home.slice(..length), count, message.args(), answer),
                None => token.reply(count, message.args(), answer),
            }
        })?;
        let adder = job.aggregator(move |_, items: &[u64]| {
            for_items.total.fetch_add(items.iter().sum(), Ordering::Relaxed);
            Ok(())
        })?;
        let scrambler = job.register_function(|token, value| Ok(scramble(token.rank(), value)))?;
        Ok(Handlers { echo, adder, scrambler, seen })
    }
}

pub fn scramble(rank: usize, value: u64) -> u64 {
    value.rotate_left(17) ^ rank as u64
}

fn arguments(message: Message<'_>) -> [usize; 4] {
    <[u32; 4]>::try_from(message.args()).expect("four arguments were sent").map(|argument| argument as usize)
}

fn check_payload(what: &str, token: &Token<'_>, message: Message<'_>, expected: &[u8]) -> Result<()> {
    if let Some(landed) = message.landed() {
        let mut found = vec![0; landed.len()];
        token.get(landed, &mut found)?;
        check(what, &found, expected);
    } else {
        check(what, message.payload(), expected);
    }
    Ok(())
}
