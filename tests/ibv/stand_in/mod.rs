//! Builds the stand-in verbs library, and makes commands use it. `stand_in.h` lists its options.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    // The C interface's tests, in a package below this one, use it too.
    let mut places = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().map(|root| root.join("tests/ibv/stand_in"));
    let sources = places.find(|place| place.is_dir()).unwrap();
    let directory = std::env::current_exe().unwrap().with_file_name("");
    let built = tempfile::NamedTempFile::new_in(&directory).unwrap().into_temp_path();
    let mut compiler = Command::new("cc");
    compiler.args(["-Wall", "-Wextra", "-Werror", "-O1", "-shared", "-fPIC", "-pthread", "-o"]).arg(&built);
    let files = ["device.c", "memory.c", "options.c", "pairs.c", "queues.c", "responder.c", "wire.c"];
    assert!(compiler.args(files.map(|file| sources.join(file))).status().unwrap().success());
    let library = directory.join("libverbs-stand-in.so");
    built.persist(&library).unwrap();
    library
});

/// Makes a command use the stand-in, and none of the settings that the tests were started with.
pub fn on_stand_in<'a>(command: &'a mut Command, options: &str) -> &'a mut Command {
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("FARSIDE_")) {
        command.env_remove(name);
    }
    command.envs(variables(options))
}

/// The variables that put one job on the stand-in, on a fabric of its own.
pub fn variables(options: &str) -> [(&'static str, String); 2] {
    [
        ("FARSIDE_IBV_LIBRARY", LIBRARY.display().to_string()),
        ("VERBS_STAND_IN", format!("{options} fabric={}", unique())),
    ]
}

/// A sysfs tree of files with their texts, and the option that selects it.
pub fn sysfs(files: &[(impl AsRef<Path>, &str)]) -> (tempfile::TempDir, String) {
    let root = tempfile::tempdir().unwrap();
    for (path, text) in files.iter().map(|(path, text)| (root.path().join(path), text)) {
        std::fs::create_dir_all(path.parent().unwrap()).and_then(|()| std::fs::write(path, text)).unwrap();
    }
    let option = format!("sysfs={}", root.path().display());
    (root, option)
}

pub fn unique() -> String {
    format!("{}-{:x}", std::process::id(), fastrand::u64(..))
}

/// Runs the calling test program again with these filters, on ibv with shared memory off.
#[allow(dead_code, reason = "only the suites that run on every conduit use it")]
pub fn rerun_tests(device: &str, settings: &[(&str, &str)], filters: &[&str]) {
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    on_stand_in(&mut command, device).envs([("FARSIDE_CONDUIT", "ibv"), ("FARSIDE_SHARED_MEMORY", "off")]);
    let output = command.envs(settings.iter().copied()).args(filters).output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success() && !text.contains(" 0 passed"),
        "{text}{}",
        String::from_utf8_lossy(&output.stderr)
    );
}
