//! What a rank answers to an operation on memory that it does not have.

use bytemuck::{Pod, Zeroable};

use super::address_space::{ADDRESS_SPACE, Access};
use super::error::{Error, ErrorCode};

/// Why a rank would not apply an operation to its own memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Refusal {
    segment: u32,
    /// One of the constants below.
    cause: u32,
    /// In the address space, the place that could not be reached.
    address: u64,
}

impl Refusal {
    const WITHDRAWN: u32 = 0;
    const OUT_OF_BOUNDS: u32 = 1;
    const UNREADABLE: u32 = 2;
    const UNWRITABLE: u32 = 3;

    pub fn new(segment: u32, exists: bool) -> Refusal {
        Refusal { segment, cause: if exists { Refusal::OUT_OF_BOUNDS } else { Refusal::WITHDRAWN }, address: 0 }
    }

    pub fn of_fault((address, access): (u64, Access)) -> Refusal {
        let cause = if access == Access::Read { Refusal::UNREADABLE } else { Refusal::UNWRITABLE };
        Refusal { segment: ADDRESS_SPACE, cause, address }
    }

    /// The error of the rank that asked `owner`.
    #[cold]
    pub fn into_error(self, owner: usize) -> Error {
        let refused = format!("rank {owner} refused an operation on its segment {}", self.segment);
        let lacks = |kind: &str| {
            Error::new(ErrorCode::OutOfBounds, format!("rank {owner} has no {kind} memory at {:#x}", self.address))
                .fix("use an address that the owner gave, since each process has its own layout")
        };
        match self.cause {
            Refusal::UNREADABLE => lacks("readable"),
            Refusal::UNWRITABLE => lacks("writable"),
            Refusal::WITHDRAWN => Error::new(ErrorCode::NotAttached, format!("{refused}, which it has withdrawn"))
                .fix("withdraw memory only once no rank will use it again"),
            _ => Error::new(ErrorCode::OutOfBounds, format!("{refused}, which is not as its ticket describes it"))
                .fix("pass the ticket on exactly as `expose` gave it"),
        }
    }
}
