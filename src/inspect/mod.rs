//! Watching a job: what each rank is doing, its stacks, statistics, trace and races, and what it prints when it crashes.

mod crash;
mod kind;
mod locks;
pub(crate) mod races;
mod recorder;
pub(crate) mod server;
mod site;
pub(crate) mod stacks;
pub(crate) mod status;
mod summary;
mod teams;
mod timeline;
mod traffic;
mod waits;
mod watch;

pub(crate) use self::crash::{CrashThread, examine_self};
pub(crate) use self::kind::Kind;
pub(crate) use self::locks::LockId;
pub(crate) use self::server::StatusServer;
pub(crate) use self::site::Site;
pub use self::site::{call_site, with_call_site, with_caller};
pub(crate) use self::teams::{NumberedCall, TeamWatch};
pub(crate) use self::traffic::Way;
pub use self::traffic::{Tally, Traffic};
pub(crate) use self::waits::{Delivery, OPERATOR, Published, Queue, Reason, function_name};
pub(crate) use self::watch::{Observed, Watch};
