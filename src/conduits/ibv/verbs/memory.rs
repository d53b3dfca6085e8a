//! Protection domains and registered memory.

use std::sync::Arc;

use super::{CallError, CallResult, Device, Handle, abi, created};
use crate::base::memory::Mapping;

pub struct ProtectionDomain {
    pub device: Arc<Device>,
    pub(super) domain: Handle<abi::Opaque>,
}

impl ProtectionDomain {
    pub fn new(device: &Arc<Device>) -> CallResult<Arc<ProtectionDomain>> {
        // SAFETY: the context is open.
        let domain = created("ibv_alloc_pd", unsafe { (device.library.ibv_alloc_pd)(device.context.0) })?;
        Ok(Arc::new(ProtectionDomain { device: device.clone(), domain }))
    }

    /// Whether a region can have an address other than that of its memory.
    pub fn can_choose_addresses(&self) -> bool {
        self.device.library.ibv_reg_mr_iova2.is_some()
    }
}

impl Drop for ProtectionDomain {
    fn drop(&mut self) {
        // SAFETY: every object in the domain holds a reference to it, so none is left.
        unsafe { (self.device.library.ibv_dealloc_pd)(self.domain.0) };
    }
}

/// A registration of memory that somebody else owns.
pub struct Region {
    pub local_key: u32,
    pub remote_key: u32,
    region: Handle<abi::Mr>,
    domain: Arc<ProtectionDomain>,
}

impl Region {
    /// # Safety
    /// The memory may be read, and written as far as `access` allows, by the device until the region is dropped.
    pub unsafe fn new(domain: &Arc<ProtectionDomain>, base: usize, length: usize, access: u32) -> CallResult<Region> {
        // SAFETY: the caller's promise.
        unsafe { Region::at(domain, base, length, base as u64, access) }
    }

    /// The same, for requests that name the first byte by `address`. That is `base` unless the domain
    /// [can choose](ProtectionDomain::can_choose_addresses), and has the same offset in its page.
    ///
    /// # Safety
    /// As for `new`.
    pub unsafe fn at(
        domain: &Arc<ProtectionDomain>,
        base: usize,
        length: usize,
        address: u64,
        access: u32,
    ) -> CallResult<Region> {
        let needs_newer_call = address != base as u64 || access & abi::IBV_ACCESS_RELAXED_ORDERING != 0;
        let (library, start) = (&domain.device.library, base as *mut _);
        // SAFETY: the caller's promise; the library returns a whole `ibv_mr` or null.
        unsafe {
            // Only the newer call knows relaxed ordering, which is a hint and may be left out.
            let region = match library.ibv_reg_mr_iova2.filter(|_| needs_newer_call) {
                Some(register) => register(domain.domain.0, start, length, address, access),
                None => {
                    (library.ibv_reg_mr)(domain.domain.0, start, length, access & !abi::IBV_ACCESS_RELAXED_ORDERING)
                }
            };
            let region = created("ibv_reg_mr", region)?;
            Ok(Region { local_key: (*region.0).lkey, remote_key: (*region.0).rkey, region, domain: domain.clone() })
        }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: the region is live, and this is its only owner.
        unsafe { (self.domain.device.library.ibv_dereg_mr)(self.region.0) };
    }
}

/// Zeroed pages of our own, registered. They share no page with the heap, so hiding them from a child is harmless.
pub struct Pages {
    /// One for each domain. Declared first, so that the registrations end before the mapping does.
    pub regions: Vec<Region>,
    mapping: Mapping,
}

impl Pages {
    pub fn new(domains: &[Arc<ProtectionDomain>], length: usize, access: u32) -> CallResult<Pages> {
        let mapping = Mapping::private(length).map_err(|_| CallError { call: "mmap", errno: libc::ENOMEM })?;
        // SAFETY: the mapping outlasts the regions, and is reached only through raw pointers.
        let register = |domain| unsafe { Region::new(domain, mapping.at(0) as usize, length, access) };
        Ok(Pages { regions: domains.iter().map(register).collect::<CallResult<_>>()?, mapping })
    }

    pub fn base(&self) -> usize {
        self.mapping.at(0) as usize
    }
}
