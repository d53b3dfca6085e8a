//! What becomes of a rank that is still at work when the others have exited.

use crate::program::{LAYOUTS, Language, Outcome, Program, Variables};

const SHORT: (&str, &str) = ("GASNET_EXITTIMEOUT", "0.5");

/// Runs each case on shared memory and on the network, all at once. Rank 0 works for `tenths` of a second.
fn run(cases: &[(&str, &str, Variables<'_>)], tenths: &str, check: impl Fn(&Outcome, i32) + Sync) {
    let program = Program::build("exits", Language::C, &["-DGASNET_PAR"]);
    std::thread::scope(|scope| {
        for (&(way, code, variables), layout) in
            cases.iter().flat_map(|case| LAYOUTS[..2].iter().map(move |it| (case, it)))
        {
            let (program, check) = (&program, &check);
            scope.spawn(move || {
                let variables = [layout, variables, &[("WORK", tenths), ("GASNET_PSHM_NODES", "2")]].concat();
                check(&program.run(&variables, &[way, code]), code.parse().unwrap());
            });
        }
    });
}

#[test]
fn a_rank_that_is_cut_short_is_named_with_the_way_to_give_it_longer() {
    let formula = [("GASNET_EXITTIMEOUT_MIN", "0.25"), ("GASNET_EXITTIMEOUT_FACTOR", "1/8")];
    let cases =
        [("main", "0", &[SHORT][..]), ("main", "3", &formula), ("handler", "3", &[("GASNET_EXITTIMEOUT_MAX", "0.5")])];
    run(&cases, "600", |outcome, code| {
        let line = format!("rank 0 was cut short: still running 500.0ms after rank 1 exited with code {code}");
        outcome.expect(code, "").says_once(&line).says_once("GASNET_EXITTIMEOUT").says_once("--grace");
    });
}

#[test]
fn gasnet_exittimeout_and_the_grace_setting_each_give_a_rank_longer() {
    let cases = [
        ("main", "0", &[("GASNET_EXITTIMEOUT", "60")][..]),
        ("main", "3", &[SHORT, ("FARSIDE_GRACE", "60")]),
        ("handler", "3", &[("GASNET_EXITTIMEOUT_FACTOR", "30"), ("GASNET_EXITTIMEOUT_MAX", "60")]),
        ("early-handler", "3", &[("GASNET_EXITTIMEOUT", "60")]),
    ];
    run(&cases, "60", |outcome, code| assert_eq!(outcome.expect(code, "saved\n").errors, ""));
}

/// The work outlasts every limit that applies to other codes.
#[test]
fn exit_handlers_are_not_cut_short_by_anothers_status_0() {
    let cases = [("handler", "0", &[SHORT][..]), ("early-handler", "0", &[SHORT])];
    run(&cases, "110", |outcome, _| assert_eq!(outcome.expect(0, "saved\n").errors, ""));
}

#[test]
fn an_exit_handler_that_waits_for_ranks_that_have_exited_is_ended() {
    let cases = [("waiting-handler", "0", &[SHORT][..]), ("polling-handler", "0", &[SHORT])];
    run(&cases, "0", |outcome, _| _ = outcome.expect(0, "").says_once("rank 0 was cut short"));
}

#[test]
fn after_pthread_exit_in_main_the_process_exits_with_its_last_thread() {
    run(&[("pthread-exit", "0", &[("GASNET_EXITTIMEOUT", "60")])], "15", |outcome, _| {
        let mut lines: Vec<&str> = outcome.output.lines().collect();
        lines.sort();
        assert!(outcome.status == Some(0) && lines == ["goodbye", "goodbye", "saved"], "{outcome:?}");
    });
}

#[test]
fn an_exit_timeout_that_is_no_time_is_refused() {
    let program = Program::build("scenes", Language::C, &[]);
    for (name, value) in [("GASNET_EXITTIMEOUT", "soon"), ("GASNET_EXITTIMEOUT_MAX", "-1")] {
        program.run(&[(name, value)], &[]).expect(3, "GASNET_ERR_BAD_ARG BAD_SETTING 100\n").says_once(name);
    }
}
