//! Barrier, broadcast and reductions over a team.

use std::ffi::{c_int, c_void};

use farside::raw::Reduction;
use farside::{Pending, ops};

use crate::base::abi::{Flags, Rank, data_type, op, require_memory};
use crate::base::error::{OrEndJob, fatal, valid};
use crate::base::sanitizer;
use crate::base::site::Site;
use crate::gasnet::completion::event::{Handle, Root};
use crate::gasnet::objects::team::{Team, require_addresses};

/// `gex_Coll_ReduceFn_t`.
type UserOperator = unsafe extern "C" fn(*const u8, *mut u8, usize, *const c_void);

/// A small collective among neighbours that keep step has finished as it starts, and needs no event.
#[inline(always)]
fn start(site: Site, begin: impl FnOnce() -> farside::Result<Pending<'static, ()>>) -> Handle {
    site.during(|| {
        let mut pending = begin().or_end_job();
        if pending.test().or_end_job() { Handle::COMPLETE } else { Root::Collectives(vec![pending]).into() }
    })
}

#[unsafe(no_mangle)]
extern "C" fn farside_team_barrier(team: Option<&Team>, _: Flags, site: Site) {
    site.during(|| valid(team).members().barrier()).or_end_job();
}

#[unsafe(no_mangle)]
extern "C" fn farside_start_barrier(team: Option<&Team>, _: Flags, site: Site) -> Handle {
    start(site, || valid(team).members().start_barrier())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn farside_broadcast(
    team: Option<&Team>,
    root: Rank,
    output: *mut u8,
    input: *const u8,
    length: usize,
    flags: Flags,
    site: Site,
) -> Handle {
    let (members, root) = (valid(team).members(), root as usize);
    require_addresses(flags);
    require_memory(output, length);
    require_memory(input, if root == members.rank() { length } else { 0 });
    // SAFETY: the caller leaves both buffers alone until the event has happened.
    start(site, || unsafe { members.start_broadcast_raw(root, input, output, length) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn farside_reduce(
    to_all: c_int,
    team: Option<&Team>,
    root: Rank,
    output: *mut u8,
    input: *const u8,
    kind: u32,
    size: usize,
    count: usize,
    operation: u32,
    user: Option<UserOperator>,
    data: usize,
    flags: Flags,
    site: Site,
) -> Handle {
    let (members, root) = (valid(team).members(), (to_all == 0).then_some(root as usize));
    require_addresses(flags);
    require_memory(input, count);
    require_memory(output, if root.is_none_or(|root| root == members.rank()) { count } else { 0 });
    // SAFETY: the caller gives a fit function, and leaves both buffers alone until the event has happened.
    start(site, || unsafe {
        members.start_reduce_raw(root, input, output, count, reduction(kind, size, operation, user, data))
    })
}

/// # Safety
/// If the operation is the user's, its function combines elements of `size` bytes, on any thread.
#[inline(always)]
unsafe fn reduction(kind: u32, size: usize, operation: u32, user: Option<UserOperator>, data: usize) -> Reduction {
    let own_size = match kind {
        data_type::I32 | data_type::U32 | data_type::FLT => 4,
        data_type::I64 | data_type::U64 | data_type::DBL => 8,
        data_type::USER => size.max(1),
        _ => fatal!(BadArgument, "{kind:#x} is not one of GEX_DT_*"),
    };
    if size != own_size {
        fatal!(BadArgument, "an element of the data type {kind:#x} cannot have {size} bytes");
    }
    if let op::USER | op::USER_NC = operation {
        let user = user.unwrap_or_else(|| fatal!(BadArgument, "a user-defined reduction needs a function"));
        // SAFETY: the caller's promise.
        return unsafe {
            Reduction::from_raw(size, move |left, right, count| {
                sanitizer::calling_back(|| user(left, right, count, data as _))
            })
        };
    }
    macro_rules! built_in {
        ($element:ty $(, $code:ident => $operator:ident)*) => {
            match operation {
                op::ADD => Some(Reduction::new::<$element>(ops::Sum)),
                op::MULT => Some(Reduction::new::<$element>(ops::Product)),
                op::MIN => Some(Reduction::new::<$element>(ops::Min)),
                op::MAX => Some(Reduction::new::<$element>(ops::Max)),
                $(op::$code => Some(Reduction::new::<$element>(ops::$operator)),)*
                _ => None,
            }
        };
    }
    let reduction = match kind {
        data_type::I32 => built_in!(i32, AND => And, OR => Or, XOR => Xor),
        data_type::U32 => built_in!(u32, AND => And, OR => Or, XOR => Xor),
        data_type::I64 => built_in!(i64, AND => And, OR => Or, XOR => Xor),
        data_type::U64 => built_in!(u64, AND => And, OR => Or, XOR => Xor),
        data_type::FLT => built_in!(f32),
        data_type::DBL => built_in!(f64),
        _ => None,
    };
    reduction
        .unwrap_or_else(|| fatal!(BadArgument, "the operation {operation:#x} cannot reduce the data type {kind:#x}"))
}
