//! What a rank does when a link ends or a peer falls silent.

use std::net::IpAddr;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};

use super::{Control, State};
use crate::base::descriptors::Guarded;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::worker::spawn_with_signals_blocked;
use crate::bootstrap::poller::Poller;
use crate::bootstrap::tree::Frame;
use crate::bootstrap::{Directory, Network, Outage, STALLED, Verdict};

/// The search for the host that is at fault in an outage. It has a thread, and the job fails when it is over.
pub(super) struct FaultSearch {
    verdict: Receiver<Verdict>,
    /// Wakes the poller, when the thread drops the other end.
    _bell: Guarded<UnixStream>,
}

impl Control {
    /// For a conduit, which keeps running meanwhile: fails the job within seconds, once it is known which host is at
    /// fault. If that cannot be found out, the outage's own error comes back for the conduit to fail with.
    pub fn report_outage(&self, outage: Outage) -> Result<()> {
        self.state.lock().locate(outage, &self.poller)
    }
}

impl State {
    /// The link to `rank`, which had this `local` address, has ended.
    pub(super) fn lose(&mut self, rank: usize, is_cut_off: bool, local: Option<IpAddr>, poller: &Poller) {
        if self.is_aborting {
            return self.handle(rank, Frame::Abort { code: STALLED });
        }
        if self.tree.exit.is_some() {
            self.tree.stop_awaiting(rank);
            return self.transmit();
        }
        if self.left || self.tree.failure.is_some() {
            return;
        }
        // Before a gather's outcome is taken up, rank 0 may have gone after printing that gather's error. If its host is
        // lost, its first child has probably gone with it, and no other knows which of its siblings are left.
        self.speaks |= rank == 0 && (self.is_first || is_cut_off) && self.tree.gathered.is_none();
        let host = self.directory.as_ref().map(|directory| format!(" ({})", directory.host(rank))).unwrap_or_default();
        if !is_cut_off {
            let error = Error::new(ErrorCode::PeerLost, format!("rank {rank}{host} died, or ended without finalize"));
            return self.handle(rank, Frame::Failed(error.fix("look at that rank's output for the cause")));
        }
        let summary = format!("rank {rank}{host} is out of reach: its host or its link is down");
        let error =
            Error::new(ErrorCode::PeerLost, summary).fix("to outlast a longer outage, raise FARSIDE_LINK_TIMEOUT");
        match self.locate(Outage { peer: rank, network: Network::Control, addresses: [local, None], error }, poller) {
            Ok(()) => self.cut_off.push(rank),
            Err(error) => self.handle(rank, Frame::Failed(error)),
        }
    }

    fn locate(&mut self, outage: Outage, poller: &Poller) -> Result<()> {
        let is_far =
            |directory: &Arc<Directory>| directory.host_index(self.tree.rank) != directory.host_index(outage.peer);
        if self.tree.exit.is_some() || !self.directory.as_ref().is_some_and(is_far) {
            return Err(outage.error);
        }
        if self.search.is_some() {
            return Ok(());
        }
        let (error, monitor, (found, verdict)) = (outage.error.clone(), self.monitor.clone(), mpsc::channel());
        let start = || {
            let (bell, other_end) = UnixStream::pair().map(|(one, other)| (Guarded::new(one), Guarded::new(other)))?;
            poller.add(&bell)?;
            spawn_with_signals_blocked("farside-outage", move || {
                let _ = found.send(monitor.locate(outage));
                drop(other_end);
            })?;
            std::io::Result::Ok(FaultSearch { verdict, _bell: bell })
        };
        self.search = Some(start().map_err(|_| error)?);
        Ok(())
    }

    /// Fails the job if the search is over. An exit that has overtaken it does not wait for the ranks that are cut off.
    pub(super) fn follow_search(&mut self, own_rank: usize) {
        if self.tree.exit.is_some() {
            std::mem::take(&mut self.cut_off).into_iter().for_each(|rank| self.tree.stop_awaiting(rank));
            return self.transmit();
        }
        let verdict = self.search.as_ref().and_then(|search| search.verdict.try_recv().ok());
        let Some(Verdict { error, has_culprit }) = verdict.filter(|_| self.tree.failure.is_none()) else { return };
        let line = format!("outage {} {}", u8::from(has_culprit), error.diagnosis().replace('\n', "\t"));
        self.launcher.iter().for_each(|launcher| launcher.tell(&line));
        self.handle(own_rank, Frame::Failed(error));
    }
}
