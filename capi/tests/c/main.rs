//! The C interface, through the programs in `tests/programs`, which start their own ranks.

mod exits;
mod limits;
mod program;
mod sanitizers;
mod scenes;
mod segment_modes;
mod shmem;
#[allow(dead_code, reason = "the conduit's own tests use the rest")]
#[path = "../../../tests/ibv/stand_in/mod.rs"]
mod stand_in;

use std::collections::HashSet;
use std::process::Command;

use program::{LAYOUTS, Language, Program};

/// The self-checking programs that also run as C++ and under the sanitizers. `progress` mostly waits, so it does not.
const PROGRAMS: [&str; 11] = [
    "transfers",
    "messages",
    "atomics",
    "vis",
    "teams",
    "segments",
    "legacy",
    "threads",
    "embedded",
    "endpoints",
    "legacy_collectives",
];

fn passes_everywhere(name: &str, language: Language) {
    let program = Program::build(name, language, &["-DGASNET_PAR"]);
    for layout in LAYOUTS {
        program.run(layout, &[]).expect(0, "passed\n");
    }
}

macro_rules! self_checking {
    ($($name:ident),*) => {$(
        #[test]
        fn $name() {
            passes_everywhere(stringify!($name), Language::C);
        }
    )*};
}

self_checking!(
    transfers,
    messages,
    atomics,
    vis,
    teams,
    segments,
    legacy,
    embedded,
    endpoints,
    progress,
    legacy_collectives
);

#[test]
fn threads_run_handlers_whoever_starts_them() {
    let program = Program::build("threads", Language::C, &["-DGASNET_PAR"]);
    for (layout, who) in LAYOUTS.into_iter().zip(["library", "deferred", "library"]) {
        program.run(layout, &[who]).expect(0, "passed\n");
    }
}

#[test]
fn counting_takes_transfers_off_the_inline_path() {
    let program = Program::build("atomics", Language::C, &[]);
    let outcome = program.run(&[("GASNET_PSHM_NODES", "2"), ("FARSIDE_STATS", "1")], &[]);
    assert!(outcome.status == Some(0) && outcome.errors.contains("atomic"), "{outcome:?}");
}

#[test]
fn the_race_checker_finds_a_put_that_nobody_waited_for() {
    let program = Program::build("unflushed", Language::C, &["-g"]);
    for layout in &LAYOUTS[..2] {
        let variables = [*layout, &[("FARSIDE_CHECK", "on")]].concat();
        program.run(&variables, &["wait"]).expect(0, "passed\n");
        program.run(&variables, &["allow"]).expect(0, "passed\n");
        let outcome = program.run(&variables, &[]);
        outcome.expect(1, "passed\n").says_once("error DATA_RACE").says_once("get at unflushed.c:14");
    }
}

#[test]
fn the_library_exports_only_what_its_headers_declare() {
    let listing = |command: &mut Command| String::from_utf8(command.output().unwrap().stdout).unwrap();
    let symbols = listing(Command::new("nm").args(["-D", "--defined-only", "--format=posix"]).arg(program::library()));
    let headers =
        ["farside.h", "gasnet.h", "gasnet_coll.h", "gasnet_mk.h", "gasnet_ratomic.h"].map(|name| ["-include", name]);
    let mut preprocess = Command::new("cc");
    preprocess.args(["-E", "-xc", "/dev/null", concat!("-I", env!("CARGO_MANIFEST_DIR"), "/include")]);
    preprocess.arg(concat!("-I", env!("CARGO_MANIFEST_DIR"), "/include/farside/openshmem"));
    for backend in ["shmem", "check"] {
        preprocess.args(["-include", &format!("{}/c/{backend}_backend.h", env!("CARGO_MANIFEST_DIR"))]);
    }
    let declarations = listing(preprocess.args(headers.concat()));
    let declared: HashSet<_> = declarations.split(|letter: char| !letter.is_alphanumeric() && letter != '_').collect();
    let exported: Vec<_> = symbols.lines().filter_map(|line| line.split(' ').next()).collect();
    assert!(exported.contains(&"farside_put"), "{symbols}");
    assert_eq!(exported.into_iter().filter(|name| !declared.contains(name)).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn a_plug_in_can_be_unloaded_and_its_calls_keep_their_lines() {
    let plug_in = |line: &str| Program::build("plugin", Language::C, &["-shared", "-fPIC", line]);
    let plug_ins = ["-DPLUGIN=7001", "-DPLUGIN=7002"].map(plug_in);
    let trace = tempfile::NamedTempFile::new().unwrap();
    let variables =
        [("GASNET_PSHM_NODES", "2"), ("FARSIDE_STALL_WARN", "0.5"), ("FARSIDE_TRACE", trace.path().to_str().unwrap())];
    let paths = plug_ins.each_ref().map(|plug_in| plug_in.path.to_str().unwrap());
    let outcome = Program::build("plugin", Language::C, &[]).run(&variables, &paths);
    outcome.expect(0, "passed\n").says_once("plugin.c:7001").says_once("plugin.c:7002");
}

#[test]
#[ignore = "system test: needs a C++ compiler"]
fn the_programs_pass_as_cxx() {
    PROGRAMS.into_iter().for_each(|name| passes_everywhere(name, Language::Cxx));
}
