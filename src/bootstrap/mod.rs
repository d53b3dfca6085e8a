//! Forming the job, and the control tree that stays open until it ends.

mod control;
mod door;
mod fork;
mod hosts;
mod identity;
mod key;
mod launcher;
mod link;
mod neighbourhood;
mod parts;
mod rendezvous;
mod tree;

pub(crate) use control::{Control, Notice};
pub(crate) use hosts::Hosts;
pub(crate) use key::random_name;
pub(crate) use neighbourhood::{Handout, Neighbourhood};
