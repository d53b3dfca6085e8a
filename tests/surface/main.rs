//! What was released stays, and what is added is meant. The C interface has the same test in `capi/tests/surface`.

#![cfg(feature = "cli")]

mod command;
#[path = "../common/mod.rs"]
mod common;
mod facts;
mod hosts;
mod json;
#[path = "../ssh/lab.rs"]
mod lab;
mod rust;
mod settings;
#[path = "../ibv/stand_in/mod.rs"]
mod stand_in;

/// `farside` with these words as its arguments. It sees no variable but `PATH`, so no batch job gives it hosts.
fn farside(words: &str) -> std::process::Command {
    let mut command = common::farside(words);
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
    command
}
