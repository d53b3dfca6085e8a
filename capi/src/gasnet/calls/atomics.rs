//! Atomic domains, and the operations that the header cannot do inline.

use farside::raw::Implicit;
use farside::{Atomic, AtomicOp, Event, GlobalSlice, Mechanism};

use crate::base::abi::{ClientData, Completion, Flags, Out, Rank, common_queries, data_type, flag, op, require_memory};
use crate::base::error::{OrEndJob, fatal, valid};
use crate::base::job::job;
use crate::gasnet::completion::event::Handle;
use crate::gasnet::completion::implicit::complete;
use crate::gasnet::objects::directory::DIRECTORY;
use crate::gasnet::objects::team::Team;
use crate::gasnet::objects::windows;

/// Starts an operation, given the word, the bits of its two operands, and where its result goes or null.
type Start = dyn Fn(u32, GlobalSlice<u8>, [u64; 2], *mut u8) -> farside::Result<Event> + Send + Sync;

/// It begins as `struct farside_domain`.
#[repr(C)]
struct Domain {
    team: &'static Team,
    inline_operations: [u32; 6],

    kind: u32,
    size: usize,
    operations: u32,
    flags: Flags,
    data: ClientData,
    start: Box<Start>,
}

/// An operation's plain form, and what that is to farside.
fn decode(operation: u32) -> Option<(u32, AtomicOp)> {
    let plain = match operation {
        op::GET => return Some((op::GET, AtomicOp::Load)),
        op::SET => return Some((op::SET, AtomicOp::Store)),
        _ if operation >> op::FETCHING_SHIFT == 0 => operation,
        _ if operation.is_power_of_two() => operation >> op::FETCHING_SHIFT,
        _ => return None,
    };
    let meaning = match plain {
        op::AND => AtomicOp::And,
        op::OR => AtomicOp::Or,
        op::XOR => AtomicOp::Xor,
        op::ADD | op::INC => AtomicOp::Add,
        op::SUB | op::DEC => AtomicOp::Subtract,
        op::MULT => AtomicOp::Multiply,
        op::MIN => AtomicOp::Min,
        op::MAX => AtomicOp::Max,
        op::SET => AtomicOp::Swap,
        op::CAS => AtomicOp::CompareSwap,
        _ => return None,
    };
    Some((plain, meaning))
}

/// The size of a word, whether the processor applies the operations, and how to start one.
fn open<T: Atomic>(one: T, meanings: &[AtomicOp], flags: Flags) -> (usize, bool, Box<Start>) {
    let atomics = match flags & flag::AD_FAVOR_NEARBY {
        0 if !DIRECTORY.needs_messages() => job().atomic_domain::<T>(meanings).or_end_job(),
        _ => job().atomics::<T>(),
    };
    let value = |bits: u64| bytemuck::try_cast(bits).unwrap_or_else(|_| bytemuck::cast::<u32, T>(bits as u32));
    let start = move |operation, word: GlobalSlice<u8>, [first, second]: [u64; 2], result: *mut u8| {
        let (plain, meaning) = decode(operation).expect("the domain has only operations that decode");
        let operand = match plain {
            op::INC | op::DEC => one,
            op::CAS => value(second),
            _ => value(first),
        };
        // SAFETY: the client leaves the result alone until the event has happened.
        unsafe { atomics.start_raw(meaning, word.cast().at(0), operand, value(first), result.cast()) }
    };
    (size_of::<T>(), atomics.mechanism() == Mechanism::Cpu, Box::new(start))
}

/// Every rank comes to the same mechanism by itself, so nothing is exchanged.
#[unsafe(no_mangle)]
extern "C" fn gex_AD_Create(
    out: Out<Box<Domain>>,
    team: Option<&'static Team>,
    kind: u32,
    operations: u32,
    flags: Flags,
) {
    let team = valid(team.filter(|_| out.is_wanted()));
    team.members();
    let is_float = matches!(kind, data_type::FLT | data_type::DBL);
    let meaning = |operation: u32| match decode(operation) {
        Some((plain, meaning)) if !(is_float && matches!(plain, op::AND | op::OR | op::XOR)) => meaning,
        _ => fatal!(BadArgument, "{operation:#x} is not an atomic operation on the data type {kind:#x}"),
    };
    let meanings: Vec<_> = (0..32).map(|bit| operations & 1 << bit).filter(|&one| one != 0).map(meaning).collect();
    let (size, is_inline, start) = match kind {
        data_type::I32 => open(1i32, &meanings, flags),
        data_type::U32 => open(1u32, &meanings, flags),
        data_type::I64 => open(1i64, &meanings, flags),
        data_type::U64 => open(1u64, &meanings, flags),
        data_type::FLT => open(1f32, &meanings, flags),
        data_type::DBL => open(1f64, &meanings, flags),
        _ => fatal!(BadArgument, "{kind:#x} is not a data type of atomics"),
    };
    // Only the library has the rules for the least and the greatest of floating-point values.
    let extremes = (op::MIN | op::MAX) | (op::MIN | op::MAX) << op::FETCHING_SHIFT;
    let inline = if is_float { operations & !extremes } else { operations };
    let inline_operations = std::array::from_fn(|index| if is_inline && kind == 1 << index { inline } else { 0 });
    out.set(Box::new(Domain {
        team,
        inline_operations,
        kind,
        size,
        operations,
        flags,
        data: ClientData::default(),
        start,
    }));
}

#[unsafe(no_mangle)]
extern "C" fn gex_AD_Destroy(domain: Option<Box<Domain>>) {
    valid(domain);
}

common_queries!(Domain, gex_AD_QueryFlags, gex_AD_QueryCData, gex_AD_SetCData);

#[unsafe(no_mangle)]
extern "C" fn gex_AD_QueryDT(domain: Option<&Domain>) -> u32 {
    valid(domain).kind
}

#[unsafe(no_mangle)]
extern "C" fn gex_AD_QueryOps(domain: Option<&Domain>) -> u32 {
    valid(domain).operations
}

#[unsafe(no_mangle)]
unsafe extern "C" fn farside_atomic(
    domain: &Domain,
    result: *mut u8,
    rank: Rank,
    address: usize,
    operation: u32,
    first: u64,
    second: u64,
    kind: u32,
    flags: Flags,
    how: Completion,
) -> Handle {
    if kind != domain.kind || !operation.is_power_of_two() || operation & domain.operations == 0 {
        fatal!(
            BadArgument,
            "the atomic domain was not created for the operation {operation:#x} on the data type {kind:#x}"
        );
    }
    windows::reopen(false);
    let (team, _on_lane) = (domain.team, domain.team.endpoint.enter());
    let rank = if flags & flag::RANK_IS_JOBRANK == 0 { rank } else { team.rank_of(rank as usize) };
    let word = team.locate(rank, address, domain.size, flags);
    let is_fetching = operation >> op::FETCHING_SHIFT != 0;
    require_memory(result, is_fetching.into());
    let result = if is_fetching { result } else { std::ptr::null_mut() };
    let group = match operation {
        op::SET => Implicit::Puts,
        op::GET => Implicit::Gets,
        _ => Implicit::Atomics,
    };
    complete(how, group, (domain.start)(operation, word, [first, second], result).or_end_job())
}
