//! `farside run`, from the outside.

#![cfg(feature = "cli")]

#[path = "../common/mod.rs"]
mod common;
mod ending;
mod hosts;
mod library;
mod output;
mod relays;
mod starting;
mod terminal;
