//! Uses each feature of a port as a job would, through a loopback connection. Each gives the reason if it fails.

use std::sync::Arc;

use rustix::mm::{MapFlags, MprotectFlags, ProtFlags, mmap_anonymous, mprotect};

use super::probe::{IMMEDIATE, Kind, LENGTH, Probe, Target, pattern};
use crate::base::copy::copy;
use crate::base::error::Result;
use crate::base::memory::Mapping;
use crate::base::settings::{Settings, ibv};
use crate::conduits::ibv::engine::{Atomicity, FenceTarget};
use crate::conduits::ibv::rail::{Abilities, PACKET_MASK, Rail};
use crate::conduits::ibv::verbs::{CallError, QueueSizes, Region, XrcDomain, abi};

pub type Finding<T = ()> = Result<T, String>;

/// Which optional features the job would use.
#[derive(Clone, Copy)]
pub struct Wanted {
    pub atomics: bool,
    pub xrc: bool,
}

/// What a port can do. `note` hears why it cannot do something that was wanted.
pub fn abilities(
    rail: &Arc<Rail>,
    settings: &Settings,
    wanted: Wanted,
    mut note: impl FnMut(&str, String),
) -> Abilities {
    let mut has = |name, finding: Finding| finding.map_err(|why| note(name, why)).is_ok();
    let (plain, inline) = (Loopback::rc(rail, Kind::Rc), settings.get(&ibv::INLINE_SIZE));
    // Without a loopback, nothing is believed. That is waited for only once.
    if !has("optional features", plain.open(0, 0).and_then(|[near, far]| send(&near, &far, 0, 8))) {
        return Abilities::default();
    }
    let inline = rail.largest_inline(QueueSizes { inline, ..QueueSizes::SMALLEST }).unwrap_or(0);
    let mut abilities = Abilities {
        sends_inline: inline > 0 && has("inline requests", plain.inline(inline)),
        shares_receives: settings.get(&ibv::SRQ).is_none() && has("shared receive queue", shared_queue(rail)),
        counts_packets: has("count of packets to resume from", plain.packet_count()),
        pages_on_demand: settings.get(&ibv::ON_DEMAND_PAGING) && on_demand_paging(rail).is_ok(),
        ..Abilities::default()
    };
    if wanted.atomics && has("NIC atomics", atomics(rail)) {
        let is_global = rail.device.attributes.atomic_cap == abi::IBV_ATOMIC_GLOB;
        abilities.atomicity = if is_global { Atomicity::Global } else { Atomicity::Device };
    }
    abilities.has_xrc = wanted.xrc && has("XRC", xrc(rail, abilities, inline));
    abilities.pages_over_xrc =
        abilities.has_xrc && abilities.pages_on_demand && has("on-demand paging over XRC", paging_over_xrc(rail));
    abilities
}

/// Everything that init does between two hosts, on one port.
pub fn loopback(rail: &Arc<Rail>) -> Result<()> {
    let ([near, far], names) = ([Probe::new(rail)?, Probe::new(rail)?], ["this host"; 2]);
    for (one, other) in [(&near, &far), (&far, &near)] {
        one.connect(&other.target, 1).map_err(|cause| one.cannot_connect(&other.target, names, cause))?;
    }
    near.prove_path(&far.target, names)
}

pub fn shared_queue(rail: &Arc<Rail>) -> Finding {
    let [near, far] = Loopback::rc(rail, Kind::RcWithSharedQueue).open(0, 0)?;
    send(&near, &far, 0, 8)
}

pub fn atomics(rail: &Arc<Rail>) -> Finding {
    Loopback::rc(rail, Kind::Rc).atomics()
}

pub fn packet_count(rail: &Arc<Rail>) -> Finding {
    Loopback::rc(rail, Kind::Rc).packet_count()
}

/// XRC has to do all that plain connections were seen to do.
fn xrc(rail: &Arc<Rail>, plain: Abilities, inline: u32) -> Finding {
    let domain = XrcDomain::open(&rail.device, None).map_err(text)?;
    let loopback = Loopback { rail, kinds: [Kind::XrcSender, Kind::XrcReceiver(&domain)] };
    let [near, far] = loopback.open(0, 0)?;
    near.round_trip(&far.target, abi::IBV_WR_RDMA_WRITE, 0, near.longest(&far.target))?;
    send(&near, &far, 0, near.longest(&far.target))?;
    plain.sends_inline.then(|| loopback.inline(inline)).transpose()?;
    plain.counts_packets.then(|| loopback.packet_count()).transpose()?;
    (plain.atomicity != Atomicity::None).then(|| loopback.atomics()).transpose().map(drop)
}

/// Reads another process's word through a receiver of this one's, which works only if both have the same domain.
pub fn shared_xrc_domain(rail: &Arc<Rail>, domain: &Arc<XrcDomain>, word: FenceTarget) -> Finding {
    let [near, far] = Loopback { rail, kinds: [Kind::XrcSender, Kind::XrcReceiver(domain)] }.open(0, 0)?;
    Ok(near.require_there(
        &Target { address: word.address, key: word.key, queue: word.queue, ..far.target.clone() },
        &[0],
    )?)
}

pub fn on_demand_paging(rail: &Arc<Rail>) -> Finding {
    paging(&Loopback::rc(rail, Kind::Rc))
}

fn paging_over_xrc(rail: &Arc<Rail>) -> Finding {
    let domain = XrcDomain::open(&rail.device, None).map_err(text)?;
    paging(&Loopback { rail, kinds: [Kind::XrcSender, Kind::XrcReceiver(&domain)] })
}

/// Writes from read-only memory that was never registered, and again once other memory has taken its place. Then reads
/// into writable memory there.
fn paging(loopback: &Loopback<'_>) -> Finding {
    let (source, target) = loopback.rail.register_everything().map_err(text)?;
    let memory = Mapping::private(LENGTH).map_err(|error| error.summary().to_owned())?;
    let [near, far] = loopback.open(0, 0)?;
    let (start, length) = (memory.at(0), near.longest(&far.target));
    let piece = |region: &Region| abi::Sge { addr: start as u64, length: length as u32, lkey: region.local_key };
    let replace = || {
        // SAFETY: it replaces only the mapping above, to which there is no reference.
        unsafe {
            mmap_anonymous(
                start.cast(),
                LENGTH,
                ProtFlags::READ | ProtFlags::WRITE,
                MapFlags::PRIVATE | MapFlags::FIXED,
            )
        }
        .map_err(|cause| cause.to_string())
    };
    for seed in [1, 2] {
        // SAFETY: the mapping holds `length` bytes, and no request is outstanding.
        unsafe { copy(start, pattern(seed, length).as_ptr(), length) };
        // SAFETY: nothing writes to the mapping until it has been replaced.
        unsafe { mprotect(start.cast(), LENGTH, MprotectFlags::READ) }.map_err(|cause| cause.to_string())?;
        near.run(abi::SendWr { opcode: abi::IBV_WR_RDMA_WRITE, ..far.target.request() }, piece(&source))?;
        near.require_there(&far.target, &pattern(seed, length))?;
        replace()?;
    }
    near.run(abi::SendWr { opcode: abi::IBV_WR_RDMA_READ, ..far.target.request() }, piece(&target))?;
    let mut bytes = vec![0; length];
    // SAFETY: as above.
    unsafe { copy(bytes.as_mut_ptr(), start, length) };
    if bytes == pattern(2, length) { Ok(()) } else { Err("a read did not reach the new pages".into()) }
}

/// The kinds of two probes on one port.
struct Loopback<'a> {
    rail: &'a Arc<Rail>,
    kinds: [Kind<'a>; 2],
}

impl<'a> Loopback<'a> {
    fn rc(rail: &'a Arc<Rail>, far: Kind<'a>) -> Loopback<'a> {
        Loopback { rail, kinds: [Kind::Rc, far] }
    }

    /// A request that fails takes its connection with it, so each feature gets a new one.
    fn open(&self, inline: u32, access: u32) -> Finding<[Probe; 2]> {
        let near = Probe::create(self.rail, self.kinds[0], inline, 0).map_err(text)?;
        let far = Probe::create(self.rail, self.kinds[1], 0, access).map_err(text)?;
        near.connect(&far.target, 1).and_then(|()| far.connect(&near.target, 1)).map_err(text)?;
        Ok([near, far])
    }

    fn inline(&self, size: u32) -> Finding {
        let [near, far] = self.open(size, 0)?;
        if near.pair.inline < size {
            return Err(format!("only {} bytes are granted", near.pair.inline));
        }
        near.round_trip(&far.target, abi::IBV_WR_RDMA_WRITE, abi::IBV_SEND_INLINE, size as usize)?;
        send(&near, &far, abi::IBV_SEND_INLINE, size as usize)
    }

    /// Whether a stopped queue pair has counted packets as a repair counts them.
    fn packet_count(&self) -> Finding {
        let [near, far] = self.open(0, 0)?;
        let (length, ours) = (near.longest(&far.target) - 1, &near.target.endpoint);
        near.round_trip(&far.target, abi::IBV_WR_RDMA_WRITE, 0, length)?;
        send(&near, &far, 0, 8)?;
        let next = far.pair.stop().and_then(|()| far.pair.expected_packet()).map_err(text)?;
        let (counted, sent) =
            (next.wrapping_sub(ours.first_packet) & PACKET_MASK, 2 * (length as u32).div_ceil(ours.port.mtu) + 2);
        if counted == sent { Ok(()) } else { Err(format!("ibv_query_qp counts {counted} of {sent}")) }
    }

    /// Some devices keep the word or the answer in network order, which this refuses.
    fn atomics(&self) -> Finding {
        const FIRST: u64 = 0x0102_0304_0506_07ff;
        if self.rail.device.attributes.atomic_cap == abi::IBV_ATOMIC_NONE {
            return Err("the device has none".into());
        }
        let [near, far] = self.open(0, abi::IBV_ACCESS_REMOTE_ATOMIC)?;
        let (swap, add) = (abi::IBV_WR_ATOMIC_CMP_AND_SWP, abi::IBV_WR_ATOMIC_FETCH_AND_ADD);
        for (opcode, operand, old, new) in [(swap, 0, 0, FIRST), (add, 1, FIRST, FIRST + 1)] {
            let mut request = far.target.request();
            request.make_atomic(opcode, operand, FIRST);
            near.run(request, near.piece(0, 8))?;
            let found =
                [near.bytes(0, 8), far.bytes(2 * LENGTH, 8)].map(|bytes| bytemuck::pod_read_unaligned::<u64>(&bytes));
            if found != [old, new] {
                let is_swapped = found[0] != old && found[0] == old.swap_bytes() || found[1] == new.swap_bytes();
                return Err(if is_swapped { "not in this host's byte order" } else { "they give wrong values" }.into());
            }
        }
        Ok(())
    }
}

fn send(near: &Probe, far: &Probe, flags: u32, length: usize) -> Finding {
    near.round_trip(&far.target, abi::IBV_WR_SEND_WITH_IMM, flags, length)?;
    let received = far.await_completion()?;
    let is_right = (received.byte_len, received.imm_data) == (length as u32, IMMEDIATE);
    if is_right { Ok(()) } else { Err("a send arrived with another length or immediate data".into()) }
}

fn text(cause: CallError) -> String {
    cause.to_string()
}
