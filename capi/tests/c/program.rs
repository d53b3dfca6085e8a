//! Builds a test program against the shared library that cargo made, and runs it.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;

pub type Variables<'a> = &'a [(&'a str, &'a str)];

/// Shared memory, the network, and both at once.
pub const LAYOUTS: [Variables<'static>; 3] = [
    &[("GASNET_PSHM_NODES", "3")],
    &[("GASNET_PSHM_NODES", "2"), ("FARSIDE_CONDUIT", "udp"), ("FARSIDE_SHARED_MEMORY", "off")],
    &[("GASNET_PSHM_NODES", "3"), ("FARSIDE_CONDUIT", "udp"), ("GASNET_SUPERNODE_MAXSIZE", "2")],
];

#[derive(Clone, Copy)]
pub enum Language {
    C,
    C11,
    Cxx,
}

pub struct Program {
    folder: TempDir,
    pub path: PathBuf,
}

#[derive(Debug)]
pub struct Outcome {
    #[allow(dead_code, reason = "failures show it")]
    command: String,
    pub status: Option<i32>,
    pub output: String,
    pub errors: String,
}

impl Program {
    pub fn build(name: &str, language: Language, flags: &[&str]) -> Program {
        Program::try_build(name, language, flags).unwrap_or_else(|errors| panic!("{errors}"))
    }

    pub fn try_build(name: &str, language: Language, flags: &[&str]) -> Result<Program, String> {
        let root = Path::new(env!("CARGO_MANIFEST_DIR"));
        Program::compile(&root.join(format!("tests/programs/{name}.c")), &root.join("include"), language, flags)
    }

    pub fn compile(source: &Path, headers: &Path, language: Language, flags: &[&str]) -> Result<Program, String> {
        let folder = tempfile::tempdir().unwrap();
        let (library, path) = (folder.path().join("libfarside.so.0"), folder.path().join(source.file_stem().unwrap()));
        std::os::unix::fs::symlink(self::library(), &library).unwrap();
        let (compiler, dialect) = match language {
            Language::C => ("cc", ["-xc", "-std=c99"]),
            Language::C11 => ("cc", ["-xc", "-std=c11"]),
            Language::Cxx => ("c++", ["-xc++", "-std=c++11"]),
        };
        let output = Command::new(compiler)
            .args(["-O1", "-pedantic", "-Wall", "-Wextra", "-Wshadow", "-Werror", "-pthread"])
            .args(flags)
            .arg("-I")
            .arg(headers)
            .args(dialect)
            .arg(source)
            .args(["-xnone".as_ref(), library.as_os_str(), "-o".as_ref(), path.as_os_str()])
            .output()
            .unwrap_or_else(|cause| panic!("cannot run {compiler}: {cause}"));
        if output.status.success() { Ok(Program { folder, path }) } else { Err(text(output.stderr)) }
    }

    pub fn run(&self, variables: Variables<'_>, arguments: &[&str]) -> Outcome {
        self.run_under(&[], variables, arguments)
    }

    /// It sees no variable but these, so nothing of the user's leads it to another host.
    pub fn run_under(&self, tool: &[&str], variables: Variables<'_>, arguments: &[&str]) -> Outcome {
        let mut command = Command::new("timeout");
        let seconds = if tool.is_empty() { "120" } else { "600" };
        command.args(["--kill-after=5", seconds]).args(tool).arg(&self.path).args(arguments).stdin(Stdio::null());
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("LD_LIBRARY_PATH", self.folder.path());
        let output = command.envs(variables.iter().copied()).output().unwrap();
        let command = format!("{variables:?} {} {arguments:?}", self.path.display());
        Outcome { command, status: output.status.code(), output: text(output.stdout), errors: text(output.stderr) }
    }
}

impl Outcome {
    #[track_caller]
    pub fn expect(&self, status: i32, output: &str) -> &Outcome {
        assert!(self.status == Some(status) && self.output == output, "{self:#?}");
        self
    }

    #[track_caller]
    pub fn says_once(&self, words: &str) -> &Outcome {
        assert_eq!(self.errors.matches(words).count(), 1, "{words:?} in {self:#?}");
        self
    }
}

pub fn library() -> PathBuf {
    std::env::current_exe().unwrap().with_file_name("libfarside_capi.so")
}

fn text(bytes: Vec<u8>) -> String {
    String::from_utf8_lossy(&bytes).into_owned()
}
