//! What was released of the C interface stays, and what is added is meant.

mod debug_info;
#[path = "../../../tests/surface/facts.rs"]
mod facts;
mod headers;
#[path = "../c/program.rs"]
#[allow(dead_code, reason = "each test binary uses a part")]
mod program;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use facts::{Facts, hold, hold_with};
use program::{LAYOUTS, Language, Program};
use tempfile::TempDir;

/// The headers and test programs of the release, as `git archive` gave them.
const RELEASE: &str = "released/deb37b0.tar.gz";

/// Its programs that check themselves, each with its argument.
const PROGRAMS: [(&str, &[&str]); 9] = [
    ("transfers", &[]),
    ("messages", &[]),
    ("atomics", &[]),
    ("vis", &[]),
    ("teams", &[]),
    ("segments", &[]),
    ("legacy", &[]),
    ("threads", &["library"]),
    ("embedded", &[]),
];

/// Both sets of headers go through one compiler, so no fact depends on that or on the processor.
#[test]
fn the_headers_keep_their_macros_prototypes_and_layouts() {
    let (release, exported) = (unpack(), Facts::from_iter(symbols(&program::library()).map(|(name, _)| name)));
    let released = headers::facts(&release.path().join("capi/include"), &exported);
    hold_with("headers", released, headers::facts(&today(), &exported));
}

#[test]
fn both_libraries_keep_their_symbols() {
    let (shared, mut facts) = (program::library(), Facts::new());
    let archived = Facts::from_iter(symbols(&shared.with_extension("a")).map(|(name, _)| name));
    for (name, kind) in symbols(&shared) {
        facts.insert(format!("{name} is {kind} in the shared library"));
        facts.extend(archived.contains(&name).then(|| format!("{name} is in the static library")));
    }
    let dynamic = output(Command::new("readelf").arg("--dynamic").arg(&shared), "");
    let names = dynamic.lines().filter(|line| line.contains("SONAME")).filter_map(|line| line.rsplit_once(' '));
    facts.extend(names.map(|(_, name)| format!("the shared library is named {name}")));
    hold("symbols", facts);
}

/// Only this shows that the library still fills in what the released inline functions read, and takes what they pass.
#[test]
fn programs_compiled_with_the_released_headers_run_on_this_library() {
    let release = unpack();
    let build = |source: &str| build(&release, source, &release.path().join("capi/include"), &["-DGASNET_PAR"]);
    for (name, arguments) in PROGRAMS {
        let program = build(&format!("programs/{name}.c"));
        for layout in LAYOUTS {
            program.run(layout, arguments).expect(0, "passed\n");
        }
    }
    build("install/tools.c").run(&[], &[]).expect(0, "tools work\n");
    // These flags reach the library through `struct farside_build`.
    let flags = ["-DGASNET_SEQ", "-DGASNET_CONDUIT_UDP=1"];
    let scenes = self::build(&release, "programs/scenes.c", &release.path().join("capi/include"), &flags);
    scenes.run(&[], &["3", "describe"]).expect(0, "3 ranks in 1 on udp, 1 arguments\n");
}

#[test]
fn the_released_programs_compile_with_these_headers() {
    let release = unpack();
    let sources = PROGRAMS.iter().map(|(name, _)| format!("programs/{name}.c"));
    for source in sources.chain(["programs/scenes.c".into(), "install/tools.c".into()]) {
        build(&release, &source, &today(), &["-DGASNET_PAR", "-fsyntax-only"]);
    }
}

/// Clients' build scripts name these files and variables. Installing only copies the binaries, so empty ones serve.
#[test]
fn an_installation_keeps_its_files_and_make_variables() {
    let (built, prefix) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let libraries = ["capi.a", "capi.so", "shmem.a", "shmem.so", "check.a"].map(|name| format!("libfarside_{name}"));
    for file in libraries.iter().map(String::as_str).chain(["farside"]) {
        std::fs::write(built.path().join(file), "").unwrap();
    }
    let mut install = Command::new(today().with_file_name("install/install"));
    output(
        install.arg(built.path()).env("PREFIX", prefix.path()).envs([("CC", "cc"), ("CXX", "c++"), ("DESTDIR", "")]),
        "",
    );
    let files = output(Command::new("find").arg(prefix.path()).args(["!", "-type", "d", "-printf", "%P\\n"]), "");
    let is_public = |file: &&str| file.strip_prefix("include/farside/").is_none_or(|it| it.starts_with("openshmem/"));
    let mut facts = Facts::from_iter(files.lines().filter(is_public).map(Into::into));
    for file in ["include/smp-conduit/smp-seq.mak", "lib/pkgconfig/gasnet-smp-seq.pc"] {
        let text = std::fs::read_to_string(prefix.path().join(file)).unwrap();
        let names = text.lines().filter(|line| line.starts_with("GASNET_")).filter_map(|line| line.split_once('='));
        facts.extend(names.map(|(name, _)| format!("{file} sets {name}")));
    }
    hold("installation", facts);
}

fn today() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("include")
}

fn unpack() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    output(Command::new("tar").arg("-xzf").arg(facts::path(RELEASE)).current_dir(&folder), "");
    folder
}

#[track_caller]
fn build(release: &TempDir, source: &str, headers: &Path, flags: &[&str]) -> Program {
    let source = release.path().join("capi/tests").join(source);
    Program::compile(&source, headers, Language::C, flags).unwrap_or_else(|errors| panic!("{errors}"))
}

/// What a library defines for others. A variable's size counts, since a program may hold the variable's only copy.
fn symbols(library: &Path) -> impl Iterator<Item = (String, String)> + use<> {
    let mut nm = Command::new("nm");
    // Without a target, nm asks its linker plug-ins about each member of an archive, and skips those that they refuse.
    nm.args(["--defined-only", "--extern-only", "--format=posix", "--radix=d", "--target=elf64-little"]);
    let listing = output(nm.args((library.extension().unwrap() == "so").then_some("--dynamic")).arg(library), "");
    let symbol = |line: &str| match Vec::from_iter(line.split(' '))[..] {
        [name, "T", ..] => Some((name.to_owned(), "a function".to_owned())),
        [name, _, _, size] => Some((name.to_owned(), format!("a variable of {size} bytes"))),
        _ => None,
    };
    Vec::from_iter(listing.lines().filter_map(symbol)).into_iter()
}

/// What a tool prints for this input. It must succeed.
#[track_caller]
fn output(command: &mut Command, input: &str) -> String {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input.as_bytes()).and_then(|()| std::io::Seek::rewind(&mut file)).unwrap();
    let output = command.env("LC_ALL", "C").stdin(Stdio::from(file)).output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
