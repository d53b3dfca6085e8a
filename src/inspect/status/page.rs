//! The status page: a rank's latest [`Status`], which its owner can read even while the rank is stopped.
//!
//! The page is the memfd named `farside-status` among `/proc/PID/fd`, or the file that stands in for it, so the kernel
//! keeps other users out. It opens with lines of text for people. Between two zero bytes there follow, in hexadecimal, a
//! checksum and the same as data.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::{Status, at};
use crate::base::descriptors::Guarded;
use crate::base::framing::to_bytes;
use crate::base::{memory, process};
use crate::bootstrap::Contacts;

const LABEL: &str = "farside-status";
/// Memory is committed only as far as it is written.
const ROOM: usize = 128 << 10;
/// Changes with the form of anything on the page, or of a question to a rank.
const FORMAT: u32 = 2;

/// What a page says.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Contents {
    pub rank: usize,
    pub size: usize,
    /// The same for jobs with the same key.
    pub family: u64,
    /// Once the job has formed: what lets its owner ask the other ranks.
    pub contacts: Option<Contacts>,
    pub written: SystemTime,
    pub status: Status,
}

pub(crate) struct StatusPage(Guarded<File>);

/// A page as somebody else finds it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    pub pid: u32,
    /// By a signal or a debugger.
    pub is_stopped: bool,
    /// Of the contents, by its own host's clock.
    pub age: Duration,
    pub contents: Contents,
}

impl StatusPage {
    /// A rank that cannot have a page runs without one.
    pub fn new() -> Option<StatusPage> {
        memory::create(LABEL, ROOM).ok().map(|file| StatusPage(Guarded::new(file.into())))
    }

    pub fn write(&self, mut contents: Contents) {
        let mut bytes = render(&contents);
        while bytes.len() > ROOM {
            let Status { waits, calls, locks, .. } = &mut contents.status;
            waits.truncate(waits.len() / 2);
            locks.truncate(locks.len() / 2);
            calls.drain(..calls.len().div_ceil(2));
            bytes = render(&contents);
        }
        let _ = self.0.write_all_at(&bytes, 0);
    }
}

fn render(contents: &Contents) -> Vec<u8> {
    let mut text = format!("rank {} of {}\n", contents.rank, contents.size);
    for wait in &contents.status.waits {
        text += &format!("waiting for {}{}\n", wait.subject, at(&wait.site)).replace('\0', "");
    }
    let data = to_bytes(&(FORMAT, std::process::id(), contents));
    let bytes = checksum(&data).to_le_bytes().into_iter().chain(data);
    let digits = bytes.flat_map(|byte| [byte >> 4, byte & 15]).map(|digit| b"0123456789abcdef"[usize::from(digit)]);
    text.bytes().chain([0]).chain(digits).chain([0]).collect()
}

/// The writer's process id, as it sees it, and the contents. `None` if a write was under way.
fn parse(page: &[u8]) -> Option<(u32, Contents)> {
    let pairs = page.split(|&byte| byte == 0).nth(1)?.chunks(2);
    let bytes: Vec<u8> =
        pairs.map(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok()).collect::<Option<_>>()?;
    let (_, data) = bytes.split_first_chunk().filter(|(sum, data)| checksum(data).to_le_bytes() == **sum)?;
    let (format, data) = postcard::take_from_bytes::<u32>(data).ok()?;
    postcard::from_bytes(data).ok().filter(|_| format == FORMAT)
}

/// FNV-1a, which does not change with the compiler as the standard hasher may.
fn checksum(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, |sum, &byte| (sum ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

/// The pages of a process, if this user may read them. A forked child's copy of its parent's page does not count.
pub(crate) fn read_pages(pid: u32) -> Vec<Snapshot> {
    let is_page = |path: &std::path::PathBuf| {
        let to = fs::read_link(path).unwrap_or_default().to_string_lossy().into_owned();
        let is_nameless = to.starts_with(&format!("{}/#", memory::DEV_SHM));
        to.starts_with(&format!("/memfd:{LABEL}"))
            || is_nameless && fs::metadata(path).is_ok_and(|it| it.len() == ROOM as u64)
    };
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    let read = |path: std::path::PathBuf| {
        let (writer, contents) = (0..3).find_map(|_| parse(&fs::read(&path).ok()?))?;
        let status = process::Status::read(format!("/proc/{pid}"))?;
        let is_stopped = status.field("State:")?.starts_with(['T', 't']);
        let age = contents.written.elapsed().unwrap_or_default();
        (status.inner_id() == Some(writer)).then_some(Snapshot { pid, is_stopped, age, contents })
    };
    descriptors.map(|entry| entry.path()).filter(is_page).filter_map(read).collect()
}
