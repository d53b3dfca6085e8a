//! Messages that need more said of them: those between endpoints other than the first, medium and long ones with no
//! bytes, and notices of a put's completion.

use farside::{Handler, Job, Message, Token};

use super::handlers::{self, Payload};
use crate::base::error::{OrEndJob, Result, fatal};
use crate::base::sanitizer;
use crate::gasnet::objects::client::client;
use crate::gasnet::objects::team::Ends;

/// `GEX_VIS_MAX_PEERCOMPLETION`.
pub const MAX_NOTICE: usize = 127;

/// It is below every index that a client may have.
pub const OPENER: Handler = Handler::at(1);

/// The client's handler, a [`Content`], and the sender's endpoint and the receiver's. It keeps the payload aligned.
type Heading = [u16; 4];

#[derive(Clone, Copy)]
pub enum Content {
    Short,
    Medium,
    /// The payload is the address and the length of what has been put.
    Long,
    /// A request that its handler sees as a medium reply.
    Notice,
}

pub fn register_envelope(job: &Job) -> Result<()> {
    job.register_at(OPENER, open)?;
    Ok(())
}

/// The medium limit that clients are told, which leaves room for an envelope. GASNet promises 512 bytes.
pub fn max_medium(job: &Job) -> usize {
    (job.max_medium() - size_of::<Heading>()).max(512)
}

/// Whether the longest medium message has room for an envelope.
pub fn always_fits(job: &Job) -> bool {
    max_medium(job) + size_of::<Heading>() <= job.max_medium()
}

/// The payload of a message to [`OPENER`] that stands for one to `handler`.
pub fn wrap(handler: Handler, content: Content, ends: Ends, payload: &[u8]) -> Vec<u8> {
    let heading: Heading = [handler.index().into(), content as u16, ends.local, ends.remote];
    [bytemuck::bytes_of(&heading), payload].concat()
}

fn open(token: Token<'_>, message: Message<'_>) -> farside::Result<()> {
    let (heading, bytes) = message.payload().split_at(size_of::<Heading>());
    let [index, content, remote, local]: Heading = bytemuck::pod_read_unaligned(heading);
    let (source, is_notice) = (token.source(), content == Content::Notice as u16);
    let Some(endpoint) = client().endpoints.get(local) else {
        fatal!(NoSuchHandler, "rank {source} sent a message to endpoint {local}, which has not been created")
    };
    if !is_notice {
        endpoint.require_messages().or_end_job();
    }
    let Some(entry) = handlers::find(local, index) else {
        fatal!(NoSuchHandler, "rank {source} sent a message for handler {index}, which is not registered")
    };
    let payload = match content {
        _ if content == Content::Short as u16 => None,
        _ if content == Content::Long as u16 => {
            let [address, length] = bytemuck::pod_read_unaligned(bytes);
            Some(Payload { address, length, is_long: true })
        }
        _ => Some(Payload { address: bytes.as_ptr() as usize, length: bytes.len(), is_long: false }),
    };
    let (is_request, ends) = (token.is_request() && !is_notice, Ends { local, remote });
    sanitizer::calling_back(|| entry.run(token, (is_request, ends), payload, message.args()));
    Ok(())
}
