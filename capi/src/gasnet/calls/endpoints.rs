//! Creating endpoints, and binding and publishing their segments.

use std::ffi::c_int;

use super::am::envelope;
use crate::base::abi::{Flags, Out, Rank, array};
use crate::base::error::{Result, fault, given, require_no_flags, status, valid};
use crate::base::job::job;
use crate::gasnet::completion::event::Handle;
use crate::gasnet::objects::client::{Client, client};
use crate::gasnet::objects::directory::{Bound, DIRECTORY};
use crate::gasnet::objects::endpoint::{ALL_CAPABILITIES, Endpoint, MESSAGES};
use crate::gasnet::objects::segment::Segment;
use crate::gasnet::objects::team::Team;

#[unsafe(no_mangle)]
extern "C" fn gex_EP_QueryClient(_: *const Endpoint) -> &'static Client {
    client()
}

#[unsafe(no_mangle)]
extern "C" fn gex_EP_QuerySegment(endpoint: Option<&Endpoint>) -> *const Segment {
    valid(endpoint).segment()
}

#[unsafe(no_mangle)]
extern "C" fn gex_EP_QueryIndex(endpoint: Option<&Endpoint>) -> u16 {
    valid(endpoint).index
}

#[unsafe(no_mangle)]
extern "C" fn gex_EP_Create(
    out: Out<&'static Endpoint>,
    client: Option<&Client>,
    capabilities: u32,
    flags: Flags,
) -> c_int {
    status(|| {
        let client = given(client.filter(|_| out.is_wanted()))?;
        if capabilities == 0 || capabilities & !ALL_CAPABILITIES != 0 {
            return Err(fault!(BadArgument, "{capabilities:#x} is not a set of GEX_EP_CAPABILITY_* values"));
        }
        if capabilities & MESSAGES != 0 && !envelope::always_fits(job()) {
            return Err(fault!(
                BadSetting,
                "messages between endpoints need a FARSIDE_IBV_MESSAGE_SIZE of at least 520"
            ));
        }
        out.set(client.endpoints.create(capabilities, flags)?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn gex_EP_BindSegment(endpoint: Option<&Endpoint>, segment: Option<&Segment>, flags: Flags) -> c_int {
    status(|| require_no_flags("gex_EP_BindSegment", flags).and_then(|()| given(endpoint)?.bind(given(segment)?)))
}

/// What a member tells the others of each endpoint: its index, its segment's base and the length of that segment's
/// ticket, which follows. The attached segment needs no ticket.
type Heading = [usize; 3];

#[unsafe(no_mangle)]
unsafe extern "C" fn gex_EP_PublishBoundSegment(
    team: Option<&Team>,
    endpoints: *const Option<&Endpoint>,
    count: usize,
    flags: Flags,
) -> c_int {
    status(|| {
        let (members, mut own) = (given(team)?.members(), Vec::new());
        // A member whose arguments are bad still takes part, so that the others do not wait for it.
        let described = require_no_flags("gex_EP_PublishBoundSegment", flags).and_then(|()| {
            // SAFETY: the caller gives `count` handles.
            unsafe { array(endpoints, count) }.iter().try_for_each(|&endpoint| {
                let endpoint = given(endpoint)?;
                // SAFETY: a segment is unbound before it is destroyed, which may not happen during this call.
                if let Some(segment) = unsafe { endpoint.segment().as_ref() } {
                    let heading: Heading = [endpoint.index.into(), segment.bound.base, segment.ticket().len()];
                    own.extend(bytemuck::bytes_of(&heading).iter().chain(segment.ticket()));
                }
                Ok(())
            })
        });
        let lengths = members.all_gather_one(own.len())?;
        let Some(longest @ 1..) = lengths.iter().copied().max() else { return described };
        own.resize(longest, 0);
        let mut all = vec![0; longest * members.size()];
        members.all_gather(&own, &mut all)?;
        let mut each = all.chunks(longest).zip(lengths).enumerate();
        let adopted =
            each.try_for_each(|(member, (entries, length))| adopt(members.job_rank(member)?, &entries[..length]));
        // A member that is done may send a message whose reply names its segment.
        members.barrier()?;
        described.and(adopted)
    })
}

fn adopt(rank: usize, mut entries: &[u8]) -> Result<()> {
    while let Some((heading, rest)) = entries.split_at_checked(size_of::<Heading>()) {
        let [index, base, length]: Heading = bytemuck::pod_read_unaligned(heading);
        let memory = match &rest[..length] {
            [] => job().segment(farside::Segment::FIRST, rank)?,
            ticket => job().raw().adopt(ticket)?,
        };
        if let Some(replaced) = DIRECTORY.insert(rank, index as u16, Bound { base, memory }) {
            // The attached segment had no ticket, and so there is nothing to forget.
            let _ = job().raw().forget(replaced.memory);
        }
        entries = &rest[length..];
    }
    Ok(())
}

/// As in GASNet, the address space that `GASNET_SEGMENT_EVERYTHING` opens does not count as a bound segment.
fn find_bound(team: Option<&Team>, rank: Rank) -> Option<Bound> {
    valid(team).find_segment(rank).filter(|bound| bound.base != 0)
}

fn describe(bound: Bound, owners: Out<usize>, local: Out<usize>, size: Out<usize>) {
    owners.set(bound.base);
    local.set(bound.local().unwrap_or(0));
    size.set(bound.memory.len());
}

#[unsafe(no_mangle)]
extern "C" fn gex_EP_QueryBoundSegmentNB(
    team: Option<&Team>,
    rank: Rank,
    owners: Out<usize>,
    local: Out<usize>,
    size: Out<usize>,
    _: Flags,
) -> Handle {
    match find_bound(team, rank) {
        Some(bound) => describe(bound, owners, local, size),
        None => size.set(0),
    }
    Handle::COMPLETE
}

#[unsafe(no_mangle)]
extern "C" fn gex_Segment_QueryBound(
    team: Option<&Team>,
    rank: Rank,
    owners: Out<usize>,
    local: Out<usize>,
    size: Out<usize>,
) -> c_int {
    find_bound(team, rank).map(|bound| describe(bound, owners, local, size)).is_none().into()
}
