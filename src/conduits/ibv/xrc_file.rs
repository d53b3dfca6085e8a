//! The file by whose inode the ranks of a group get one XRC domain. It is a memfd, so nothing is left if they are killed.

use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;

use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::base::memory;

/// How another process of the same user finds the file, while its maker has it open.
#[derive(Serialize, Deserialize)]
pub(super) struct XrcFile {
    path: String,
    identity: (u64, u64),
}

impl XrcFile {
    pub fn create() -> Result<(XrcFile, OwnedFd)> {
        let file = std::fs::File::from(memory::create("farside-xrc", 0)?);
        let metadata = file.metadata().map_err(|cause| Error::system("examine a memfd", cause))?;
        let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
        Ok((XrcFile { path, identity: (metadata.dev(), metadata.ino()) }, file.into()))
    }

    pub fn open(&self) -> Result<OwnedFd, String> {
        // In another PID namespace the path may lead to something else, which must not be opened.
        let opened = std::fs::metadata(&self.path).and_then(|metadata| match (metadata.dev(), metadata.ino()) {
            identity if identity == self.identity => std::fs::File::open(&self.path),
            _ => Err(std::io::ErrorKind::NotFound.into()),
        });
        opened
            .map(OwnedFd::from)
            .map_err(|cause| format!("cannot open {} of the host's first rank: {cause}", self.path))
    }
}
