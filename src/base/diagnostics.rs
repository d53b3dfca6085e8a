//! Where the library's own messages go: standard error, or the sink that an embedder supplies.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use crate::base::private::PrivateAccess;
use std::sync::atomic::Ordering::SeqCst;

use crate::base::descriptors::IS_STDERR_LOST;
use crate::base::error::Error;

/// How serious a diagnostic is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Level {
    /// The diagnosis of a failure.
    Error,
    /// The job goes on, but perhaps not as its user meant.
    Warn,
    /// A choice that the library made.
    Info,
    /// Detail for finding a fault.
    Debug,
}

pub(crate) type DiagnosticsSink = Arc<dyn Fn(Level, &str) + Send + Sync>;

/// Filters diagnostics by level and hands them on.
#[derive(Clone, Default)]
pub(crate) struct Diagnostics {
    /// The least serious level that passes.
    pub filter: Option<Level>,
    pub sink: Option<DiagnosticsSink>,
}

impl Diagnostics {
    pub fn error(&self, error: &Error) {
        self.emit(Level::Error, format_args!("{}", error.diagnosis()));
    }

    pub fn warn(&self, message: impl fmt::Display) {
        self.emit(Level::Warn, format_args!("farside: warning: {message}"));
    }

    pub fn info(&self, message: impl fmt::Display) {
        self.emit(Level::Info, format_args!("farside: {message}"));
    }

    pub fn debug(&self, message: impl fmt::Display) {
        self.emit(Level::Debug, format_args!("farside: {message}"));
    }

    fn emit(&self, level: Level, text: fmt::Arguments<'_>) {
        if Some(level) <= self.filter {
            self.insist(level, text);
        }
    }

    /// For output that a setting has asked for, which the filter does not hold back.
    pub fn insist(&self, level: Level, text: fmt::Arguments<'_>) {
        let _no_access = PrivateAccess::suspend();
        match &self.sink {
            // The thread may be the service thread, which has to survive.
            Some(sink) => drop(catch_unwind(AssertUnwindSafe(|| sink(level, &text.to_string())))),
            None if IS_STDERR_LOST.load(SeqCst) => {}
            None => write_to_stderr(format!("{text}\n").as_bytes()),
        }
    }
}

/// One write, so that the lines stay together, and without Rust's lock, which a waiting thread may hold.
fn write_to_stderr(mut bytes: &[u8]) {
    while let Ok(written @ 1..) = rustix::io::retry_on_intr(|| rustix::io::write(rustix::stdio::stderr(), bytes)) {
        bytes = &bytes[written..];
    }
}
