//! What a rank does when a link ends or a peer falls silent.

use std::net::IpAddr;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver};

use super::{Control, State};
use crate::base::descriptors::Guarded;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::wait::spawn_deaf;
use crate::bootstrap::desk::{Network, Outage, STALLED, Verdict};
use crate::bootstrap::link::Watch;
use crate::bootstrap::tree::Frame;

/// The search for the host that is at fault in an outage. It has a thread, and the job fails when it is over.
pub(super) struct Search {
    verdict: Receiver<Verdict>,
    /// Wakes the watch, when the thread drops the other end.
    _bell: Guarded<UnixStream>,
}

impl Control {
    /// For a conduit, which keeps running meanwhile: fails the job within seconds, once it is known which host is at
    /// fault. If that cannot be found out, the outage's own error comes back for the conduit to fail with.
    pub fn report_outage(&self, outage: Outage) -> Result<()> {
        self.state.lock().locate(outage, &self.watch)
    }
}

impl State {
    /// The link to `rank`, which had this `local` address, has ended.
    pub(super) fn lose(&mut self, rank: usize, is_cut_off: bool, local: Option<IpAddr>, watch: &Watch) {
        if self.is_doomed {
            return self.handle(rank, Frame::Abort { code: STALLED });
        }
        if self.tree.exit.is_some() {
            self.tree.excuse(rank);
            return self.transmit();
        }
        if self.left || self.tree.failure.is_some() {
            return;
        }
        // Before the first gather is taken up, rank 0 may have gone after printing that gather's error. If its host is
        // lost, its first child has probably gone with it, and no other knows which of its siblings are left.
        self.speaks |= rank == 0 && (self.position == 1 || is_cut_off) && self.tree.gathered.is_none();
        let host = self.desk.directory().map(|directory| format!(" ({})", directory.host(rank))).unwrap_or_default();
        if !is_cut_off {
            let error = Error::new(ErrorCode::PeerLost, format!("rank {rank}{host} died, or ended without finalize"));
            return self.handle(rank, Frame::Failed(error.fix("look at that rank's output for the cause")));
        }
        let summary = format!("rank {rank}{host} is out of reach: its host or its link is down");
        let error =
            Error::new(ErrorCode::PeerLost, summary).fix("to outlast a longer outage, raise FARSIDE_LINK_TIMEOUT");
        match self.locate(Outage { peer: rank, network: Network::Control, addresses: [local, None], error }, watch) {
            Ok(()) => self.cut_off.push(rank),
            Err(error) => self.handle(rank, Frame::Failed(error)),
        }
    }

    fn locate(&mut self, outage: Outage, watch: &Watch) -> Result<()> {
        if self.tree.exit.is_some() || !self.desk.can_locate(&outage) {
            return Err(outage.error);
        }
        if self.search.is_some() {
            return Ok(());
        }
        let (error, desk, (found, verdict)) = (outage.error.clone(), self.desk.clone(), mpsc::channel());
        let start = || {
            let (bell, other_end) = UnixStream::pair().map(|(one, other)| (Guarded::new(one), Guarded::new(other)))?;
            watch.add(&bell)?;
            spawn_deaf("farside-alarm", move || {
                let _ = found.send(desk.locate(outage));
                drop(other_end);
            })?;
            std::io::Result::Ok(Search { verdict, _bell: bell })
        };
        self.search = Some(start().map_err(|_| error)?);
        Ok(())
    }

    /// Fails the job if the search is over. An exit that has overtaken it does not wait for the ranks that are cut off.
    pub(super) fn follow_search(&mut self, own_rank: usize) {
        if self.tree.exit.is_some() {
            std::mem::take(&mut self.cut_off).into_iter().for_each(|rank| self.tree.excuse(rank));
            return self.transmit();
        }
        let verdict = self.search.as_ref().and_then(|search| search.verdict.try_recv().ok());
        let Some(Verdict { error, has_culprit }) = verdict.filter(|_| self.tree.failure.is_none()) else { return };
        let line = format!("outage {} {}", u8::from(has_culprit), error.diagnosis().replace('\n', "\t"));
        self.launcher.iter().for_each(|launcher| launcher.tell(&line));
        self.handle(own_rank, Frame::Failed(error));
    }
}
