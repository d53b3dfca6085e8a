//! The engine makes progress for a rank: it polls, waits, runs the service thread, sends and serves internal messages,
//! and fails the job. It knows nothing of the parts above it, which [register](Engine::register) what they need done.

mod awaiting;
mod checking;
mod chores;
mod faults;
mod handlers;
mod internal;
mod operation;
mod outbox;
mod pool;
mod progress;
mod report;
mod service;
mod wait;

use std::ops::Range;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

pub(crate) use self::awaiting::Awaiting;
pub(crate) use self::checking::Checker;
use self::checking::CheckerState;
pub(crate) use self::chores::Chore;
use self::chores::Chores;
use self::faults::Faults;
pub(crate) use self::handlers::RemoteMemory;
use self::handlers::{Bounces, Correspondents};
pub(crate) use self::internal::Service;
pub(crate) use self::operation::{EngineOf, Watchable, Watcher, into_future};
pub use self::operation::{Operation, OperationFuture};
pub(crate) use self::outbox::{Letter, Outbox, Recipient, split_tag};
use self::pool::Pool;
pub(crate) use self::progress::Serve;
pub use self::wait::Waiter;
use crate::am::Handlers;
use crate::base::diagnostics::Diagnostics;
use crate::base::wait::{Crowding, YieldHook};
use crate::bootstrap::Control;
use crate::conduits::routes::Routes;
use crate::inspect::Watch;

const MOST_SERVICES: usize = 8;

/// A service and its tags.
type Registered = (Range<u16>, Arc<dyn Service>);

pub(crate) struct Engine {
    pub rank: usize,
    pub size: usize,
    pub routes: Arc<Routes>,
    pub outbox: Arc<Outbox>,
    pub chores: Arc<Chores>,
    pub handlers: Handlers,
    pub correspondents: Correspondents,
    pub awaiting: Awaiting,
    pub crowding: Crowding,
    pub yield_hook: Option<YieldHook>,
    pub periodic_hook: Mutex<Option<fn()>>,
    pub watch: Arc<Watch>,
    pub checker: Option<Arc<CheckerState>>,
    pub control: Arc<Control>,
    pub diagnostics: Diagnostics,
    /// `register` takes the first empty slot, so a search can stop at one.
    services: [OnceLock<Registered>; MOST_SERVICES],
    remote_memory: OnceLock<Weak<dyn RemoteMemory>>,
    faults: Faults,
    pool: Pool,
    /// It is called once, after the job's first failure has been reported.
    on_failure: fn(),
    process: u32,
}

impl Engine {
    pub fn new(
        routes: Routes,
        (control, watch): (Arc<Control>, Watch),
        (crowding, yield_hook): (Crowding, Option<YieldHook>),
        diagnostics: Diagnostics,
        on_failure: fn(),
    ) -> Arc<Engine> {
        let (routes, chores) = (Arc::new(routes), Arc::new(Chores::default()));
        chores.set(Chore::Always, routes.rdma().is_some() || routes.counting);
        let engine = Engine {
            rank: control.rank(),
            size: control.size(),
            outbox: Arc::new(Outbox::new(routes.clone(), chores.clone())),
            routes,
            chores,
            handlers: Handlers::new(),
            correspondents: Correspondents::new(control.size()),
            awaiting: Awaiting::default(),
            crowding,
            yield_hook,
            periodic_hook: Mutex::default(),
            checker: watch.checks_races().then(|| Arc::new(CheckerState::new(control.rank(), control.size()))),
            watch: Arc::new(watch),
            control,
            diagnostics,
            services: Default::default(),
            remote_memory: OnceLock::new(),
            faults: Faults::default(),
            pool: Pool::default(),
            on_failure,
            process: std::process::id(),
        };
        engine.register(handlers::TAGS, Arc::new(Bounces));
        engine.checker.iter().for_each(|checker| engine.register(checking::TAGS, checker.clone()));
        Arc::new(engine)
    }

    /// Whether this is a forked child, in which the threads and the connections are the parent's.
    pub fn is_forked(&self) -> bool {
        std::process::id() != self.process
    }
}
