//! The segment modes `fast`, `large` and `everything`, and the size of the largest segment.

use crate::program::{LAYOUTS, Language, Outcome, Program};
use crate::stand_in;

fn built_for(mode: &str) -> Program {
    Program::build("segment_modes", Language::C, &["-DGASNET_PAR", &format!("-DGASNET_SEGMENT_{mode}")])
}

/// Runs two ranks on the stand-in verbs library. Each may lock 8 MiB, and asks for a segment of 32 MiB.
fn with_little_locked_memory(program: &Program) -> Outcome {
    let device = stand_in::variables("");
    let job = [
        ("GASNET_PSHM_NODES", "2"),
        ("FARSIDE_CONDUIT", "ibv"),
        ("FARSIDE_SHARED_MEMORY", "off"),
        ("GASNET_MAX_SEGSIZE", "32MB"),
        ("LOCKABLE_MIB", "8"),
    ];
    program.run(&[&job[..], &device.each_ref().map(|(name, value)| (*name, &**value))].concat(), &[])
}

#[test]
fn a_client_like_chapel_runs_in_every_mode() {
    for (mode, warning) in [
        ("FAST", Some("GASNET_MAX_SEGSIZE asks for 33554432 bytes, but rank 0 can have only")),
        ("LARGE", Some("rank 0 cannot register a segment of 33554432 bytes, so puts and gets travel as messages")),
        ("EVERYTHING", None),
    ] {
        let program = built_for(mode);
        for layout in LAYOUTS {
            assert_eq!(program.run(layout, &[]).expect(0, "passed\n").errors, "");
        }
        let outcome = with_little_locked_memory(&program);
        match warning {
            Some(words) => _ = outcome.expect(0, "passed\n").says_once(words),
            None => assert_eq!(outcome.expect(0, "passed\n").errors, ""),
        }
    }
}

#[test]
fn with_everything_a_bad_address_is_an_error_and_its_owner_does_not_crash() {
    let program = built_for("EVERYTHING");
    for (mistake, words) in [
        ("null", "no readable memory at 0x0"),
        ("hole", "no readable memory at 0x"),
        ("constant", "no writable memory at 0x"),
        ("message", "no writable memory at 0x"),
    ] {
        for layout in &LAYOUTS[..2] {
            program
                .run(layout, &[mistake])
                .expect(1, "")
                .says_once(&format!("error OUT_OF_BOUNDS: rank 1 has {words}"));
        }
    }
}

#[test]
fn two_modes_at_once_do_not_compile() {
    let flags = ["-DGASNET_SEGMENT_LARGE", "-DGASNET_SEGMENT_FAST"];
    assert!(Program::try_build("embedded", Language::C, &flags).err().unwrap().contains("define only one of"));
}

#[test]
fn gasnet_max_segsize_raises_the_segment_as_far_as_memory_goes_and_warns_beyond() {
    let program = Program::build("scenes", Language::C, &[]);
    let largest = |limit: &str| {
        let outcome = program.run(&[("GASNET_PSHM_NODES", "2"), ("GASNET_MAX_SEGSIZE", limit)], &["largest"]);
        (outcome.output.lines().find_map(|line| line.parse::<u64>().ok()).unwrap(), outcome)
    };
    let (usual, _) = largest("");
    let raised = (usual / 6 * 7) & !0xffff;
    let (granted, outcome) = largest(&raised.to_string());
    assert_eq!((granted, &*outcome.errors), (raised, ""));
    let (most, outcome) = largest("1000TB");
    assert!(most > raised);
    outcome.says_once(&format!(
        "warning: GASNET_MAX_SEGSIZE asks for {} bytes, but rank 0 can have only {most}",
        1000u64 << 40
    ));
}

#[test]
fn a_subnet_or_a_master_chooses_the_address_that_udp_uses() {
    let program = Program::build("scenes", Language::C, &[]);
    let run = |name, value| program.run(&[LAYOUTS[1], &[(name, value)]].concat(), &[]);
    run("GASNET_WORKERIP", "127.0.0.0").expect(0, "passed\n");
    run("GASNET_MASTERIP", "127.0.0.1").expect(0, "passed\n");
    run("GASNET_WORKERIP", "eth0").expect(3, "GASNET_ERR_BAD_ARG BAD_SETTING 100\n").says_once("GASNET_WORKERIP");
}
