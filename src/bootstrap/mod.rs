//! Forming the job, and the control tree that stays open until it ends.

pub(crate) mod address;
mod closing;
mod control;
mod dial;
mod directory;
mod dropped;
mod embedder;
mod ending;
mod files;
mod fork;
mod hosts;
mod identity;
pub(crate) mod key;
mod launcher;
pub(crate) mod link;
mod listener;
mod manager;
mod monitor;
mod neighbourhood;
mod placer;
mod poller;
mod rendezvous;
mod starter;
mod table;
mod ticket;
mod tree;

#[cfg(any(feature = "cli", fuzzing))]
pub use self::{address::Root, identity::describe_launcher};
pub(crate) use control::{Control, Notice};
pub(crate) use directory::{Contact, Contacts, Directory, Token};
pub use dropped::DROPPED_PATIENCE;
pub(crate) use embedder::Embedder;
pub use ending::HOW_TO_WAIT_LONGER;
pub use ending::exit_status;
pub(crate) use ending::{STALLED, can_write_output, end_process, flush_output};
pub(crate) use hosts::Hosts;
pub use identity::is_launched;
pub(crate) use key::random_name;
#[cfg(any(feature = "cli", fuzzing))]
pub use key::random_text;
pub(crate) use manager::say_goodbye;
pub(crate) use monitor::{Monitor, Network, Outage, Verdict};
pub(crate) use neighbourhood::Neighbourhood;
pub(crate) use poller::Poller;
