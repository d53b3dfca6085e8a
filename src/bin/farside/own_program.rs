//! The file of this program, for starting it again.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

/// It stands for the running program even after its file has been replaced.
const IN_PROC: &str = "/proc/self/exe";

/// Without `/proc`, it is the path that the program was started by.
pub fn path() -> PathBuf {
    std::env::current_exe().unwrap_or_else(|_| {
        let given = Path::new(OsStr::from_bytes(rustix::param::linux_execfn().to_bytes()));
        std::path::absolute(given).unwrap_or(given.into())
    })
}

pub fn command() -> Command {
    let mut command = Command::new(if Path::new(IN_PROC).exists() { IN_PROC.into() } else { path() });
    command.arg0("farside");
    command
}
