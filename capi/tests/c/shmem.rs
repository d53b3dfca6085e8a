//! OpenSHMEM, through the programs in `tests/programs/shmem`. Their PEs find each other without a launcher.

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::program::{Language, Outcome, Program, Variables, library};
use crate::stand_in;

const UDP: [(&str, &str); 2] = [("FARSIDE_CONDUIT", "udp"), ("FARSIDE_SHARED_MEMORY", "off")];

/// The typed calls, as an archive.
static TYPED: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("shmem-{}", cfg!(debug_assertions)));
    let _ = std::fs::remove_dir_all(&folder);
    std::fs::create_dir_all(&folder).unwrap();
    std::os::unix::fs::symlink(library(), folder.join("libfarside_capi.so")).unwrap();
    assert!(Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/c/build")).arg(&folder).status().unwrap().success());
    folder.join("libfarside_shmem.a")
});

fn build(name: &str, flags: &[&str]) -> Program {
    let headers = concat!("-I", env!("CARGO_MANIFEST_DIR"), "/include/farside/openshmem");
    let typed = ["-g1", headers, "-Wl,--whole-archive", TYPED.to_str().unwrap(), "-Wl,--no-whole-archive"];
    Program::build(&format!("shmem/{name}"), Language::C11, &[flags, &typed].concat())
}

/// The status and the output are PE 0's, and the errors are those of all.
fn run(program: &Program, pes: usize, variables: Variables<'_>, arguments: &[&str]) -> Outcome {
    let root = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let (size, key) = (pes.to_string(), format!("shmem-test-{}-{root}", std::process::id()));
    let pe = |rank: usize| {
        let place = [
            ("FARSIDE_RANK", &*rank.to_string()),
            ("FARSIDE_SIZE", &size),
            ("FARSIDE_ROOT", &root),
            ("FARSIDE_JOB_KEY", &key),
        ];
        program.run(&[&place, variables].concat(), arguments)
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..pes).map(|rank| scope.spawn(move || pe(rank))).collect();
        let outcomes = threads.into_iter().map(|thread| thread.join().unwrap());
        outcomes.reduce(|mut first, other| {
            first.errors += &other.errors;
            first
        })
    })
    .unwrap()
}

/// Two PEs on ibv, with these options of the stand-in HCA.
fn run_on_stand_in(program: &Program, options: &str) -> Outcome {
    let device = stand_in::variables(options);
    let on_ibv = [("FARSIDE_CONDUIT", "ibv"), ("FARSIDE_SHARED_MEMORY", "off"), ("SHMEM_SYMMETRIC_SIZE", "2M")];
    run(program, 2, &[&on_ibv[..], &device.each_ref().map(|(name, value)| (*name, &**value))].concat(), &[])
}

fn passes_everywhere(program: &Program, variables: Variables<'_>) {
    run(program, 3, variables, &[]).expect(0, "passed\n");
    run(program, 3, &[variables, &UDP].concat(), &[]).expect(0, "passed\n");
}

#[test]
fn transfers_work_inline_and_through_the_library() {
    let program = build("transfers", &[]);
    passes_everywhere(&program, &[]);
    assert_eq!(run_on_stand_in(&program, "").expect(0, "passed\n").errors, "");
    assert!(run(&program, 2, &[("FARSIDE_STATS", "1")], &[]).expect(0, "passed\n").errors.contains("put"));
}

#[test]
fn atomics_waits_and_locks_work_from_threads() {
    let program = build("atomics", &[]);
    passes_everywhere(&program, &[]);
    run(&program, 3, &[("FARSIDE_CHECK", "on")], &[]).expect(0, "passed\n");
}

#[test]
fn collectives_work_on_teams_and_active_sets() {
    let program = build("teams", &[]);
    passes_everywhere(&program, &[]);
    run(&program, 3, &[("FARSIDE_CHECK", "on")], &[]).expect(0, "passed\n");
}

#[test]
fn a_program_can_start_again_and_fork() {
    passes_everywhere(&build("lifetime", &[]), &[("SMA_SYMMETRIC_SIZE", "7.5m")]);
}

#[test]
fn a_child_has_unshared_variables_on_a_kernel_that_hides_registered_pages() {
    run_on_stand_in(&build("unshared", &[]), "old_kernel=1").expect(0, "passed\n");
}

#[test]
fn a_program_may_end_while_its_other_threads_make_calls() {
    passes_everywhere(&build("leaving", &[]), &[]);
}

#[test]
fn a_profiler_sees_calls_that_are_otherwise_inline() {
    let profiler = build("profiler", &["-DPROFILER", "-c", "-w"]);
    run(&build("profiler", &[profiler.path.to_str().unwrap()]), 2, &[], &[]).expect(0, "passed\n");
}

#[test]
fn mistakes_and_stalls_name_the_call_and_its_line() {
    let (program, source) = (build("scenes", &[]), include_str!("../programs/shmem/scenes.c"));
    let site = |text: &str, call: &str| {
        format!("at scenes.c:{} ({call})", 1 + source.lines().position(|line| line.contains(text)).unwrap())
    };
    let mistakes = [
        ("stack", "OUT_OF_BOUNDS", "shmem_long_p"),
        ("pe", "NO_SUCH_RANK", "shmem_long_atomic_inc"),
        ("negative", "NO_SUCH_RANK", "shmem_long_g"),
        ("past", "OUT_OF_BOUNDS", "shmem_putmem"),
        ("overflow", "BAD_ARGUMENT", "shmem_long_put"),
        ("stride", "BAD_ARGUMENT", "shmem_long_iput"),
        ("misaligned", "MISALIGNED", "shmem_int_atomic_inc"),
        ("free", "BAD_FREE", "shmem_free"),
        ("context", "BAD_ARGUMENT", "shmem_ctx_long_p"),
        ("team", "TEAM_DESTROYED", "shmem_team_sync"),
        ("set", "BAD_ARGUMENT", "shmem_barrier"),
        ("comparison", "BAD_ARGUMENT", "shmem_long_wait_until"),
        ("unlock", "BAD_ARGUMENT", "shmem_clear_lock"),
    ];
    for (scene, code, call) in mistakes {
        let outcome = run(&program, 2, &[], &[scene]);
        outcome
            .expect(1, "")
            .says_once(&format!("error {code}"))
            .says_once(&site(&format!("SCENE(\"{scene}\")"), call));
    }
    run(&program, 1, &[], &["early"]).expect(1, "").says_once("error NOT_ATTACHED").says_once("(shmem_long_p)");
    run(&program, 2, &[], &["count"])
        .expect(1, "")
        .says_once("error COLLECTIVE_MISMATCH")
        .says_once("(shmem_long_sum_reduce)");
    run(&program, 2, &[], &["order"]).expect(1, "").says_once("error COLLECTIVE_MISMATCH").says_once("(shmem_");
    for (scene, status) in [("exit", 7), ("quit", 0), ("fail", 3)] {
        run(&program, 2, &[], &[scene]).expect(status, "");
    }
    let late = run(&program, 2, &[("FARSIDE_STALL_WARN", "0.5")], &["late"]);
    assert!(late.expect(0, "passed\n").errors.contains(&site("the barrier", "shmem_barrier_all")), "{late:?}");
    run(&program, 2, &[("SHMEM_INFO", "1")], &["inline"]).expect(0, "passed\n").says_once("SHMEM_SYMMETRIC_SIZE");
    run(&program, 1, &[("SHMEM_SYMMETRIC_SIZE", "lots")], &["inline"]).expect(1, "").says_once("error BAD_SETTING");
}
