//! The installation that the tests share, and shell commands run against it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use tempfile::TempDir;

pub const PROFILE: &str = if cfg!(debug_assertions) { "debug" } else { "release" };
const SOURCE: &str = env!("CARGO_MANIFEST_DIR");

fn installed() -> &'static Path {
    static PREFIX: OnceLock<PathBuf> = OnceLock::new();
    PREFIX.get_or_init(|| {
        let prefix = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("installed-{PROFILE}"));
        let _ = fs::remove_dir_all(&prefix);
        let mut make = Command::new("make");
        make.args(["install", "-C", &format!("{SOURCE}/..")]).env("PREFIX", &prefix).env("PROFILE", PROFILE);
        // Naming this test gives the dependencies the features that they have just been built with.
        make.env("CARGOFLAGS", "--lib --bins --test install");
        Outcome::of(make.env("CARGO", env!("CARGO")).env_remove("DESTDIR")).success();
        prefix
    })
}

#[derive(Clone, Copy, PartialEq)]
pub enum Linking {
    Static,
    Shared,
}

/// An empty folder, in which the installation is on the search paths and `$INSTALLED` and `$SOURCE` are set.
pub struct Sandbox(TempDir);

impl Sandbox {
    pub fn new() -> Sandbox {
        Sandbox(TempDir::new().unwrap())
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    pub fn run(&self, script: &str) -> Outcome {
        let mut command = Command::new("timeout");
        command.args(["-k", "5", "120", "sh", "-c", &format!("ulimit -c 0; {script}")]).current_dir(&self.0);
        command.env_clear().envs(std::env::var_os("CARGO_TARGET_DIR").map(|folder| ("CARGO_TARGET_DIR", folder)));
        command.env("PATH", format!("{}/bin:{}", installed().display(), std::env::var("PATH").unwrap()));
        command.env("PKG_CONFIG_LIBDIR", installed().join("lib/pkgconfig"));
        Outcome::of(command.env("INSTALLED", installed()).env("SOURCE", SOURCE))
    }

    /// Builds `./program` without a warning, with the flags of `gasnet-PACKAGE`.
    #[track_caller]
    pub fn build(&self, compiler: &str, sources: &str, package: &str, linking: Linking) {
        let library = if linking == Linking::Shared { "farside".into() } else { format!("gasnet-{package}") };
        let flags = format!("$(pkg-config --cflags gasnet-{package}) -Wall -Wextra -Werror -pedantic");
        self.run(&format!("{compiler} {flags} {sources} $(pkg-config --libs {library}) -o program")).success();
        let shared = self.run("ldd program").success().stdout.contains("libfarside.so");
        assert_eq!(shared, linking == Linking::Shared);
    }
}

#[derive(Debug)]
pub struct Outcome {
    command: String,
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    fn of(command: &mut Command) -> Outcome {
        let output = command.stdin(Stdio::null()).output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let command = format!("{:?}", command.get_args().collect::<Vec<_>>());
        Outcome { command, status: output.status.code(), stdout, stderr }
    }

    #[track_caller]
    pub fn success(&self) -> &Outcome {
        assert_eq!(self.status, Some(0), "{}\n{}{}", self.command, self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn failure(&self, message: &str) {
        assert!(self.status != Some(0) && self.stderr.contains(message), "no failure with {message:?}: {self:#?}");
    }

    pub fn sorted_lines(&self) -> Vec<&str> {
        let mut lines: Vec<&str> = self.stdout.lines().collect();
        lines.sort();
        lines
    }
}
