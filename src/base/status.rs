//! The status page: what a rank is waiting for, as text that its owner can read even while the rank is stopped.
//!
//! The page is the memfd named `farside-status` among `/proc/PID/fd`. A wait appears once it first sleeps, so short
//! waits pay nothing. A reader that races with a change may see a mixture of the two texts, and should read again.

use std::fmt;
use std::os::fd::OwnedFd;
use std::panic::Location;
use std::time::SystemTime;

use parking_lot::Mutex;

use crate::base::error::Result;
use crate::base::memory::{self, Mapping};

const PAGE: usize = 4096;

pub(crate) struct StatusPage {
    _file: OwnedFd,
    page: Mapping,
    heading: String,
    waits: Mutex<Waits>,
}

#[derive(Default)]
struct Waits {
    next_id: u64,
    lines: Vec<(u64, String)>,
}

/// Keeps one wait on the page.
pub(crate) struct Published<'a> {
    status: &'a StatusPage,
    id: u64,
}

impl StatusPage {
    pub fn new(rank: usize, size: usize) -> Result<StatusPage> {
        let file = memory::create("farside-status", PAGE)?;
        let page = Mapping::new(&file, PAGE)?;
        let status =
            StatusPage { _file: file, page, heading: format!("rank {rank} of {size}\n"), waits: Mutex::default() };
        status.render(&status.waits.lock());
        Ok(status)
    }

    pub fn publish(&self, what: impl fmt::Display, caller: &Location<'_>) -> Published<'_> {
        let since = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
        let line = format!("waiting for {what} at {}:{} since {since:.3}\n", caller.file(), caller.line());
        let mut waits = self.waits.lock();
        let id = waits.next_id;
        waits.next_id += 1;
        waits.lines.push((id, line));
        self.render(&waits);
        Published { status: self, id }
    }

    fn render(&self, waits: &Waits) {
        let mut text = self.heading.clone().into_bytes();
        waits.lines.iter().for_each(|(_, line)| text.extend(line.as_bytes()));
        text.resize(PAGE, 0);
        // SAFETY: the mapping is one page long.
        unsafe { crate::base::copy::write(self.page.at(0), &text) };
    }
}

impl Drop for Published<'_> {
    fn drop(&mut self) {
        let mut waits = self.status.waits.lock();
        waits.lines.retain(|&(id, _)| id != self.id);
        self.status.render(&waits);
    }
}
