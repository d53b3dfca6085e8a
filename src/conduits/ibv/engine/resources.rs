//! What a rank sets up on its rails at init, sized by trying what the devices really do.

use std::fmt;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use bytesize::ByteSize;
use parking_lot::Mutex;

use super::header::HEADER_BYTES;
use super::inbox::SLACK_EACH;
use super::lane::send_queue::FenceTarget;
use super::pool::{CHUNK_BYTES, Chunk};
use super::regions::{Keys, local_keys};
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::lane::MAX_LANES;
use crate::base::settings::{Settings, ibv};
use crate::conduits::conduit::MAX_TRAILER;
use crate::conduits::ibv::memlock::{self, Allowance, QUEUE_BYTES};
use crate::conduits::ibv::rail::{Abilities, Rail};
use crate::conduits::ibv::verbs::{
    CallResult, CompletionChannel, CompletionQueue, Pages, ProtectionDomain, QueuePair, QueueSizes, Region,
    SharedQueue, XrcDomain, abi,
};

/// The fewest requests that a queue has to hold.
const LEAST: QueueSizes = QueueSizes { sends: 2, receives: 6, inline: 0 };

/// The most receives that a shared queue keeps for small messages and notices.
pub const MOST_SLACK: u32 = 256;

/// The longest request. Each completion shows that a connection lives, so even a slow one has to give them often.
const MOST_TRANSFER: u32 = 4 << 20;

/// The queue pairs that a job takes on one HCA. Creation can fail at half of what a device states, and other jobs need
/// some too.
const MOST_PAIRS: u32 = 49_152;

/// What the job asks of a rank.
#[derive(Clone, Copy)]
pub struct Needs<'a> {
    /// How many ranks it may have to reach through this conduit.
    pub remote: usize,
    /// How many connections it takes to reach them all from one lane and rail.
    pub responders: usize,
    /// The most connections that it has open in each direction.
    pub connections: usize,
    /// The longest work request that every port takes, and the longest message that every rank does.
    pub longest_request: u32,
    pub max_message: u32,
    pub fork_hides_pages: bool,
    pub relaxes_ordering: bool,
    pub relaxes_segments: bool,
    /// For XRC: the file that names the domain of the rank's group.
    pub xrc: Option<BorrowedFd<'a>>,
}

/// The default for [`Needs::connections`], where so many ranks use each HCA.
pub fn connection_share(max_qp: u32, ranks: usize) -> usize {
    ((max_qp / 2).min(MOST_PAIRS) as usize / (2 * ranks)).max(2)
}

pub struct RailResources {
    pub rail: Arc<Rail>,
    pub channel: Arc<CompletionChannel>,
    /// Where all its receives complete.
    pub arrivals: Arc<CompletionQueue>,
    pub arrival_entries: u32,
    /// The shared receive queue, and how many receives it holds.
    pub shared: Option<(Arc<SharedQueue>, u32)>,
    pub xrc: Option<Arc<XrcDomain>>,
}

#[derive(Clone, Copy)]
pub struct PagedKeys {
    pub puts: Keys,
    pub gets: Keys,
}

/// Fields drop in order: first the shared queues, then the memory that is posted to them.
pub struct Resources {
    pub rails: Vec<RailResources>,
    pub domains: Vec<Arc<ProtectionDomain>>,
    /// Of a connection: `sends` at its origin, and `receives` at a responder with no shared queue.
    pub sizes: QueueSizes,
    /// How many lanes it has locked memory and connections for: a power of two.
    pub lanes: usize,
    /// The most requests that one lane keeps. Its completion queues hold twice as many, for their fences.
    pub lane_requests: usize,
    pub connections: usize,
    pub credit_budget: u32,
    pub largest_window: u16,
    pub max_message: usize,
    pub max_transfer: usize,
    pub largest_region: usize,
    pub zero_copy_size: usize,
    pub fork_hides_pages: bool,
    /// The access flag for relaxed ordering, or 0: for memory that only this rank names, and for segments.
    pub local_ordering: u32,
    pub remote_ordering: u32,
    /// The keys to all of this process's memory, if the devices page it in on demand.
    pub paged_keys: Option<PagedKeys>,
    _paged: [Vec<Region>; 2],
    /// A word that peers' fences read, and one for what this rank has to read though nobody wants it.
    words: Pages,
    bounce_buffers: usize,
    /// The locked memory that buffers and connections could come to need.
    growth: u64,
    memlock_limit: Option<u64>,
    /// The memory of every pool, and its size.
    chunks: Mutex<(Vec<Pages>, u64)>,
}

impl Resources {
    pub fn new(rails: Vec<Arc<Rail>>, settings: &Settings, needs: Needs<'_>) -> Result<Resources> {
        let max_message = needs.max_message.min(needs.longest_request.saturating_sub(HEADER_BYTES as u32)) as usize;
        if max_message < 512 + MAX_TRAILER {
            let finding = format!("the job's ports carry at most {} bytes in one request", needs.longest_request);
            return Err(too_small(&rails[0], finding));
        }
        let mut sizes = QueueSizes {
            sends: settings.get(&ibv::SEND_DEPTH),
            receives: 3 * settings.get(&ibv::CREDITS) + SLACK_EACH,
            inline: settings.get(&ibv::INLINE_SIZE),
        };
        for rail in &rails {
            sizes = fit(rail, sizes)?;
        }
        let least = |limit: fn(&abi::DeviceAttr) -> u64| {
            rails.iter().map(|rail| limit(&rail.device.attributes)).fold(u64::MAX, u64::min) as usize
        };
        let (most_entries, largest_region) =
            (least(|limits| limits.max_cqe as u64), least(|limits| limits.max_mr_size));

        // Under a limit on locked memory, buffers leave most of it to the segment.
        let (memlock_limit, buffer_size) = (memlock::limit(), buffer_size(max_message) as u64);
        let affordable = memlock_limit.map_or(u64::MAX, |limit| limit / 8 / buffer_size / 3);
        let wanted = (2 * needs.remote as u64).min(512) + u64::from(settings.get(&ibv::SPARE_BUFFERS) / 3);
        let credit_budget = wanted.min(affordable).max(1) as u32;

        let domains: Vec<_> = rails.iter().map(|rail| rail.domain.clone()).collect();
        let words = Pages::new(&domains, 16, abi::IBV_ACCESS_LOCAL_WRITE | abi::IBV_ACCESS_REMOTE_READ);
        let words = words.map_err(|cause| rails[0].cannot("register memory", cause, QUEUE_BYTES))?;
        let pages = |its: Abilities| if needs.xrc.is_some() { its.pages_over_xrc } else { its.pages_on_demand };
        let paged = rails.iter().map(|rail| pages(rail.abilities).then(|| rail.register_everything().ok())?);
        let (sources, targets): (Vec<_>, Vec<_>) = paged.collect::<Option<_>>().unwrap_or_default();

        let equip = |rail| RailResources::new(rail, settings, &needs, MOST_SLACK + 3 * credit_budget);
        let rails = rails.into_iter().map(equip).collect::<Result<Vec<_>>>()?;
        // Without a shared queue each connection has receives of its own, and all must fit the completion queue.
        let (mut connections, mut largest_window) = (needs.connections, settings.get(&ibv::CREDITS));
        for rail in rails.iter().filter(|rail| rail.shared.is_none()) {
            let each = if settings.get(&ibv::CONNECTIONS).is_some() { 1 } else { 64 };
            connections = connections.min((rail.arrival_entries as usize / each).max(2));
            sizes.receives = sizes.receives.min(rail.arrival_entries / connections as u32);
            // A source has a window for each of the three classes, and every credit needs a receive.
            largest_window = largest_window.min((sizes.receives.saturating_sub(SLACK_EACH) / 3).max(1));
        }

        let bounce_buffers = settings.get(&ibv::BOUNCE_BUFFERS) as usize;
        let peers = needs.remote.min(connections) as u64 + 1;
        let receives = u64::from(MOST_SLACK + 3 * credit_budget)
            .min(peers * u64::from(3 * settings.get(&ibv::CREDITS) + SLACK_EACH));
        // A further lane has bounce buffers, a completion queue and a connection. All of them get a sixteenth.
        let lane_bytes = bounce_buffers.div_ceil(4) as u64 * buffer_size + 4 * QUEUE_BYTES;
        let affordable = memlock_limit.map_or(MAX_LANES, |limit| (limit / 16 / lane_bytes) as usize + 1);
        // Lanes that take connections from each other are slower than one.
        let connectable = connections / (needs.responders * rails.len()).max(1);
        let lanes = 1 << affordable.min(connectable).clamp(1, MAX_LANES).ilog2();
        let buffers = (receives + bounce_buffers as u64) * buffer_size + CHUNK_BYTES as u64;
        let ordering = |is_relaxed| if is_relaxed { abi::IBV_ACCESS_RELAXED_ORDERING } else { 0 };
        Ok(Resources {
            sizes,
            lanes,
            lane_requests: (sizes.sends as usize).max(1024).min(most_entries / 2),
            connections,
            credit_budget,
            largest_window: largest_window as u16,
            max_message,
            max_transfer: needs.longest_request.min(MOST_TRANSFER) as usize,
            largest_region,
            zero_copy_size: settings.get(&ibv::ZERO_COPY_SIZE) as usize,
            fork_hides_pages: needs.fork_hides_pages,
            local_ordering: ordering(needs.relaxes_ordering),
            remote_ordering: ordering(needs.relaxes_segments),
            paged_keys: (!sources.is_empty())
                .then(|| PagedKeys { puts: local_keys(&sources), gets: local_keys(&targets) }),
            _paged: [sources, targets],
            words,
            bounce_buffers,
            growth: buffers + 2 * peers * QUEUE_BYTES + (lanes as u64 - 1) * lane_bytes,
            memlock_limit,
            chunks: Mutex::default(),
            rails,
            domains,
        })
    }

    pub fn uses_xrc(&self) -> bool {
        self.rails[0].xrc.is_some()
    }

    pub fn buffer_size(&self) -> usize {
        buffer_size(self.max_message)
    }

    /// There can be many further lanes, so each gets fewer than the first.
    pub fn bounce_buffers(&self, lane: u8) -> usize {
        if lane == 0 { self.bounce_buffers } else { self.bounce_buffers.div_ceil(4) }
    }

    /// Registers more buffers: as many as one region holds of `wanted`, or else of the usual amount.
    pub fn new_chunk(&self, wanted: Option<usize>) -> Result<Chunk> {
        let size = self.buffer_size();
        let buffers = wanted.unwrap_or(CHUNK_BYTES / size).min(self.largest_region / size).max(1);
        let (bytes, access) = (buffers * size, abi::IBV_ACCESS_LOCAL_WRITE | self.local_ordering);
        let pages = Pages::new(&self.domains, bytes, access).map_err(|cause| {
            self.rails[0].rail.cannot("register message buffers", cause, bytes as u64 + 2 * QUEUE_BYTES)
        })?;
        let (chunk, mut chunks) =
            (Chunk { base: pages.base(), keys: local_keys(&pages.regions), buffers }, self.chunks.lock());
        chunks.0.push(pages);
        chunks.1 += bytes as u64;
        Ok(chunk)
    }

    /// The byte that peers' fences read.
    pub fn fence_target(&self, rail: usize) -> FenceTarget {
        let (address, key) = (self.words.base() as u64, self.words.regions[rail].remote_key);
        FenceTarget { address, key, queue: self.rails[rail].queue_number() }
    }

    /// Where fences, and atomics whose old value nobody wants, read to.
    pub fn scratch(&self) -> (usize, Keys) {
        (self.words.base() + 8, local_keys(&self.words.regions))
    }

    pub fn allowance(&self) -> Option<Allowance> {
        let limit = self.memlock_limit?;
        // In a large job most peers are never connected, so half the limit is the most that is set aside.
        Some(Allowance { limit, reserved: self.growth.saturating_sub(self.chunks.lock().1).min(limit / 2) })
    }
}

impl RailResources {
    fn new(rail: Arc<Rail>, settings: &Settings, needs: &Needs<'_>, receives: u32) -> Result<RailResources> {
        let (device, limits) = (&rail.device, &rail.device.attributes);
        let channel = CompletionChannel::new(device, rail.completion_vector);
        let channel = channel.map_err(|cause| rail.cannot("create a completion channel", cause, 0))?;
        let capacity = receives.min(limits.max_srq_wr.min(limits.max_cqe).max(1) as u32);
        let mut shared = match settings.get(&ibv::SRQ).filter(|_| needs.xrc.is_none()) {
            Some(true) => Some(shared_queue(&rail, capacity).map_err(|cause| {
                Error::new(ErrorCode::IbvUnsupportedDevice, "FARSIDE_IBV_SRQ is on, but a shared receive queue fails")
                    .evidence(format!("{}  {cause}", rail.name))
                    .fix("set FARSIDE_IBV_SRQ to auto or off")
            })?),
            None if needs.xrc.is_none() && rail.abilities.shares_receives => shared_queue(&rail, capacity).ok(),
            _ => None,
        };
        let arrival_entries =
            if shared.is_some() || needs.xrc.is_some() { capacity } else { limits.max_cqe.min(8192) as u32 };
        let arrivals = CompletionQueue::new(device, arrival_entries, Some(&channel));
        let arrivals = arrivals.map_err(|cause| rail.cannot("create a completion queue", cause, QUEUE_BYTES))?;
        let mut open_xrc = |file| {
            let xrc = XrcDomain::open(device, Some(file))?;
            shared = Some(SharedQueue::for_xrc(&rail.domain, &xrc, &arrivals, capacity)?);
            Ok(xrc)
        };
        let xrc =
            needs.xrc.map(&mut open_xrc).transpose().map_err(|cause| rail.cannot("set up XRC", cause, QUEUE_BYTES))?;
        Ok(RailResources {
            rail,
            channel,
            arrivals,
            arrival_entries,
            shared: shared.map(|shared| (shared, capacity)),
            xrc,
        })
    }

    /// What XRC requests name this rank by.
    pub fn queue_number(&self) -> u32 {
        self.shared.as_ref().map_or(0, |(queue, _)| queue.number)
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let addresses: Vec<_> = self.rails.iter().map(|rail| rail.rail.address().to_string()).collect();
        let receives = match &self.rails[0] {
            RailResources { xrc: Some(_), .. } => "XRC",
            RailResources { shared: Some(_), .. } => "a shared receive queue",
            _ => "a receive queue for each connection",
        };
        let (QueueSizes { sends, inline, .. }, connections) = (self.sizes, self.connections);
        write!(f, "{}, with {receives}, at most {connections} connections each way", addresses.join(" and "))?;
        let bounce = ByteSize((self.bounce_buffers * self.buffer_size()) as u64);
        write!(f, ", send depth {sends}, inline size {inline} and {bounce} to bounce")?;
        let extras = [(self.local_ordering != 0, "relaxed ordering"), (self.paged_keys.is_some(), "on-demand paging")];
        extras.into_iter().filter(|&(is_used, _)| is_used).try_for_each(|(_, name)| write!(f, "; {name}"))
    }
}

/// Whole cache lines.
fn buffer_size(max_message: usize) -> usize {
    (HEADER_BYTES + max_message).next_multiple_of(64)
}

/// The largest queue pair within `sizes` that the device creates. Its stated limits are only upper bounds.
fn fit(rail: &Rail, sizes: QueueSizes) -> Result<QueueSizes> {
    let limits = &rail.device.attributes;
    let most = limits.max_qp_wr.min(limits.max_cqe / 2).max(0) as u32;
    if most < LEAST.receives {
        return Err(too_small(rail, format!("a queue holds {most} requests, and farside needs {}", LEAST.receives)));
    }
    let inline = if rail.abilities.sends_inline { sizes.inline } else { 0 };
    let mut sizes = QueueSizes { sends: sizes.sends.min(most), receives: sizes.receives.min(most), inline };
    loop {
        match rail.largest_inline(sizes) {
            Ok(inline) => return Ok(QueueSizes { inline, ..sizes }),
            Err(cause) if sizes.sends == LEAST.sends && sizes.receives == LEAST.receives => {
                return Err(rail.cannot("create a queue pair", cause, QUEUE_BYTES));
            }
            Err(_) => {
                sizes.sends = (sizes.sends / 2).max(LEAST.sends);
                sizes.receives = (sizes.receives / 2).max(LEAST.receives);
            }
        }
    }
}

/// A shared receive queue that a queue pair can be created on.
fn shared_queue(rail: &Rail, receives: u32) -> CallResult<Arc<SharedQueue>> {
    let shared = SharedQueue::new(&rail.domain, receives)?;
    QueuePair::new(&rail.domain, &CompletionQueue::new(&rail.device, 2, None)?, Some(&shared), QueueSizes::SMALLEST)?;
    Ok(shared)
}

fn too_small(rail: &Rail, finding: String) -> Error {
    Error::new(ErrorCode::IbvUnsupportedDevice, "an HCA's limits are too small")
        .evidence(format!("{}  {finding}", rail.name))
        .fix("to run without RDMA, use --conduit udp")
}
