//! The programs under valgrind, which checks the library's code too, and with ThreadSanitizer in the client alone.

use crate::PROGRAMS;
use crate::program::{self, LAYOUTS, Language, Program};

const VALGRIND: &[&str] = &[
    "valgrind",
    "--quiet",
    "--error-exitcode=97",
    "--fair-sched=yes",
    "--read-inline-info=no",
    "--leak-check=full",
    "--show-leak-kinds=definite",
    "--errors-for-leak-kinds=definite",
];
const THREAD_SANITIZER: [&str; 3] = ["-DGASNET_PAR", "-g", "-fsanitize=thread"];
/// By default it sleeps for a second at exit.
const PROMPTLY: (&str, &str) = ("TSAN_OPTIONS", "atexit_sleep_ms=0");

/// The first status to arrive is the job's, and may be from before a tool set its own, so the text counts too.
#[track_caller]
fn passes_silently(program: &Program, tool: &[&str], variables: &[(&str, &str)]) {
    let outcome = program.run_under(tool, variables, &[]);
    assert!(!outcome.errors.contains("==") && !outcome.errors.contains("Sanitizer"), "{}", outcome.errors);
    outcome.expect(0, "passed\n");
}

#[test]
#[ignore = "system test: needs valgrind, and a release build to be quick enough"]
fn valgrind_finds_no_bad_access_or_leak_on_smp_or_udp() {
    for name in PROGRAMS {
        let program = Program::build(name, Language::C, &["-DGASNET_PAR", "-g"]);
        LAYOUTS[..2].iter().for_each(|layout| passes_silently(&program, VALGRIND, layout));
    }
}

#[test]
#[ignore = "system test: needs valgrind"]
fn valgrind_finds_the_library_writing_past_a_buffer_that_is_too_short() {
    let program = Program::build("races", Language::C, &["-g"]);
    for layout in &LAYOUTS[..2] {
        let outcome = program.run_under(VALGRIND, layout, &["overrun"]);
        assert!(outcome.status == Some(97) && outcome.errors.contains("Invalid write"), "{outcome:#?}");
    }
}

#[test]
#[ignore = "system test: needs GCC's ThreadSanitizer, and g++"]
fn correct_clients_pass_under_thread_sanitizer() {
    let in_c = PROGRAMS.into_iter().chain(["races"]).map(|name| (name, Language::C));
    for (name, language) in in_c.chain([("races", Language::Cxx), ("legacy", Language::Cxx)]) {
        let program = Program::build(name, language, &THREAD_SANITIZER);
        LAYOUTS.iter().for_each(|layout| passes_silently(&program, &[], &[layout, &[PROMPTLY][..]].concat()));
    }
}

#[test]
#[ignore = "system test: needs GCC's ThreadSanitizer"]
fn thread_sanitizer_still_reports_a_race_with_a_thread_or_a_handler() {
    let program = Program::build("races", Language::C, &THREAD_SANITIZER);
    for (mistake, place) in [("threads", "clash_between_puts"), ("handler", "on_clash")] {
        for layout in &LAYOUTS[..2] {
            let outcome = program.run(&[layout, &[("TSAN_OPTIONS", "halt_on_error=1")][..]].concat(), &[mistake]);
            let is_named = ["data race", "'clashing'", place].iter().all(|words| outcome.errors.contains(words));
            assert!(outcome.status != Some(0) && is_named, "{outcome:#?}");
        }
    }
}

#[test]
#[ignore = "system test: needs GCC's ThreadSanitizer"]
fn thread_sanitizer_with_the_static_library_draws_a_warning() {
    let archive =
        format!("-Wl,--whole-archive,{},--no-whole-archive", program::library().with_extension("a").display());
    let program = Program::build("teams", Language::C, &[&THREAD_SANITIZER[..], &[&archive, "-lm"]].concat());
    let outcome = program.run(&[("GASNET_PSHM_NODES", "2"), ("TSAN_OPTIONS", "report_bugs=0")], &[]);
    outcome.expect(0, "passed\n").says_once("link with `pkg-config --libs farside`");
}
