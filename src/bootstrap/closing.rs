//! Notices that the program has closed the library's descriptors, and says so once.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;
use rustix::pipe::{PipeFlags, pipe_with};

use super::fork::ParentOnly;
use crate::base::descriptors::{Epoch, FileId, Guarded, IS_STDERR_LOST};
use crate::base::diagnostics::Diagnostics;
use crate::base::error::{Error, ErrorCode};
use crate::base::machine::host_name;

pub(crate) struct CloseDetector {
    rank: usize,
    epoch: Epoch,
    diagnostics: Diagnostics,
    pipe: OnceLock<Pipe>,
    /// What standard error was when our descriptors were last seen open.
    stderr: Mutex<Option<FileId>>,
    has_spoken: AtomicBool,
}

/// Closing a descriptor does not wake a thread that sleeps on it, but closing the other end of a pipe does.
struct Pipe {
    /// Dropped before the writer.
    _parent_only: Option<ParentOnly>,
    writer: Guarded<OwnedFd>,
    reader: Guarded<OwnedFd>,
}

impl CloseDetector {
    pub(super) fn new(rank: usize, diagnostics: &Diagnostics) -> CloseDetector {
        CloseDetector {
            rank,
            epoch: Epoch::now(),
            diagnostics: diagnostics.clone(),
            pipe: OnceLock::new(),
            stderr: Mutex::new(FileId::of(libc::STDERR_FILENO)),
            has_spoken: AtomicBool::new(false),
        }
    }

    /// Comes before init returns. Without two descriptors to spare, a closing is found at the next use of a link.
    pub(super) fn arm(&self) {
        if let Ok((reader, writer)) = pipe_with(PipeFlags::CLOEXEC) {
            let (writer, reader) = (Guarded::new(writer), Guarded::new(reader));
            let _ = self.pipe.set(Pipe { _parent_only: ParentOnly::new(writer.as_fd()), writer, reader });
        }
    }

    /// Becomes ready when it is time to [`check`](CloseDetector::check).
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.pipe.get().map(|pipe| pipe.reader.unchecked())
    }

    /// Looks at the pipe, and gives [`has_found`](CloseDetector::has_found).
    pub fn check(&self) -> bool {
        let stderr = FileId::of(libc::STDERR_FILENO);
        if self.pipe.get().is_none_or(|pipe| pipe.writer.check() && pipe.reader.check()) && !self.has_found() {
            *self.stderr.lock() = stderr;
        }
        self.has_found()
    }

    /// Whether a check of any descriptor has failed since the job began. It makes no system call.
    pub fn has_found(&self) -> bool {
        self.epoch.is_over()
    }

    /// The job's failure. This rank prints it, since it may be unable to tell any other.
    pub fn report(&self) -> Error {
        let error = Error::new(ErrorCode::DescriptorsClosed, self.summary())
            .fix("close descriptors before init, or only those that the program opened; farside's close on `exec`");
        self.say_once(|diagnostics| diagnostics.error(&error));
        error
    }

    /// For a job that can go on without descriptors.
    pub fn warn(&self) {
        let warning = format!("{}, so `farside where` and stall reports no longer work", self.summary());
        self.say_once(|diagnostics| diagnostics.warn(warning));
    }

    fn summary(&self) -> String {
        format!("the program on rank {} ({}) closed file descriptors that farside was using", self.rank, host_name())
    }

    fn say_once(&self, say: impl FnOnce(&Diagnostics)) {
        // Whoever comes second may end the process, and so waits here until the first has printed.
        let stderr = self.stderr.lock();
        if !self.has_spoken.swap(true, SeqCst) {
            IS_STDERR_LOST.store(stderr.is_none() || *stderr != FileId::of(libc::STDERR_FILENO), SeqCst);
            say(&self.diagnostics);
        }
    }
}
