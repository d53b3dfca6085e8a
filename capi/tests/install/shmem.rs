//! OpenSHMEM as it is installed: its compilers, its launcher and its package.

use crate::prefix::Sandbox;

const STRICT: &str = "-Wall -Wextra -Werror -pedantic -pthread -o program";

#[test]
#[ignore = "system test: needs make, pkg-config and g++"]
fn the_programs_pass_through_each_compiler_and_library() {
    let sandbox = Sandbox::new();
    let builds = [
        ("transfers", "oshc++ -std=c++11 -x c++"),
        ("atomics", "oshcxx -std=c++17 -O2 -x c++"),
        ("teams", "oshc++ -x c++"),
        ("lifetime", "oshcc -O2"),
        ("lifetime", "oshcc --static-libs"),
    ];
    for (name, compiler) in builds {
        sandbox.run(&format!("{compiler} {STRICT} $SOURCE/tests/programs/shmem/{name}.c")).success();
        for launch in ["oshrun -np 4", "FARSIDE_SHARED_MEMORY=off oshrun -n 2 --conduit udp"] {
            let outcome = sandbox.run(&format!("SHMEM_SYMMETRIC_SIZE=8M {launch} ./program"));
            assert_eq!(outcome.success().stdout, "passed\n", "{name} by {compiler}");
        }
    }
}

#[test]
#[ignore = "system test: needs make, pkg-config and g++"]
fn calls_are_inline_unless_a_profiler_is_loaded() {
    let (sandbox, source) = (Sandbox::new(), "$SOURCE/tests/programs/shmem");
    sandbox
        .run(&format!("cc -no-pie -fno-pie {source}/scenes.c $(pkg-config --cflags --libs farside-shmem) -o fixed"))
        .success();
    assert_eq!(sandbox.run("oshrun -np 2 ./fixed inline").success().stdout, "passed\n");
    sandbox.run(&format!("oshcc -shared -fPIC -DPROFILER {source}/profiler.c -o libprofiler.so")).success();
    sandbox.run("oshrun -np 2 env LD_PRELOAD=./libprofiler.so ./fixed inline").failure("FAILED");
}

#[test]
#[ignore = "system test: needs make, pkg-config and g++"]
fn the_manuals_example_runs() {
    let (sandbox, manual) = (Sandbox::new(), include_str!("../../../docs/openshmem.md"));
    sandbox.write("ring.c", manual.split_once("```c\n").unwrap().1.split_once("```").unwrap().0);
    let outcome = sandbox.run("oshcc -O2 ring.c -o ring && oshrun -np 3 ./ring");
    assert_eq!(outcome.success().sorted_lines(), ["0 heard from 2", "1 heard from 0", "2 heard from 1"]);
}

#[test]
#[ignore = "system test: needs make, pkg-config and g++"]
fn the_race_checker_sees_loads_stores_and_threads() {
    let (sandbox, source) = (Sandbox::new(), "-O1 -fopenmp $SOURCE/tests/programs/shmem/racy.c -o program");
    let by_package = format!("c++ -x c++ {source} $(pkg-config --cflags --libs farside-check farside-shmem)");
    let gasnet = "$SOURCE/tests/programs/unflushed.c $(pkg-config --cflags --libs farside-check gasnet-smp-par)";
    sandbox.run(&format!("cc -Wall -Werror {gasnet} && farside run --check -n 2 ./a.out wait")).success();
    for build in [format!("oshcc --check {source}"), by_package] {
        sandbox.run(&build).success();
        for (scene, words) in [
            ("buffer", "still had this buffer"),
            ("copy", "load at racy.c"),
            ("allowed", "store at racy.c"),
            ("threads", "load at racy.c"),
        ] {
            assert_eq!(
                sandbox.run(&format!("oshrun --check -np 2 ./program {scene} right")).success().stdout,
                "passed\n"
            );
            sandbox.run(&format!("oshrun --check -np 2 ./program {scene}")).failure(words);
        }
    }
}

#[test]
#[ignore = "system test: needs make, pkg-config, g++ and Open MPI"]
fn a_program_that_never_finalizes_ends_well_under_mpirun() {
    let (sandbox, mpirun) =
        (Sandbox::new(), "mpirun.openmpi --allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo");
    sandbox.run("oshcc $SOURCE/tests/programs/shmem/lifetime.c").success();
    assert_eq!(
        sandbox.run(&format!("HOME=$PWD SHMEM_SYMMETRIC_SIZE=8M {mpirun} -n 2 ./a.out")).success().stdout,
        "passed\n"
    );
}
