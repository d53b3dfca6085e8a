//! A rank's connection to `farside run`: lines of text that tell the launcher how the rank ended, and the rank that
//! another will never arrive.

use std::io::{self, Read};

use socket2::{Domain, Socket, Type};

use super::link::{abstract_address, is_out_of_descriptors};
use super::poller::Poller;
use crate::base::descriptors::Guarded;
use crate::base::error::{Error, ErrorCode, Result};

pub(super) struct Launcher {
    socket: Guarded<Socket>,
    input: Vec<u8>,
}

impl Launcher {
    /// Connects, if a launcher started this process.
    pub fn join(rank: usize, poller: &Poller) -> Result<Option<Launcher>> {
        let Some(name) = super::starter::variable("FARSIDE_LAUNCHER") else {
            return Ok(None);
        };
        let connect = || {
            let socket = Guarded::new(Socket::new(Domain::UNIX, Type::STREAM, None)?);
            let address = abstract_address(name.trim_start_matches('@'))?;
            while let Err(cause) = socket.connect(&address) {
                if cause.kind() != io::ErrorKind::Interrupted {
                    return Err(cause);
                }
            }
            socket.set_nonblocking(true)?;
            poller.add(&socket)?;
            Ok(Launcher { socket, input: Vec::new() })
        };
        let launcher = connect().map_err(|cause| {
            if is_out_of_descriptors(&cause) {
                return Error::system(format_args!("reach `farside run` from rank {rank}"), cause);
            }
            Error::new(ErrorCode::LauncherLost, format!("rank {rank} cannot reach `farside run`: {cause}"))
                .fix("keep ranks in the launcher's network namespace, or unset FARSIDE_LAUNCHER")
        })?;
        launcher.tell(&format!("join {rank}"));
        Ok(Some(launcher))
    }

    /// A rank sends three short lines at most, so the socket always has room.
    pub fn tell(&self, line: &str) {
        let _ = self.socket.send_with_flags(format!("{line}\n").as_bytes(), libc::MSG_NOSIGNAL);
    }

    /// The error for a rank that ended without joining, if the launcher has named one. Ends the process if the launcher
    /// has gone.
    pub fn missing_rank(&mut self) -> Option<Error> {
        match (&*self.socket).read_to_end(&mut self.input) {
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {}
            // The program has closed this end, which says nothing about the launcher.
            _ if !self.socket.check() => {}
            _ => super::ending::end_without_launcher(),
        }
        let (line, _) = std::str::from_utf8(&self.input).ok()?.split_once('\n')?;
        let (rank, how) = line.strip_prefix("gone ")?.split_once(' ')?;
        Some(
            Error::new(ErrorCode::RankMissing, format!("rank {rank} {how} before it joined the job"))
                .fix("every rank must call init"),
        )
    }
}
