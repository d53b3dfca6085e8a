//! An open device: its attributes, its ports' tables and its events.

use std::ffi::c_void;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::sync::Arc;

use super::{CallError, CallResult, Handle, Library, abi, never_block, status};
use crate::base::descriptors::give_up_foreign;

pub struct Device {
    pub library: Arc<Library>,
    pub attributes: abi::DeviceAttr,
    pub guid: u64,
    pub(super) context: Handle<abi::Context>,
}

impl Device {
    pub(super) fn adopt(library: Arc<Library>, context: Handle<abi::Context>, guid: u64) -> CallResult<Arc<Device>> {
        let mut device = Device { library, attributes: abi::DeviceAttr::default(), guid, context };
        // SAFETY: the context is open and the attributes are writable.
        let result = unsafe { (device.library.ibv_query_device)(device.context.0, &mut device.attributes) };
        status("ibv_query_device", result)?;
        never_block(device.events())?;
        Ok(Arc::new(device))
    }

    pub(super) fn give_up_descriptors(&self) {
        // SAFETY: the context is open, and libibverbs reads these fields at each use.
        unsafe {
            give_up_foreign(&raw mut (*self.context.0).cmd_fd);
            give_up_foreign(&raw mut (*self.context.0).async_fd);
        }
    }

    /// One of the calls that the header makes through the context.
    pub(super) fn call<T>(&self, name: &'static str, pick: impl FnOnce(&abi::Context) -> Option<T>) -> CallResult<T> {
        // SAFETY: the context is open. It is copied, because the library may be changing the mutex in it.
        let context = unsafe { self.context.0.read_volatile() };
        pick(&context).ok_or(CallError { call: name, errno: libc::EOPNOTSUPP })
    }

    pub fn port(&self, port: u8) -> CallResult<abi::PortAttr> {
        // The second element is room for a library that fills a longer structure.
        let mut attributes = [abi::PortAttr::default(); 2];
        // SAFETY: the context is open and the attributes are writable.
        let result = unsafe { (self.library.ibv_query_port)(self.context.0, port, attributes.as_mut_ptr()) };
        status("ibv_query_port", result).map(|()| attributes[0])
    }

    /// An entry of the GID table, unless it is a hole, and whether it is RoCE v2 if the library can tell.
    pub fn gid(&self, port: u8, index: u8) -> Option<([u8; 16], Option<bool>)> {
        let mut entry = abi::GidEntry::default();
        let (context, newer) = (self.context.0, self.library._ibv_query_gid_ex);
        // SAFETY: the context is open and the entry is writable.
        let result = unsafe {
            match newer {
                Some(query) => query(context, port.into(), index.into(), &mut entry, 0, size_of::<abi::GidEntry>()),
                None => (self.library.ibv_query_gid)(context, port, index.into(), &mut entry.gid),
            }
        };
        let version_2 = newer.map(|_| entry.gid_type == abi::IBV_GID_TYPE_ROCE_V2);
        (result == 0 && entry.gid != [0, 0]).then(|| (bytemuck::cast(entry.gid), version_2))
    }

    pub fn partition_key(&self, port: u8, index: u16) -> CallResult<u16> {
        let mut key = 0;
        // SAFETY: the context is open and the key is writable.
        let result = unsafe { (self.library.ibv_query_pkey)(self.context.0, port, index.into(), &mut key) };
        status("ibv_query_pkey", result).map(|()| u16::from_be(key))
    }

    /// Readable when `next_event` has something.
    pub fn events(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open as long as the context is.
        unsafe { BorrowedFd::borrow_raw((*self.context.0).async_fd) }
    }

    /// The kind of the next asynchronous event, which is acknowledged.
    pub fn next_event(&self) -> CallResult<Option<u32>> {
        let mut event = abi::AsyncEvent::default();
        // SAFETY: the context is open and the event is writable.
        match status("ibv_get_async_event", unsafe { (self.library.ibv_get_async_event)(self.context.0, &mut event) }) {
            Err(CallError { errno: libc::EAGAIN | libc::EINTR, .. }) => return Ok(None),
            other => other?,
        }
        // SAFETY: the event came from the library, and is acknowledged once.
        unsafe { (self.library.ibv_ack_async_event)(&mut event) };
        Ok(Some(event.event_type))
    }

    /// One of the calls that only newer providers have.
    pub(super) fn extended_call<T>(
        &self,
        name: &'static str,
        pick: impl FnOnce(&abi::ExtendedContext) -> Option<T>,
    ) -> CallResult<T> {
        let before = std::mem::offset_of!(abi::ExtendedContext, context);
        let extended = self.context.0.wrapping_byte_sub(before).cast::<abi::ExtendedContext>();
        // SAFETY: the marker says that a size precedes the context, and the size that these calls do.
        let extended = unsafe {
            let exists =
                (*self.context.0).abi_compat == usize::MAX && (*extended).sz >= size_of::<abi::ExtendedContext>();
            exists.then(|| extended.read_volatile())
        };
        extended.as_ref().and_then(pick).ok_or(CallError { call: name, errno: libc::EOPNOTSUPP })
    }

    /// How many interrupts its completion queues can choose from.
    pub fn completion_vectors(&self) -> u32 {
        // SAFETY: the context is open, and the field never changes.
        unsafe { (*self.context.0).num_comp_vectors.max(1) as u32 }
    }

    /// The file of the user-space driver.
    pub fn provider(&self) -> Option<PathBuf> {
        let post_send = self.call("ibv_post_send", |context| context.post_send).ok()?;
        super::library::file_of(post_send as *const c_void)
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: every object on the device holds a reference to it, so none is left.
        unsafe { (self.library.ibv_close_device)(self.context.0) };
    }
}
