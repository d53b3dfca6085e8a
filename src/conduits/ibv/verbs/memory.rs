//! Protection domains and registered memory.

use std::sync::Arc;

use rustix::mm::{MapFlags, ProtFlags};

use super::{Device, Failure, Handle, Outcome, abi, created};

pub struct ProtectionDomain {
    pub device: Arc<Device>,
    pub(super) domain: Handle<abi::Opaque>,
}

impl ProtectionDomain {
    pub fn new(device: &Arc<Device>) -> Outcome<Arc<ProtectionDomain>> {
        // SAFETY: the context is open.
        let domain = created("ibv_alloc_pd", unsafe { (device.library.ibv_alloc_pd)(device.context.0) })?;
        Ok(Arc::new(ProtectionDomain { device: device.clone(), domain }))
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
    pub unsafe fn new(domain: &Arc<ProtectionDomain>, base: usize, length: usize, access: u32) -> Outcome<Region> {
        let register = domain.device.library.ibv_reg_mr;
        // SAFETY: the caller's promise; the library returns a whole `ibv_mr` or null.
        unsafe {
            let region = created("ibv_reg_mr", register(domain.domain.0, base as *mut _, length, access))?;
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
    // Declared first, so that the registration ends before the mapping does.
    pub region: Region,
    mapping: Mapping,
}

impl Pages {
    pub fn new(domain: &Arc<ProtectionDomain>, length: usize, access: u32) -> Outcome<Pages> {
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new anonymous mapping replaces nothing.
        let base = unsafe { rustix::mm::mmap_anonymous(std::ptr::null_mut(), length, protection, MapFlags::PRIVATE) }
            .map_err(|errno| Failure { call: "mmap", errno: errno.raw_os_error() })?;
        let mapping = Mapping { base: base as usize, length };
        // SAFETY: the mapping outlasts the region, and is reached only through raw pointers.
        Ok(Pages { region: unsafe { Region::new(domain, mapping.base, length, access) }?, mapping })
    }

    pub fn base(&self) -> usize {
        self.mapping.base
    }
}

struct Mapping {
    base: usize,
    length: usize,
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the mapping's only owner.
        let _ = unsafe { rustix::mm::munmap(self.base as *mut _, self.length) };
    }
}
