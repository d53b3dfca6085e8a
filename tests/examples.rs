//! Runs each example by itself and under the launcher.

#![cfg(feature = "cli")]

mod common;

use common::{build, command, farside, run};

/// `line` is what a rank prints, given its rank and the job's size.
fn check(name: &str, line: fn(usize, usize) -> String) {
    let example = build("--example", name);
    assert_eq!(run(&mut command(&example)).expect(0, "").sorted_lines(), [line(0, 1)]);
    for (size, check) in [(1, ""), (2, " --check"), (7, "")] {
        let outcome = run(farside(&format!("run -n {size}{check}")).arg(&example));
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

/// For a program that checks its own answer, and whose rank 0 prints one line that starts with `expected`.
fn check_program(name: &str, arguments: &[&str], expected: &str) {
    let example = build("--example", name);
    for options in ["-n 1", "-n 2 --check", "-n 7", "-n 3 --conduit udp --env FARSIDE_SHARED_MEMORY=off"] {
        let outcome = run(farside(&format!("run {options}")).arg(&example).args(arguments));
        let lines = outcome.expect(0, "").sorted_lines();
        assert!(lines.len() == 1 && lines[0].starts_with(expected), "{options}: {lines:?}");
    }
}

#[test]
fn gups() {
    check_program("gups", &["13"], "32768 updates, none lost");
}

#[test]
fn heat() {
    check_program("heat", &[], "100 steps match the exact solution");
}

#[test]
fn kmers() {
    let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/sample.fasta");
    check_program("kmers", &[sample], "1030 21-mers, 968 distinct, the commonest 4 times");
}

#[test]
fn kmers_reads_a_file_however_it_was_saved_or_says_what_is_wrong_with_it() {
    let (example, file) = (build("--example", "kmers"), tempfile::NamedTempFile::new().unwrap());
    let count = |bytes: &[u8]| std::fs::write(&file, bytes).map(|()| run(command(&example).arg(file.path()))).unwrap();
    let sample = include_str!("../examples/sample.fasta");
    let in_groups = |line: &str| match line.starts_with('>') {
        true => line.as_bytes().to_vec(),
        false => line.as_bytes().chunks(10).collect::<Vec<_>>().join(&b' '),
    };
    for bytes in [
        sample.replace('\n', "\r").into_bytes(),
        format!("\u{feff}\r\n{}", sample.replace('\n', " \r\n")).into_bytes(),
        sample.lines().map(in_groups).collect::<Vec<_>>().join(&b'\n'),
        [b">M\xfcller ", &sample.as_bytes()[1..]].concat(),
    ] {
        assert_eq!(count(&bytes).expect(0, "").stdout, "1030 21-mers, 968 distinct, the commonest 4 times\n");
    }
    for (text, cause) in [
        (">numbered\n1 ACGTACGTAC\n", "has '1' among its bases"),
        (">protein\nMKVLAAGIVGLLLAQWERTYIPASDFGHKL\n", "21 of the bases"),
        ("", "21 of the bases"),
        ("ACGTACGTACGTACGTACGTACGT\n", "Expected '>'"),
    ] {
        let outcome = count(text.as_bytes());
        assert!(outcome.status == 1 && outcome.stderr.contains(cause), "{outcome:#?}");
    }
}

#[test]
fn bfs() {
    check_program("bfs", &[], "reached 18837 of 20000 vertices in 15 steps");
}

#[test]
fn wordcount() {
    check_program("wordcount", &[], "17037 distinct words; the commonest is \"w1\", 14089 times");
}

#[test]
fn wordcount_reads_a_file_however_it_was_saved() {
    let (example, file) = (build("--example", "wordcount"), tempfile::NamedTempFile::new().unwrap());
    for text in ["a b\na c\n", "\u{feff}a b\r\n\r\na\tc", "a b\ra c"] {
        std::fs::write(&file, text).unwrap();
        let outcome = run(command(&example).arg(file.path()));
        assert_eq!(outcome.expect(0, "").stdout, "3 distinct words; the commonest is \"a\", 2 times\n");
    }
}

#[test]
fn uts() {
    check_program("uts", &[], "the tree has 30080 nodes");
}

#[test]
fn sssp() {
    check_program("sssp", &[], "4869 vertices are reached");
}

#[test]
fn cg() {
    check_program("cg", &[], "900 unknowns are right");
}

#[test]
fn kv_async() {
    check_program("kv_async", &[], "2000 clients on each rank had the right answers");
}

#[test]
fn randperm() {
    check_program("randperm", &[], "each of 20000 numbers is there once");
}

#[test]
fn a_program_that_starts_its_own_ranks_runs_once_and_has_their_status() {
    let example = build("--example", "wordcount");
    let outcome = run(command(&example).env("FARSIDE_LOG", "info"));
    assert!(
        outcome.status == 0 && outcome.stdout.lines().count() == 1 && outcome.stderr.contains("4 ranks"),
        "{outcome:#?}"
    );
    let outcome = run(command(&example).arg("no such file"));
    assert!(outcome.status == 1 && outcome.stderr.contains("PROGRAM: No such file"), "{outcome:#?}");
}
