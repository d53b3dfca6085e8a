//! Loads libibverbs and lists its devices.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::PathBuf;
use std::sync::Arc;

use libloading::os::unix;
use once_cell::sync::OnceCell;

use super::abi::{self, Opaque};
use super::{CallResult, Device, Handle, created, text};
use crate::base::descriptors::opening_high;

macro_rules! calls {
    (required { $($name:ident: fn($($argument:ty),*) $(-> $result:ty)?;)* }
     optional { $($newer:ident: fn($($newer_argument:ty),*) -> $newer_result:ty;)* }) => {
        /// The library's exported calls.
        pub struct Library {
            $(pub(super) $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            $(pub(super) $newer: Option<unsafe extern "C" fn($($newer_argument),*) -> $newer_result>,)*
        }

        impl Library {
            /// # Safety
            /// `library` is libibverbs, and stays loaded.
            unsafe fn bind(library: &unix::Library) -> Result<Library, libloading::Error> {
                // SAFETY: each symbol has the type that verbs.h gives it. A plain lookup finds the default version.
                unsafe {
                    Ok(Library {
                        $($name: *library.get(stringify!($name).as_bytes())?,)*
                        $($newer: library.get(stringify!($newer).as_bytes()).ok().map(|symbol| *symbol),)*
                    })
                }
            }
        }
    };
}

calls! {
    required {
        ibv_get_device_list: fn(*mut c_int) -> *mut *mut abi::Device;
        ibv_free_device_list: fn(*mut *mut abi::Device);
        ibv_get_sysfs_path: fn() -> *const c_char;
        ibv_fork_init: fn() -> c_int;
        ibv_get_device_guid: fn(*mut abi::Device) -> u64;
        ibv_open_device: fn(*mut abi::Device) -> *mut abi::Context;
        ibv_close_device: fn(*mut abi::Context) -> c_int;
        ibv_query_device: fn(*mut abi::Context, *mut abi::DeviceAttr) -> c_int;
        ibv_query_port: fn(*mut abi::Context, u8, *mut abi::PortAttr) -> c_int;
        ibv_query_gid: fn(*mut abi::Context, u8, c_int, *mut [u64; 2]) -> c_int;
        ibv_query_pkey: fn(*mut abi::Context, u8, c_int, *mut u16) -> c_int;
        ibv_get_async_event: fn(*mut abi::Context, *mut abi::AsyncEvent) -> c_int;
        ibv_ack_async_event: fn(*mut abi::AsyncEvent);
        ibv_alloc_pd: fn(*mut abi::Context) -> *mut Opaque;
        ibv_dealloc_pd: fn(*mut Opaque) -> c_int;
        ibv_reg_mr: fn(*mut Opaque, *mut c_void, usize, u32) -> *mut abi::Mr;
        ibv_dereg_mr: fn(*mut abi::Mr) -> c_int;
        ibv_create_comp_channel: fn(*mut abi::Context) -> *mut abi::CompChannel;
        ibv_destroy_comp_channel: fn(*mut abi::CompChannel) -> c_int;
        ibv_get_cq_event: fn(*mut abi::CompChannel, *mut *mut Opaque, *mut *mut c_void) -> c_int;
        ibv_ack_cq_events: fn(*mut Opaque, u32);
        ibv_create_cq: fn(*mut abi::Context, c_int, *mut c_void, *mut abi::CompChannel, c_int) -> *mut Opaque;
        ibv_destroy_cq: fn(*mut Opaque) -> c_int;
        ibv_create_srq: fn(*mut Opaque, *mut abi::SrqInitAttr) -> *mut Opaque;
        ibv_modify_srq: fn(*mut Opaque, *mut abi::SrqAttr, c_int) -> c_int;
        ibv_destroy_srq: fn(*mut Opaque) -> c_int;
        ibv_create_qp: fn(*mut Opaque, *mut abi::QpInitAttr) -> *mut abi::Qp;
        ibv_modify_qp: fn(*mut abi::Qp, *mut abi::QpAttr, c_int) -> c_int;
        ibv_query_qp: fn(*mut abi::Qp, *mut abi::QpAttr, c_int, *mut abi::QpInitAttr) -> c_int;
        ibv_destroy_qp: fn(*mut abi::Qp) -> c_int;
        ibv_wc_status_str: fn(u32) -> *const c_char;
        ibv_event_type_str: fn(u32) -> *const c_char;
    }
    optional {
        _ibv_query_gid_ex: fn(*mut abi::Context, u32, u32, *mut abi::GidEntry, u32, usize) -> c_int;
        ibv_is_fork_initialized: fn() -> c_int;
        ibv_reg_mr_iova2: fn(*mut Opaque, *mut c_void, usize, u64, u32) -> *mut abi::Mr;
    }
}

impl Library {
    /// Loads the library for good: its providers keep state that does not survive unloading. A failure is not kept, so
    /// a later job of the process may find it after all.
    pub fn load(name: &str) -> Result<Arc<Library>, libloading::Error> {
        static FIRST: OnceCell<(String, Arc<Library>)> = OnceCell::new();
        // SAFETY: the user names libibverbs, whose initialisers have no preconditions; `RTLD_NODELETE` keeps it.
        let open = || unsafe { Library::bind(&unix::Library::open(Some(name), libc::RTLD_NOW | libc::RTLD_NODELETE)?) };
        match FIRST.get_or_try_init(|| open().map(|library| (name.to_owned(), Arc::new(library))))? {
            (first, library) if first == name => Ok(library.clone()),
            _ => open().map(Arc::new),
        }
    }

    pub fn path(&self) -> Option<PathBuf> {
        file_of(self.ibv_get_device_list as *const c_void)
    }

    /// Where the library looks for sysfs.
    pub fn sysfs(&self) -> PathBuf {
        // SAFETY: it returns a static string.
        unsafe { string((self.ibv_get_sysfs_path)()).into() }
    }

    /// Makes `fork` safe, and says whether that hides registered pages from a child.
    ///
    /// It is too late for this if another library has registered memory, and then that library's choice stands.
    pub fn prepare_for_fork(&self) -> bool {
        // SAFETY: neither call has preconditions.
        unsafe {
            let unneeded = self.ibv_is_fork_initialized.is_some_and(|ask| ask() == abi::IBV_FORK_UNNEEDED);
            !unneeded && (self.ibv_fork_init)() == 0
        }
    }

    pub fn describe_status(&self, status: u32) -> String {
        // SAFETY: it returns a static string for any number.
        format!("{} (status {status})", unsafe { string((self.ibv_wc_status_str)(status)) })
    }

    pub fn describe_event(&self, event: u32) -> String {
        // SAFETY: it returns a static string for any number.
        unsafe { string((self.ibv_event_type_str)(event)) }
    }

    pub fn devices(self: &Arc<Self>) -> CallResult<DeviceList> {
        let mut count = 0;
        // SAFETY: `count` is writable.
        let list = created("ibv_get_device_list", unsafe { (self.ibv_get_device_list)(&mut count) })?;
        Ok(DeviceList { list, count: count.max(0) as usize, library: self.clone() })
    }
}

/// The file that holds a function, with links resolved so that its name shows the version.
pub(super) fn file_of(function: *const c_void) -> Option<PathBuf> {
    // SAFETY: `Dl_info` is plain data, and `dladdr` leaves it alone or fills it with the loader's own string.
    let name = unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(function, &mut found);
        string(found.dli_fname)
    };
    std::fs::canonicalize(name).ok()
}

/// # Safety
/// `pointer` is null or points to a C string.
unsafe fn string(pointer: *const c_char) -> String {
    // SAFETY: the caller's promise.
    if pointer.is_null() { String::new() } else { unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned() }
}

/// The devices that have both a node and a provider.
pub struct DeviceList {
    list: Handle<*mut abi::Device>,
    count: usize,
    library: Arc<Library>,
}

/// A device that is not open yet.
pub struct Listed<'a> {
    pub name: String,
    /// Its name under `/dev/infiniband`.
    pub node: String,
    pub transport: c_int,
    device: *mut abi::Device,
    list: &'a DeviceList,
}

impl DeviceList {
    pub fn iter(&self) -> impl Iterator<Item = Listed<'_>> {
        (0..self.count).map(|index| {
            // SAFETY: the list holds `count` devices, which last as long as it does.
            let (device, fields) = unsafe { (*self.list.0.add(index), &**self.list.0.add(index)) };
            let (name, node) = (text(&fields.name), text(&fields.dev_name));
            Listed { name, node, transport: fields.transport_type, device, list: self }
        })
    }
}

impl Listed<'_> {
    pub fn guid(&self) -> u64 {
        // SAFETY: the list is alive.
        unsafe { (self.list.library.ibv_get_device_guid)(self.device) }
    }

    pub fn open(&self) -> CallResult<Arc<Device>> {
        let library = &self.list.library;
        // SAFETY: the list is alive. An open device outlasts it.
        let context = created("ibv_open_device", opening_high(|| unsafe { (library.ibv_open_device)(self.device) }))?;
        Device::adopt(library.clone(), context, self.guid())
    }
}

impl Drop for DeviceList {
    fn drop(&mut self) {
        // SAFETY: no `Listed` is left.
        unsafe { (self.library.ibv_free_device_list)(self.list.0) }
    }
}
