//! A rank's whole address space as one segment, in which an offset is an address. Only its owner touches it, and only
//! after the kernel has said that the pages are there.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// The index of that segment. No exposed memory is given it.
pub(crate) const ADDRESS_SPACE: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
}

#[derive(Default)]
pub(crate) struct AddressSpace {
    is_open: AtomicBool,
    /// The first address that could not be reached. Every access after it is refused too, because the last piece of a
    /// transfer reports for all.
    fault: OnceLock<(u64, Access)>,
}

impl AddressSpace {
    pub fn open(&self) {
        self.is_open.store(true, Relaxed);
    }

    pub fn is_open(&self) -> bool {
        self.is_open.load(Relaxed)
    }

    pub fn fault(&self) -> Option<(u64, Access)> {
        self.fault.get().copied()
    }

    /// `address` as a pointer, if `length` bytes there allow `access`. It costs a system call for each page.
    #[cold]
    pub fn locate(&self, address: u64, length: usize, access: Access) -> Option<*mut u8> {
        if !self.is_open() || self.fault.get().is_some() {
            return None;
        }
        let (page, end) = (rustix::param::page_size() as u64, address.checked_add(length as u64)?);
        let pages = std::iter::successors(Some(address), |at| (at / page + 1).checked_mul(page));
        match pages.take_while(|&at| at < end).find(|&at| !allows(at, access)) {
            None => Some(std::ptr::with_exposed_provenance_mut(address as usize)),
            Some(at) => self.fault.set((at, access)).ok().and(None),
        }
    }
}

/// Has the kernel read the word at `address`, or combine it atomically with 0. Futexes do that on every kernel and in
/// every sandbox, and give an error where the processor would fault.
fn allows(address: u64, access: Access) -> bool {
    // The comparison decides whether a thread that waits on the word is woken, which such a thread must tolerate.
    const OR_ZERO: libc::c_int = libc::FUTEX_OP_OR << 28 | libc::FUTEX_OP_CMP_EQ << 24 | 0xa5a;
    let (word, unused, none) = ((address & !3) as usize, 0_u32, 0_usize);
    let (other, private) = (&raw const unused, libc::FUTEX_PRIVATE_FLAG);
    // SAFETY: the kernel checks the address, and neither call changes the word's value or waits.
    let outcome = unsafe {
        match access {
            Access::Read => libc::syscall(libc::SYS_futex, word, libc::FUTEX_CMP_REQUEUE | private, 0, none, other, 0),
            Access::Write => {
                libc::syscall(libc::SYS_futex, other, libc::FUTEX_WAKE_OP | private, 0, none, word, OR_ZERO)
            }
        }
    };
    outcome >= 0 || std::io::Error::last_os_error().raw_os_error() == Some(libc::EAGAIN)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::memory::Mapping;

    #[test]
    fn only_pages_that_allow_an_access_are_reached_and_the_first_fault_closes_all() {
        let page = rustix::param::page_size();
        let pages = Mapping::private(3 * page).unwrap();
        for (index, protection) in [(1, libc::PROT_READ), (2, libc::PROT_NONE)] {
            // SAFETY: nothing else uses the pages.
            assert_eq!(unsafe { libc::mprotect(pages.at(index * page).cast(), page, protection) }, 0);
        }
        let start = pages.at(0) as u64;
        for (access, reach) in [(Access::Write, page), (Access::Read, 2 * page)] {
            let space = AddressSpace::default();
            assert_eq!(space.locate(start, 1, access), None);
            space.open();
            assert_eq!(space.locate(start + 1, reach - 1, access), Some(pages.at(1)));
            assert_eq!(space.locate(start + 1, reach, access), None);
            assert_eq!((space.fault(), space.locate(start, 1, access)), (Some((start + reach as u64, access)), None));
        }
    }
}
