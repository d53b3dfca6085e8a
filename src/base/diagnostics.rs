//! Where the library's own messages go: standard error, or the sink that an embedder supplies.

use std::fmt;
use std::io::Write;
use std::sync::Arc;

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

pub(crate) type Sink = Arc<dyn Fn(Level, &str) + Send + Sync>;

/// Filters diagnostics by level and hands them on.
#[derive(Clone, Default)]
pub(crate) struct Diagnostics {
    /// The least serious level that passes.
    pub filter: Option<Level>,
    pub sink: Option<Sink>,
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
        if Some(level) > self.filter {
            return;
        }
        match &self.sink {
            Some(sink) => sink(level, &text.to_string()),
            // One write, so that the lines stay together. A closed standard error is not our failure.
            None => drop(std::io::stderr().write_all(format!("{text}\n").as_bytes())),
        }
    }
}
