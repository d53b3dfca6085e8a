//! The process's one client, which lasts until it exits.

use std::ffi::{CString, c_char};
use std::sync::OnceLock;

use super::endpoint::Endpoints;
use super::team::Team;
use super::topology::Topology;
use crate::base::abi::{ClientData, Flags, common_queries};
use crate::base::error::{Result, valid};
use crate::base::job::{job, too_early};
use crate::base::process::PROCESS;

static CLIENT: OnceLock<Client> = OnceLock::new();

pub struct Client {
    pub name: CString,
    pub flags: Flags,
    pub data: ClientData,
    pub world: &'static Team,
    pub endpoints: Endpoints,
    pub topology: Topology,
    pub is_single_threaded: bool,
    /// Whether a thread runs handlers while the program computes.
    pub has_receive_thread: bool,
}

impl Client {
    /// Makes this the process's client.
    pub fn install(self, max_medium: usize) -> &'static Client {
        let client = CLIENT.get_or_init(|| self);
        PROCESS.publish(job(), std::ptr::from_ref(client.world).cast(), max_medium);
        client
    }
}

pub fn try_client() -> Result<&'static Client> {
    CLIENT.get().ok_or_else(too_early)
}

#[inline(always)]
pub fn client() -> &'static Client {
    CLIENT.get().unwrap_or_else(|| too_early().end_job())
}

common_queries!(Client, gex_Client_QueryFlags, gex_Client_QueryCData, gex_Client_SetCData);

#[unsafe(no_mangle)]
extern "C" fn gex_Client_QueryName(client: Option<&Client>) -> *const c_char {
    valid(client).name.as_ptr()
}
