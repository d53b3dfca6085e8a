//! `farside run`, from the outside.

#![cfg(feature = "cli")]

#[path = "../common/mod.rs"]
mod common;
mod ending;
mod output;
mod starting;
mod terminal;
