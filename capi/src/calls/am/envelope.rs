//! Messages that need more said of them: medium and long ones with no bytes, and notices of a put's completion.

use farside::{Handler, Job, Message, Token};

use super::handlers::{self, Payload};
use super::send::{Head, Target};
use crate::client::job;
use crate::error::{Result, fatal};
use crate::sanitizer;

/// `GEX_VIS_MAX_PEERCOMPLETION`.
pub const MAX_NOTICE: usize = 127;

/// It is below every index that a client may have.
const OPENER: Handler = Handler::at(1);

/// The client's handler, a [`Content`], and a long message's destination. Any payload follows.
type Heading = [usize; 3];

#[derive(Clone, Copy)]
pub enum Content {
    Medium,
    Long,
    /// A request that its handler sees as a medium reply.
    Notice,
}

pub fn register_envelope(job: &Job) -> Result<()> {
    job.register_at(OPENER, open)?;
    Ok(())
}

/// Says whether it went.
#[cold]
pub fn send(target: &mut Target<'_, '_>, head: Head<'_>, content: Content, address: usize, payload: &[u8]) -> bool {
    let heading: Heading = [head.handler.index().into(), content as usize, address];
    target.send(Head { handler: OPENER, ..head }, &[bytemuck::bytes_of(&heading), payload].concat())
}

pub fn notify(rank: usize, handler: u8, payload: &[u8]) {
    send(&mut Target::Request(job(), rank), Head::new(handler, 0, &[]), Content::Notice, 0, payload);
}

fn open(token: Token<'_>, message: Message<'_>) -> farside::Result<()> {
    let (heading, bytes) = message.payload().split_at(size_of::<Heading>());
    let [index, content, address]: Heading = bytemuck::pod_read_unaligned(heading);
    let Some(entry) = handlers::find(index) else {
        fatal!(NoSuchHandler, "rank {} sent a message for handler {index}, which is not registered", token.source())
    };
    let is_long = content == Content::Long as usize;
    let payload =
        Payload { address: if is_long { address } else { bytes.as_ptr() as usize }, length: bytes.len(), is_long };
    let is_request = token.is_request() && content != Content::Notice as usize;
    sanitizer::calling_back(|| entry.run(token, is_request, Some(payload), message.args()));
    Ok(())
}
