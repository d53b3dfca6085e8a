//! What a rank sets up on its port at init, sized by trying what the device really does.

use std::fmt;
use std::sync::Arc;

use bytesize::ByteSize;

use super::credits::{Budget, NOTICES};
use super::pool::{CHUNK_BYTES, Pool};
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::settings::{Settings, ibv};
use crate::conduits::conduit::MAX_TRAILER;
use crate::conduits::ibv::link::Link;
use crate::conduits::ibv::memlock::{self, QUEUE_BYTES};
use crate::conduits::ibv::verbs::{Channel, CompletionQueue, Outcome, QueuePair, Shape, SharedQueue};

/// The fewest requests that a connection works with.
const LEAST: Shape = Shape { sends: 2, receives: 3 + NOTICES, inline: 0 };

pub struct Resources {
    pub link: Link,
    pub(super) channel: Arc<Channel>,
    pub(super) shape: Shape,
    /// The shared receive queue, and how many receives it holds.
    pub(super) shared: Option<(Arc<SharedQueue>, u32)>,
    pub(super) budget: Budget,
    pub(super) bounce: Pool,
    pub(super) max_message: u32,
    pub(super) zero_copy_size: usize,
    pub(super) fork_hides_pages: bool,
    /// The locked memory that connections to all peers could come to need.
    pub(super) growth: u64,
    pub(super) memlock_limit: Option<u64>,
}

impl Resources {
    pub fn new(
        link: Link,
        settings: &Settings,
        peers: usize,
        max_message: u32,
        fork_hides_pages: bool,
    ) -> Result<Self> {
        if (max_message as usize) < 512 + MAX_TRAILER {
            return Err(too_small(&link, format!("the job's ports carry at most {max_message} bytes in one request")));
        }
        let mut bounce = Pool::new(&link.domain, max_message);
        // One more, as the sink.
        let count = settings.get(&ibv::BOUNCE_BUFFERS) + 1;
        let bytes = u64::from(count) * bounce.size as u64 + CHUNK_BYTES as u64 + 2 * QUEUE_BYTES;
        bounce.reserve(count).map_err(|failure| link.cannot("register message buffers", failure, bytes))?;
        let channel = Channel::new(&link.port.device);
        let channel = channel.map_err(|failure| link.cannot("create a completion channel", failure, 0))?;

        let shape = fit(&link, settings)?;
        let largest_window = (shape.receives - NOTICES) / 3;
        let first_window = largest_window.min(2);
        let most_lent = peers as u64 * 3 * u64::from(largest_window - first_window);
        // Under a limit on locked memory, lent buffers leave most of it to the segment.
        let memlock_limit = memlock::limit();
        let affordable = memlock_limit.map_or(u64::MAX, |limit| limit / 8 / bounce.size as u64);
        let spare = u64::from(settings.get(&ibv::SPARE_BUFFERS)).min(most_lent).min(affordable);
        let receives = peers as u64 * u64::from(3 * first_window + NOTICES) + spare;

        let capacity = receives.clamp(1, link.port.device.attributes.max_srq_wr.max(1) as u64) as u32;
        let shared = match settings.get(&ibv::SRQ) {
            Some(false) => None,
            None => shared_queue(&link, capacity, shape).ok(),
            Some(true) => Some(shared_queue(&link, capacity, shape).map_err(|failure| {
                Error::new(ErrorCode::IbvUnsupportedDevice, "FARSIDE_IBV_SRQ is on, but a shared receive queue fails")
                    .evidence(format!("{}  {failure}", link.address.name))
                    .fix("set FARSIDE_IBV_SRQ to auto or off")
            })?),
        };
        Ok(Resources {
            channel,
            shape,
            shared: shared.map(|shared| (shared, capacity)),
            budget: Budget { first_window, largest_window, spare: spare as u32, poorest: None },
            growth: receives * bounce.size as u64 + CHUNK_BYTES as u64 + (peers as u64 + 2) * QUEUE_BYTES,
            bounce,
            memlock_limit,
            max_message,
            zero_copy_size: settings.get(&ibv::ZERO_COPY_SIZE) as usize,
            fork_hides_pages,
            link,
        })
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let receives = if self.shared.is_some() { "a shared receive queue" } else { "a receive queue per peer" };
        let (Shape { sends, inline, .. }, bounce) = (self.shape, ByteSize(self.bounce.bytes() as u64));
        write!(
            f,
            "{}, with {receives}, send depth {sends}, inline size {inline} and {bounce} to bounce",
            self.link.address
        )
    }
}

/// The largest queue pair within the settings that the device creates. Its stated limits are only upper bounds.
fn fit(link: &Link, settings: &Settings) -> Result<Shape> {
    let limits = &link.port.device.attributes;
    let most = limits.max_qp_wr.min(limits.max_cqe / 2).max(0) as u32;
    if most < LEAST.receives {
        return Err(too_small(link, format!("a queue holds {most} requests, and farside needs {}", LEAST.receives)));
    }
    let mut shape = Shape {
        sends: settings.get(&ibv::SEND_DEPTH).min(most),
        receives: (3 * settings.get(&ibv::CREDITS) + NOTICES).min(most),
        inline: settings.get(&ibv::INLINE_SIZE),
    };
    loop {
        match largest_inline(link, shape) {
            Ok(inline) => return Ok(Shape { inline, ..shape }),
            Err(failure) if shape.sends == LEAST.sends && shape.receives == LEAST.receives => {
                return Err(link.cannot("create a queue pair", failure, QUEUE_BYTES));
            }
            Err(_) => {
                shape.sends = (shape.sends / 2).max(LEAST.sends);
                shape.receives = (shape.receives / 2).max(LEAST.receives);
            }
        }
    }
}

/// The inline size, up to `shape.inline`, with which a queue pair of that shape can be created. It has no query.
pub fn largest_inline(link: &Link, shape: Shape) -> Outcome<u32> {
    let completions = CompletionQueue::new(&link.port.device, 2, None)?;
    let attempt = |inline| QueuePair::new(&link.domain, &completions, None, Shape { inline, ..shape }).map(|_| inline);
    attempt(shape.inline).or_else(|_| {
        let (mut works, mut fails) = (attempt(0)?, shape.inline);
        while fails - works > 1 {
            let middle = works.midpoint(fails);
            *(if attempt(middle).is_ok() { &mut works } else { &mut fails }) = middle;
        }
        Ok(works)
    })
}

/// A shared receive queue that a queue pair can be created on.
pub fn shared_queue(link: &Link, receives: u32, shape: Shape) -> Outcome<Arc<SharedQueue>> {
    let shared = SharedQueue::new(&link.domain, receives)?;
    QueuePair::new(&link.domain, &CompletionQueue::new(&link.port.device, 2, None)?, Some(&shared), shape)?;
    Ok(shared)
}

fn too_small(link: &Link, finding: String) -> Error {
    Error::new(ErrorCode::IbvUnsupportedDevice, "an HCA's limits are too small")
        .evidence(format!("{}  {finding}", link.address.name))
        .fix("to run without RDMA, use --conduit udp")
}
