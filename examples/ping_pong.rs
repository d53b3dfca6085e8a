//! Each rank bounces a counter off the next one, with active messages: `farside run -n 2 ping_pong`.

use std::sync::atomic::{AtomicU32, Ordering};

use farside::{Message, Token};

const ROUNDS: u32 = 100;

static COUNTER: AtomicU32 = AtomicU32::new(0);

fn main() -> farside::Result<()> {
    let job = farside::init()?;

    // Every rank registers the same handlers in the same order, and none sends until all have.
    let pong = job.register(|_: Token<'_>, message: Message<'_>| {
        assert_eq!(message.payload(), b"pong");
        COUNTER.store(message.args()[0], Ordering::Relaxed);
        Ok(())
    })?;
    let ping = job.register(move |token: Token<'_>, message: Message<'_>| {
        assert_eq!(message.payload(), b"ping");
        token.reply(pong, &[message.args()[0] + 1], b"pong")
    })?;
    job.barrier()?;

    let next = (job.rank() + 1) % job.size();
    for round in 0..ROUNDS {
        job.request(next, ping, &[round], b"ping")?;
        // Handlers run inside this wait, both for our reply and for the previous rank's requests.
        job.wait_for_messages(|| COUNTER.load(Ordering::Relaxed) != round)?;
        assert_eq!(COUNTER.load(Ordering::Relaxed), round + 1);
    }
    job.barrier()?;

    println!("rank {} had {ROUNDS} replies from rank {next}", job.rank());
    job.finalize()
}
