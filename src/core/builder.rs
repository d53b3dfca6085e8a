//! The ways to start a job.

use std::sync::Arc;

use super::job::Job;
use super::start;
use crate::base::diagnostics::{Diagnostics, Level, Sink};
use crate::base::error::Result;
use crate::base::settings::{Settings, table};
use crate::base::wait::YieldHook;

/// Collective: joins the job and attaches this rank's segment. With no launcher, the job has one rank.
///
/// If any rank fails, every rank gets that error, and the job prints its diagnosis once.
///
/// ```
/// let job = farside::init()?;
/// println!("rank {} of {}", job.rank(), job.size());
/// job.finalize()?;
/// # Ok::<(), farside::Error>(())
/// ```
pub fn init() -> Result<Job> {
    Builder::new().init()
}

/// Starts a job with settings and hooks of the program's own.
///
/// ```
/// let job = farside::Builder::new()
///     .set("FARSIDE_SEGMENT_SIZE", "64MiB")
///     .diagnostics(|level, text| println!("{level:?}: {text}"))
///     .init()?;
/// # job.finalize()?;
/// # Ok::<(), farside::Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Builder {
    settings: Vec<(String, String)>,
    sink: Option<Sink>,
    yield_hook: Option<YieldHook>,
}

impl Builder {
    /// A builder that leaves everything to the environment.
    pub fn new() -> Builder {
        Builder::default()
    }

    /// Gives a `FARSIDE_*` setting a value, which beats the environment's. Init reports a bad name or value.
    pub fn set(mut self, name: impl Into<String>, value: impl ToString) -> Builder {
        self.settings.push((name.into(), value.to_string()));
        self
    }

    /// Sends the library's diagnostics to `sink` instead of standard error. The service thread may call it, so it must
    /// not call farside or wait for a thread that does.
    pub fn diagnostics(mut self, sink: impl Fn(Level, &str) + Send + Sync + 'static) -> Builder {
        self.sink = Some(Arc::new(sink));
        self
    }

    /// Makes a wait call `hook` where it would yield the CPU, and at least every millisecond once it sleeps. A runtime
    /// with its own tasks can run others there. The hook is not called inside a handler.
    pub fn yield_hook(mut self, hook: impl Fn() + Send + Sync + 'static) -> Builder {
        self.yield_hook = Some(Arc::new(hook));
        self
    }

    /// Collective: [`connect`](Builder::connect), then [`Job::attach`] with the configured size. No handler runs.
    pub fn init(self) -> Result<Job> {
        self.connect()?.attach_at_init()
    }

    /// Collective: joins the job without a segment. Messages and barriers work at once.
    pub fn connect(self) -> Result<Job> {
        let settings = Settings::load(&self.settings);
        let diagnostics = Diagnostics { filter: settings.get(&table::LOG), sink: self.sink };
        Job::new(start::connect(settings, diagnostics, self.yield_hook)?)
    }
}
