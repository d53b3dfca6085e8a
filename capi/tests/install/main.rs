//! Installs into a scratch prefix, and uses it in each way that GASNet's clients do.

mod launchers;
mod prefix;
mod shmem;

use prefix::{Linking, Sandbox};

const C: &str = "cc -std=c99";
const CPP: &str = "c++ -std=c++11 -x c++";
const RING: &str = "$SOURCE/examples/ring.c";
const RING_OF_THREE: [&str; 3] = [
    "0 heard from 2, and all add up to 3",
    "1 heard from 0, and all add up to 3",
    "2 heard from 1, and all add up to 3",
];

#[test]
#[ignore = "system test: needs make, pkg-config and g++"]
fn the_example_builds_from_every_package_and_runs_under_its_launcher() {
    let sandbox = Sandbox::new();
    // The ibv packages show that a conduit is only a default, since this machine may have no adapter.
    let launches = [
        ("smp-seq", "GASNET_PSHM_NODES=3 ./program"),
        ("smp-par", "gasnetrun_smp -n 3 ./program"),
        ("udp-seq", "GASNET_SUPERNODE_MAXSIZE=1 amudprun -np 3 -spawn L ./program"),
        ("udp-par", "GASNET_SPAWNFN=L ./program 3"),
        ("ibv-seq", "farside run -n 3 --conduit smp ./program"),
        ("ibv-par", "FARSIDE_CONDUIT=udp gasnetrun_ibv -n 3 -N 1 -E HOME ./program"),
    ];
    for (package, launch) in launches {
        sandbox.build(C, RING, package, Linking::Static);
        assert_eq!(sandbox.run(launch).success().sorted_lines(), RING_OF_THREE, "{launch}");
        let ident = format!("$GASNetConduitName: {} $", package[..3].to_uppercase());
        sandbox.run(&format!("grep -qF '{ident}' program")).success();
    }
}

#[test]
#[ignore = "system test: needs make, pkg-config and g++"]
fn the_example_runs_on_the_shared_library() {
    let sandbox = Sandbox::new();
    sandbox.build(C, RING, "smp-par", Linking::Shared);
    assert_eq!(sandbox.run("farside run -n 3 ./program").success().sorted_lines(), RING_OF_THREE);
    sandbox.run(&format!("cc {RING} $(pkg-config --cflags --libs farside) -o program")).success();
    assert_eq!(sandbox.run("farside run -n 3 --conduit udp ./program").success().sorted_lines(), RING_OF_THREE);
}

/// Each of the interface's own test programs is C with one library and C++ with the other, turn about.
#[test]
#[ignore = "system test: needs make, pkg-config and g++"]
fn the_interface_passes_its_tests_as_installed() {
    let sandbox = Sandbox::new();
    let mut linkings = [Linking::Static, Linking::Shared];
    for name in ["transfers", "messages", "atomics", "vis", "teams", "segments", "legacy", "threads"] {
        for ((compiler, conduit), linking) in [(C, "smp"), (CPP, "udp")].into_iter().zip(linkings) {
            let source = format!("-O0 $SOURCE/tests/programs/{name}.c");
            sandbox.build(compiler, &source, &format!("{conduit}-par"), linking);
            let shared_memory = if conduit == "smp" { "on" } else { "off" };
            let launch = format!("FARSIDE_SHARED_MEMORY={shared_memory} gasnetrun_{conduit} -n 2 ./program");
            assert_eq!(sandbox.run(&launch).success().stdout, "passed\n", "{name} by {compiler}");
        }
        linkings.reverse();
    }
}

#[test]
#[ignore = "system test: needs make, pkg-config and g++"]
fn the_tools_work_from_c_and_cpp_with_either_library() {
    let sandbox = Sandbox::new();
    for (compiler, linking) in [(C, Linking::Shared), (CPP, Linking::Static)] {
        sandbox.build(compiler, "$SOURCE/tests/install/tools.c", "smp-par", linking);
        let outcome = sandbox.run("GASNET_VERBOSEENV=1 ./program");
        assert_eq!(outcome.success().stdout, "tools work\n");
        assert_eq!(outcome.stderr, "farside: TOOLS_VALUE = 7 B (default)\n");
        sandbox.run("SIZE=lots ./program SIZE").failure("SIZE is \"lots\", but must be a size");
        sandbox.run("GASNET_BACKTRACE=1 ./program fatal").failure("gave up after 3 tries\nown stack\n");
        sandbox.run("GASNET_BACKTRACE=1 GASNET_BACKTRACE_TYPE=GDB ./program fatal").failure(": farside_fatal_error");
    }
}

#[test]
#[ignore = "system test: needs make, pkg-config and g++"]
fn the_tools_have_a_package_and_a_conduits_folder_is_enough_to_name_it() {
    let sandbox = Sandbox::new();
    let script = "cc $SOURCE/tests/install/tools.c $(pkg-config --cflags --libs gasnet_tools-par) && ./a.out";
    assert_eq!(sandbox.run(script).success().stdout, "tools work\n");
    sandbox.write("name.c", "#include <gasnetex.h>\nGASNET_CONDUIT_NAME_STR GASNET_CONDUIT_IBV\n");
    let script = "cc -E -P -I$INSTALLED/include -I$INSTALLED/include/ibv-conduit name.c | tail -n 1";
    assert_eq!(sandbox.run(script).success().stdout, "\"IBV\" 1\n");
}

#[test]
#[ignore = "system test: needs make, pkg-config and g++"]
fn a_makefile_builds_from_a_fragment() {
    let sandbox = Sandbox::new();
    let rule = "$(GASNET_CC) $(GASNET_CPPFLAGS) $(GASNET_CFLAGS) -c $(SOURCE)/examples/ring.c && \
                $(GASNET_LD) $(GASNET_LDFLAGS) ring.o $(GASNET_LIBS) -o $@";
    sandbox.write("Makefile", &format!("include $(INSTALLED)/include/udp-conduit/udp-par.mak\nprogram: ; {rule}\n"));
    assert!(sandbox.run("make MANUAL_CFLAGS=-DBY_HAND").success().stdout.contains("-DBY_HAND"));
    assert_eq!(sandbox.run("gasnetrun_udp -n 3 ./program").success().sorted_lines(), RING_OF_THREE);
}

#[test]
#[ignore = "system test: needs make, pkg-config and g++"]
fn configure_scripts_find_what_they_read_as_text() {
    let sandbox = Sandbox::new();
    let read = |script: &str| sandbox.run(script).success().stdout.trim_end().to_owned();
    assert_eq!(read("awk '/GASNET_RELEASE_VERSION_/ { print $3 }' $INSTALLED/include/gasnet_config.h"), "2025\n8\n0");
    read("test -r $INSTALLED/include/ibv-conduit/gasnet_core.h");
    // A client of GASNet may be an OpenSHMEM library, with its own headers of these names.
    read("! ls $INSTALLED/include $INSTALLED/include/*-conduit | grep 'shmem\\|mpp'");
    let libraries = read("pkg-config --variable=GASNET_LIBS gasnet-smp-seq");
    assert!(libraries.starts_with(&read("echo \"-L$INSTALLED/lib -l\"")), "{libraries}");
    read("test -x $(pkg-config --variable=GASNET_CC gasnet-smp-seq)");

    let tree = "$INSTALLED/share/farside/gasnet-build";
    assert_eq!(read(&format!("grep -m1 EX_SPEC_VERSION_MINOR {tree}/gasnet_config.h | cut -d' ' -f3")), "19");
    sandbox.write("known", "@CONDUITS@,@EXESUFFIX@\n");
    sandbox.write("unknown", "@NO_SUCH_FIELD@\n");
    assert_eq!(read(&format!("CONFIG_FILES=out:known {tree}/config.status && cat out")), "smp udp ibv,");
    sandbox.run(&format!("CONFIG_FILES=out:unknown {tree}/config.status")).failure("@NO_SUCH_FIELD@");
    read(&format!("make -C {tree}/udp-conduit udp-seq.mak && make -C {tree} all install prefix=$PWD/copy"));
    read("test -x copy/bin/amudprun -a -r copy/include/udp-conduit/udp-seq.mak");
}

#[test]
#[ignore = "system test: needs make, pkg-config and g++"]
fn a_staged_installation_names_its_final_prefix_and_an_unusable_prefix_is_refused() {
    let sandbox = Sandbox::new();
    let install = format!("make -s -C $SOURCE/.. install-built PROFILE={} DESTDIR=$PWD/stage", prefix::PROFILE);
    sandbox.run(&format!("{install} PREFIX='/opt/far side'")).failure("PREFIX is '/opt/far side'");
    sandbox.run("test ! -e stage").success();
    sandbox.run(&format!("{install} PREFIX=/opt/farside && {install} PREFIX=/opt/farside SEGMENT=large")).success();
    sandbox.run("grep -q '^#define GASNET_SEGMENT_LARGE 1' stage/opt/farside/include/gasnet_config.h").success();
    sandbox.run("! grep -rIl $PWD stage && test -z \"$(find -L stage -type l)\"").success();
    sandbox.run("grep -q '\"/opt/farside/bin/farside\"' stage/opt/farside/include/gasnet_config.h").success();
}
