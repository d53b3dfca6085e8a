//! Choosing the network conduit, and what it is given to open with.

use std::sync::Arc;

use super::conduit::Rdma;
use super::routes::Path;
use super::{ibv, udp};
use crate::base::diagnostics::Diagnostics;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::segments::SegmentTable;
use crate::base::settings::Settings;
use crate::base::settings::table::{CONDUIT, ConduitChoice};
use crate::bootstrap::{Control, Hosts};

/// What a network conduit knows of the job. Opening one is collective, and fails the same way on every rank.
pub(crate) struct Setup<'a> {
    pub rank: usize,
    pub size: usize,
    pub settings: &'a Settings,
    pub diagnostics: &'a Diagnostics,
    pub control: &'a Arc<Control>,
    pub hosts: &'a Hosts,
    pub segments: &'a Arc<SegmentTable>,
    /// Random, the same on every rank, and never sent.
    pub secret: [u8; 32],
    /// Whether ranks on one host bypass the conduit.
    pub shared_memory: bool,
}

impl Setup<'_> {
    /// Collective: opens the conduit for ranks that share no memory, unless the job has no use for one.
    pub fn open_network(&self) -> Result<Option<(Path, Box<dyn Rdma>)>> {
        let needed = self.hosts.count() > 1 || (self.size > 1 && !self.shared_memory);
        let ibv = || ibv::open(self).map(|conduit| Some((Path::Ibv, conduit)));
        let udp = || udp::open(self).map(|conduit| Some((Path::Udp, conduit)));
        match self.settings.get(&CONDUIT) {
            ConduitChoice::Ibv => ibv(),
            ConduitChoice::Udp => udp(),
            ConduitChoice::Auto | ConduitChoice::Smp if !needed => Ok(None),
            ConduitChoice::Smp => Err(self.refuse_smp()),
            ConduitChoice::Auto => ibv().or_else(|why| {
                if self.rank == 0 && why.code() != ErrorCode::PeerLost {
                    self.diagnostics.warn(format_args!("using udp, because of {why}; `farside doctor` says more"));
                }
                udp()
            }),
        }
    }

    fn refuse_smp(&self) -> Error {
        let why = match self.hosts.count() {
            1 => "FARSIDE_SHARED_MEMORY is off".to_owned(),
            count => format!("they are on {count} hosts or network namespaces"),
        };
        Error::new(ErrorCode::ConduitUnusable, format!("smp cannot connect the ranks, because {why}"))
            .fix("set FARSIDE_CONDUIT to auto, udp or ibv")
    }
}
