//! Messages that need more said of them: medium and long ones with no bytes, and notices of a put's completion.

use farside::{Handler, Job, Message, Token};

use super::handlers::{self, Payload};
use crate::base::error::{Result, fatal};
use crate::base::sanitizer;

/// `GEX_VIS_MAX_PEERCOMPLETION`.
pub const MAX_NOTICE: usize = 127;

/// It is below every index that a client may have.
pub const OPENER: Handler = Handler::at(1);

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

/// The payload of a message to [`OPENER`] that stands for one to `handler`.
pub fn wrap(handler: Handler, content: Content, address: usize, payload: &[u8]) -> Vec<u8> {
    let heading: Heading = [handler.index().into(), content as usize, address];
    [bytemuck::bytes_of(&heading), payload].concat()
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
