//! Forming the job, and the control tree that stays open until it ends.

mod address;
mod closing;
mod control;
pub(crate) mod desk;
mod dial;
mod door;
mod embedder;
mod ending;
mod fork;
mod hosts;
mod identity;
mod key;
mod launcher;
mod leaver;
mod link;
mod manager;
mod neighbourhood;
mod parts;
mod register;
mod rendezvous;
mod starter;
mod ticket;
mod tree;

#[cfg(any(feature = "cli", fuzzing))]
pub use self::{address::Root, identity::describe_launcher};
pub(crate) use control::{Control, Notice};
pub(crate) use embedder::Embedder;
pub use ending::HOW_TO_WAIT_LONGER;
pub(crate) use ending::{can_write_output, end_process, exit_status, flush_output};
pub(crate) use hosts::Hosts;
pub use identity::is_launched;
pub(crate) use key::random_name;
pub use leaver::LEAVER_PATIENCE;
pub(crate) use manager::farewell;
pub(crate) use neighbourhood::{Handout, Neighbourhood};
