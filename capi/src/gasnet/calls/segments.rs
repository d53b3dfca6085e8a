//! Segments: the one that all ranks attach together, and those that a rank creates alone.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicPtr, Ordering};

use crate::gasnet::objects::segment::Segment;
use farside::{ErrorCode, SegmentSize};

use super::am::{self, LegacyEntry};
use super::system::rank_table;
use crate::base::abi::{Flags, Memvec, Out, PAGE_SIZE};
use crate::base::error::{Fault, OrEndJob, Result, fatal, fault, given, require_no_flags, status, valid};
use crate::base::job::job;
use crate::gasnet::objects::client::{Client, client, try_client};
use crate::gasnet::objects::directory::{Bound, DIRECTORY};
use crate::gasnet::objects::team::Team;
use crate::gasnet::objects::topology::SegmentMode;
use crate::gasnet::objects::windows;
use crate::tools::say;

/// `GEX_MK_HOST`.
const HOST_MEMORY: usize = 1;

#[unsafe(export_name = "gasnet_client_attach_hook")]
static ATTACH_HOOK: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());

#[unsafe(no_mangle)]
extern "C" fn gex_Segment_QueryClient(_: *const Segment) -> &'static Client {
    client()
}

#[unsafe(no_mangle)]
extern "C" fn gex_Segment_QueryAddr(segment: Option<&Segment>) -> usize {
    valid(segment).bound.base
}

#[unsafe(no_mangle)]
extern "C" fn gex_Segment_QuerySize(segment: Option<&Segment>) -> usize {
    valid(segment).bound.memory.len()
}

#[unsafe(no_mangle)]
extern "C" fn gex_Segment_Attach(out: Out<Option<&'static Segment>>, team: Option<&Team>, size: usize) -> c_int {
    status(|| {
        let is_world = std::ptr::eq(given(team)?, try_client()?.world);
        if !is_world {
            return Err(fault!(Unsupported, "gex_Segment_Attach takes the team that gex_Client_Init made"));
        }
        attach(size, || Ok(()), |segment| out.set(segment))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gasnet_attach(table: *mut LegacyEntry, count: c_int, size: usize, _: usize) -> c_int {
    status(|| {
        try_client()?;
        // SAFETY: the caller gives `count` entries.
        attach(size.max(PAGE_SIZE), || unsafe { am::register_legacy(table, count) }, |_| ())
    })
}

/// Collective. It succeeds on all ranks or none, and not unless `prepare` does.
fn attach(
    size: usize,
    prepare: impl FnOnce() -> Result<()>,
    announce: impl FnOnce(Option<&'static Segment>),
) -> Result<()> {
    let (job, client) = (job(), client());
    let mode = client.topology.mode;
    let (endpoint, largest) = (client.endpoints.first(), client.topology.largest_local_segment);
    let limit = client.topology.segment_limit;
    let is_limited = |resource| {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: it writes only `limit`.
        unsafe { libc::getrlimit(resource, &mut limit) == 0 && limit.rlim_cur != libc::RLIM_INFINITY }
    };
    let ready = match size {
        _ if mode == SegmentMode::Everything => prepare(),
        _ if DIRECTORY.is_attached() || !endpoint.segment().is_null() => {
            Err(fault!(BadArgument, "the first endpoint has a segment already"))
        }
        _ if size == 0 || !size.is_multiple_of(PAGE_SIZE) => {
            Err(fault!(BadArgument, "a segment is one or more pages of {PAGE_SIZE} bytes, not {size} bytes"))
        }
        _ if size > limit => Err(fault!(
            SegmentTooLarge,
            "a segment of {size} bytes is over the limit of {limit}\n  fix: raise GASNET_MAX_SEGSIZE"
        )),
        // Under these limits the largest size leaves room to spare, so the library decides whether more will fit.
        _ if size > largest && !is_limited(libc::RLIMIT_AS) && !is_limited(libc::RLIMIT_FSIZE) => Err(fault!(
            SegmentTooLarge,
            "a segment of {size} bytes is over the limit of {largest}\n  \
             fix: run fewer ranks on each host, raise `ulimit -l` on ibv, or make the program attach a smaller segment"
        )),
        _ => prepare(),
    };
    let is_too_large = mode == SegmentMode::Large && job.raw().registration_limit().is_some_and(|most| size > most);
    let all = job.world().all_gather_one([ready.is_ok(), is_too_large].map(u8::from))?;
    if let Some(first) = all.iter().position(|&[is_ready, _]| is_ready == 0) {
        let fault = ready.err().unwrap_or_else(|| fault!(BadArgument, "rank {first} cannot attach its segment"));
        return Err(fault.reported(first != job.rank()));
    }
    if mode == SegmentMode::Everything {
        announce(None);
        return Ok(());
    }
    let attached = match all.iter().position(|&[_, is_too_large]| is_too_large == 1) {
        Some(first) => attach_unregistered(size, first == job.rank()),
        None => job.attach(SegmentSize::Bytes(size)),
    };
    let first = attached.map_err(|error| {
        let is_about_size = matches!(error.code(), ErrorCode::SegmentTooLarge | ErrorCode::IbvMemlock);
        let advice = "if it takes gasnet_getMaxLocalSegmentSize(), GASNET_MAX_SEGSIZE lowers that";
        Fault::from(error).with_advice(is_about_size.then_some(advice)).reported(job.rank() != 0)
    })?;
    let memory = job.segment(first, job.rank())?;
    let base = Bound { base: 0, memory }.local().unwrap_or(0);
    DIRECTORY.attach(job.world().all_gather_one(base)?);
    windows::open_all();

    let segment = Box::leak(Box::new(Segment::attached(Bound { base, memory })));
    endpoint.bind(segment)?;
    announce(Some(segment));
    // SAFETY: the header declares the hook as null or a function of this type.
    unsafe {
        let hook: Option<extern "C" fn(usize, usize)> = std::mem::transmute(ATTACH_HOOK.load(Ordering::Relaxed));
        hook.inspect(|hook| hook(base, size));
    }
    Ok(job.barrier()?)
}

fn attach_unregistered(size: usize, explains: bool) -> farside::Result<farside::Segment> {
    if explains {
        say(format_args!(
            "warning: rank {} cannot register a segment of {size} bytes, so puts and gets travel as messages\n  \
             fix: raise `ulimit -l`, or lower GASNET_MAX_SEGSIZE",
            job().rank()
        ));
    }
    DIRECTORY.require_messages();
    job().raw().attach_unregistered(size)
}

/// Binds every rank's first endpoint to all of its memory, before any rank can leave init.
pub fn bind_address_spaces() {
    // SAFETY: in this mode the client vouches for every address that it names.
    let spaces = unsafe { job().raw().expose_address_space() };
    (0..job().size()).for_each(|rank| _ = DIRECTORY.insert(rank, 0, Bound { base: 0, memory: spaces.on(rank) }));
    DIRECTORY.require_messages();
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gex_Segment_Create(
    out: Out<*mut Segment>,
    client: Option<&Client>,
    address: *mut u8,
    length: usize,
    kind: usize,
    flags: Flags,
) -> c_int {
    status(|| {
        given(client.filter(|_| out.is_wanted()))?;
        require_no_flags("gex_Segment_Create", flags)?;
        if kind != HOST_MEMORY {
            return Err(fault!(Unsupported, "the only memory kind is GEX_MK_HOST"));
        }
        if length == 0 {
            return Err(fault!(BadArgument, "a segment cannot be empty"));
        }
        // SAFETY: that is the contract of this call.
        let segment = unsafe { Segment::create(address, length, flags) }?;
        out.set(Box::into_raw(Box::new(segment)));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn gex_Segment_Destroy(segment: Option<Box<Segment>>, flags: Flags) {
    let mut segment = valid(segment);
    require_no_flags("gex_Segment_Destroy", flags).or_end_job();
    let Some(exposed) = segment.exposed.take() else { fatal!(Unsupported, "the attached segment cannot be destroyed") };
    client().endpoints.unbind(&segment);
    job().raw().withdraw(exposed);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gasnet_getSegmentInfo(table: *mut MaybeUninit<Memvec>, count: c_int) -> c_int {
    status(|| {
        // SAFETY: the caller gives `count` entries.
        for (rank, entry) in unsafe { rank_table(table, count) }?.iter_mut().enumerate() {
            let bound = DIRECTORY.find(rank, 0).ok_or_else(|| fault!(NotAttached, "rank {rank} has no segment"))?;
            entry.write(Memvec { address: bound.base, length: bound.memory.len() });
        }
        Ok(())
    })
}
