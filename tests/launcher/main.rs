//! `farside run`, from the outside.

#![cfg(feature = "cli")]

#[path = "../common/mod.rs"]
mod common;
mod ending;
mod library;
mod output;
mod starting;
mod terminal;
