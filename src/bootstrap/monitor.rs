//! What the control tree needs of a rank's status server, which belongs to the layer above.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use socket2::{SockAddr, Socket};

use super::{Control, Directory, Poller};
use crate::base::descriptors::Guarded;
use crate::base::error::Error;

/// The server shares the control tree's poller, so whichever thread serves the tree serves it too.
pub(crate) trait Monitor: Send + Sync {
    /// Returns the port, or 0 for a Unix socket.
    fn listen(&self, address: &SockAddr, poller: &Poller) -> io::Result<u16>;
    /// Starts to answer, now that the job has formed.
    fn open(&self, directory: Arc<Directory>);
    /// Stops answering, and gives up the listening socket.
    fn close(&self) -> Option<Guarded<Socket>>;
    /// Shows the program as waiting in this step over the control tree, or in none.
    fn set_step(&self, number: Option<u64>);
    /// How long the caller may sleep before the next [`look`](Monitor::look).
    fn rest(&self) -> Duration;
    /// If it is time, brings the status page up to date and looks for a stall.
    fn look(self: Arc<Self>, control: &Control);
    /// Answers whoever has called. The caller holds no lock that a status could need.
    fn serve(self: Arc<Self>, control: &Control, poller: &Poller);
    /// Finds out which host is at fault. It takes seconds, during which this rank must go on answering.
    fn locate(&self, outage: Outage) -> Verdict;
    /// Whether the host of `rank` accepts a connection on which the rank does not answer.
    fn finds_stopped(&self, rank: usize, control: &Control) -> bool;
}

/// A peer that has answered nothing for too long.
#[derive(Clone)]
pub(crate) struct Outage {
    pub peer: usize,
    pub network: Network,
    /// This rank's address on that network and the peer's, unless they are those of the status servers.
    pub addresses: [Option<IpAddr>; 2],
    /// The job's error if the peer is at fault.
    pub error: Error,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Network {
    /// TCP, which the control tree and the status servers use.
    Control,
    /// The conduit's.
    Data,
}

pub(crate) struct Verdict {
    pub error: Error,
    /// Whether it names one host.
    pub has_culprit: bool,
}
