//! How another process of the same user opens a file without a name: through its maker's entry in `/proc`.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use rustix::fs::{Mode, OFlags, Stat};
use serde::{Deserialize, Serialize};

use super::memory::Mapping;
use super::process::listed_id;

/// It holds for as long as the maker keeps the file open.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct FileAddress {
    pub path: String,
    /// The device and the inode.
    identity: (u64, u64),
}

impl FileAddress {
    pub fn of(file: BorrowedFd<'_>) -> io::Result<FileAddress> {
        let Stat { st_dev, st_ino, .. } = rustix::fs::fstat(file)?;
        Ok(FileAddress { path: format!("/proc/{}/fd/{}", listed_id(), file.as_raw_fd()), identity: (st_dev, st_ino) })
    }

    /// Fails unless the path leads to that very file. From another PID namespace it may not.
    pub fn open(&self, access: OFlags) -> io::Result<OwnedFd> {
        let require_it = |about: Stat| match (about.st_dev, about.st_ino) == self.identity {
            true => Ok(()),
            false => Err(io::Error::from(io::ErrorKind::NotFound)),
        };
        // Opening another process's device or pipe could have effects.
        require_it(rustix::fs::stat(&self.path)?)?;
        let file = rustix::fs::open(&self.path, access | OFlags::CLOEXEC, Mode::empty())?;
        require_it(rustix::fs::fstat(&file)?).map(|()| file)
    }

    /// `None` unless the file opens, and has `length` bytes.
    pub fn map(&self, length: usize) -> Option<Mapping> {
        let file = self.open(OFlags::RDWR).ok()?;
        (rustix::fs::fstat(&file).ok()?.st_size as u64 >= length as u64).then(|| Mapping::new(file, length).ok())?
    }
}
