//! Runs each example by itself and under the launcher.

#![cfg(feature = "cli")]

mod common;

use std::process::Command;

use common::{command, farside, run};

/// Builds an example, since `cargo test --test examples` does not, and returns its path.
fn build(name: &str) -> String {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(env!("CARGO_MANIFEST_DIR")).args(["build", "--message-format=json", "--example", name]);
    let built = cargo.args((!cfg!(debug_assertions)).then_some("--release")).output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    let mut messages = serde_json::Deserializer::from_slice(&built.stdout).into_iter::<serde_json::Value>();
    messages.find_map(|message| Some(message.unwrap()["executable"].as_str()?.to_owned())).unwrap()
}

/// `line` is what a rank prints, given its rank and the job's size.
fn check(name: &str, line: fn(usize, usize) -> String) {
    let example = build(name);
    assert_eq!(run(&mut command(&example)).expect(0, "").sorted_lines(), [line(0, 1)]);
    for size in [1, 2, 7] {
        let outcome = run(farside(&format!("run -n {size}")).arg(&example));
        assert_eq!(outcome.expect(0, "").sorted_lines(), (0..size).map(|rank| line(rank, size)).collect::<Vec<_>>());
    }
}

#[test]
fn hello() {
    check("hello", |rank, size| format!("hello from rank {rank} of {size}"));
}

#[test]
fn ring() {
    check("ring", |rank, _| format!("rank {rank} has its own block back"));
}

#[test]
fn ping_pong() {
    check("ping_pong", |rank, size| format!("rank {rank} had 100 replies from rank {}", (rank + 1) % size));
}
