//! How a C program starts and ends, and what it is told of its mistakes.

use crate::program::{LAYOUTS, Language, Program};

const TWO: (&str, &str) = ("GASNET_PSHM_NODES", "2");

fn built_for(conduit: &str) -> Program {
    Program::build("scenes", Language::C, &["-DGASNET_SEQ", &format!("-DGASNET_CONDUIT_{conduit}=1")])
}

#[test]
fn variables_shape_the_job_of_a_program_for_smp() {
    let program = built_for("SMP");
    let describe = |variables| program.run(variables, &["describe"]);
    describe(&[("GASNET_PSHM_NODES", "")]).expect(0, "1 ranks in 1 on smp, 1 arguments\n");
    describe(&[("GASNET_PSHM_NODES", "4")]).expect(0, "4 ranks in 1 on smp, 1 arguments\n");
    describe(LAYOUTS[2]).expect(0, "3 ranks in 2 on udp, 1 arguments\n");
    describe(&[TWO, ("GASNET_VERBOSEENV", "1")]).says_once("GASNET_PSHM_NODES = 2");
    describe(&[TWO, ("GASNET_RCV_THREAD", "1")]).says_once("warning: GASNET_RCV_THREAD");
    for name in ["GASNET_PSHM_NODES", "GASNET_MAX_SEGSIZE", "GASNET_USE_SRQ"] {
        program.run(&[(name, "many")], &[]).expect(3, "GASNET_ERR_BAD_ARG BAD_SETTING 100\n").says_once(name);
    }
    program
        .run(&[TWO, ("GASNET_MAX_SEGSIZE", "4MB/H")], &["largest"])
        .output
        .lines()
        .find(|&line| line == "2097152")
        .unwrap();
    let later = program.run(&[], &["later-headers"]);
    assert!(later.status == Some(3) && later.output.starts_with("GASNET_ERR_BAD_ARG UNSUPPORTED"), "{later:?}");
    program.run(&[TWO], &["nested"]).expect(0, "3 ranks in 1 on smp, 1 arguments\n");
    program.run(&[], &["3", "describe"]).expect(0, "1 ranks in 1 on smp, 2 arguments\n");
}

#[test]
fn a_program_for_udp_takes_its_ranks_from_its_first_argument() {
    let program = built_for("UDP");
    program.run(&[], &["3", "4", "describe"]).expect(0, "3 ranks in 1 on udp, 2 arguments\n");
    program.run(&[("FARSIDE_CONDUIT", "smp")], &["2", "describe"]).expect(0, "2 ranks in 1 on smp, 1 arguments\n");
    let launched = [("FARSIDE_RANK", "0"), ("FARSIDE_SIZE", "1"), ("FARSIDE_CONDUIT", "smp"), TWO];
    program.run(&launched, &["3", "describe"]).expect(0, "1 ranks in 1 on smp, 2 arguments\n");
}

#[test]
fn a_program_for_ibv_is_told_once_why_no_port_opens_and_can_use_another_conduit() {
    let program = built_for("IBV");
    let missing = [TWO, ("GASNET_IBV_PORTS", "absent_0:1,2+absent_1"), ("FARSIDE_SHARED_MEMORY", "off")];
    let outcome = program.run(&missing, &[]);
    assert!(outcome.status == Some(3) && outcome.output.starts_with("GASNET_ERR_RESOURCE IBV_"), "{outcome:?}");
    outcome.says_once("farside: error IBV_");
    program.run(LAYOUTS[1], &["describe"]).expect(0, "2 ranks in 2 on udp, 1 arguments\n");
}

/// Runs them side by side, since each waits out the grace that the other ranks get.
fn each<T: Sync>(cases: &[T], check: impl Fn(&T) + Sync) {
    std::thread::scope(|scope| {
        for case in cases {
            scope.spawn(|| check(case));
        }
    });
}

#[test]
fn the_first_rank_to_end_ends_the_job_with_its_code() {
    let program = built_for("SMP");
    let cases = [
        ("exit-before-attach", 7, ""),
        ("exit-in-handler", 12, ""),
        ("exit-zero", 0, ""),
        ("return", 9, ""),
        ("quit", 5, "quit\n"),
        ("killed", 137, ""),
        ("killed-later", 137, ""),
    ];
    each(&cases, |&(scene, status, output)| {
        program.run(&[TWO], &[scene]).expect(status, output);
        program.run(LAYOUTS[1], &[scene]).expect(status, output);
    });
}

#[test]
fn a_mistake_that_no_call_can_return_ends_the_job_with_its_cause() {
    let program = built_for("SMP");
    for (scene, code) in [
        ("before-init", "NOT_ATTACHED"),
        ("past-the-end", "OUT_OF_BOUNDS"),
        ("long-past-the-end", "OUT_OF_BOUNDS"),
        ("endless", "OUT_OF_BOUNDS"),
        ("before-the-start", "OUT_OF_BOUNDS"),
        ("no-such-rank", "NO_SUCH_RANK"),
        ("offsets", "UNSUPPORTED"),
        ("unpublished", "NOT_ATTACHED"),
        ("wide-value", "BAD_ARGUMENT"),
        ("uneven-lists", "BAD_ARGUMENT"),
        ("misaligned", "MISALIGNED"),
        ("other-operation", "BAD_ARGUMENT"),
        ("other-type", "BAD_ARGUMENT"),
        ("bitwise-float", "BAD_ARGUMENT"),
        ("pair-as-team", "BAD_ARGUMENT"),
        ("wait-for-no-op", "BAD_ARGUMENT"),
        ("wait-without-notify", "BAD_ARGUMENT"),
        ("notify-twice", "COLLECTIVE_IN_PROGRESS"),
        ("other-roots", "COLLECTIVE_MISMATCH"),
        ("no-such-handler", "NO_SUCH_HANDLER"),
        ("other-arguments", "BAD_ARGUMENT"),
        ("other-endpoint", "NO_SUCH_HANDLER"),
        ("too-long", "MESSAGE_TOO_LARGE"),
        ("request-in-handler", "IN_HANDLER"),
        ("reply-twice", "IN_HANDLER"),
    ] {
        program.run(&[TWO], &[scene]).expect(1, "").says_once(&format!("farside: error {code}: "));
    }
}
