//! Builds the C programs, when a probe first needs them and their sources have changed.

use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::time::SystemTime;

use super::Conduit;
use crate::common::{FARSIDE, Failure, Outcome, Place, output};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");
const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/compare/c");

/// A program that needs only `compiler`. It is optimized as GASNet's clients are.
pub fn plain(compiler: &str, name: &str) -> Outcome<PathBuf> {
    compile(Place::default().command(compiler)?, name, &["-lm", "-pthread"])
}

/// A library for `LD_PRELOAD`.
pub fn preloaded(name: &str) -> Outcome<PathBuf> {
    compile(Place::default().command("cc")?, name, &["-shared", "-fPIC"])
}

fn compile(mut compiler: Command, name: &str, flags: &[&str]) -> Outcome<PathBuf> {
    let built = built_with(Path::new(compiler.get_program()), name);
    if is_stale(&built, &[]) {
        output(compiler.args(["-O3", &format!("{SOURCES}/{name}.c")]).args(flags).arg("-o").arg(&built))?;
    }
    Ok(built)
}

/// Each compiler or installation has files of its own, so that one version of a peer never runs another's program.
fn built_with(tool: &Path, name: &str) -> PathBuf {
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(tool);
    Path::new(SCRATCH).join(format!("compare-{name}-{hash:x}"))
}

/// A library that has GASNet's interface.
#[derive(Clone)]
pub struct Installation {
    pub prefix: PathBuf,
    /// The files that change when it does.
    origins: Vec<PathBuf>,
}

impl Installation {
    pub fn gasnet() -> Outcome<Installation> {
        let prefix = std::env::var_os("GASNET_PREFIX").filter(|prefix| !prefix.is_empty());
        let absent = "set GASNET_PREFIX to an installation of GASNet-EX that has smp and udp in par mode";
        let prefix = std::path::absolute(prefix.ok_or(Failure::Absent(absent.into()))?)?;
        Ok(Installation { origins: vec![prefix.join("lib/pkgconfig")], prefix })
    }

    pub fn farside() -> Outcome<Installation> {
        static INSTALLED: OnceLock<Outcome<Installation>> = OnceLock::new();
        let install = || {
            Place::default().command("make")?;
            let prefix = Path::new(SCRATCH).join("compare-prefix");
            // A first build takes longer than a probe may. Naming this benchmark gives the dependencies the features that
            // they have just been built with, so that nothing is built twice.
            let mut cargo = Command::new(env!("CARGO"));
            cargo.current_dir(ROOT).args(["build", "--quiet", "--workspace", "--lib", "--bins", "--bench", "compare"]);
            let is_built = cargo.args((!cfg!(debug_assertions)).then_some("--release")).status()?.success();
            let mut make = Command::new("make");
            make.args(["-s", "-C", ROOT, "install-built"]).env("PREFIX", &prefix);
            make.env("PROFILE", if cfg!(debug_assertions) { "debug" } else { "release" }).env_remove("DESTDIR");
            let origins = vec![Path::new(ROOT).join("capi"), Path::new(FARSIDE).with_file_name("libfarside_capi.a")];
            match is_built && make.stdout(Stdio::null()).status()?.success() {
                true => Ok(Installation { prefix, origins }),
                false => Err(Failure::Broken("make install failed".into())),
            }
        };
        INSTALLED.get_or_init(install).clone()
    }

    /// Builds with the installation's `oshcc`, and the flags of [`plain`].
    pub fn shmem_client(&self, name: &str) -> Outcome<PathBuf> {
        let program = built_with(&self.prefix, name);
        if is_stale(&program, &self.origins) {
            let mut command = Place::default().command(self.prefix.join("bin/oshcc"))?;
            output(command.args(["-O3", &format!("{SOURCES}/{name}.c"), "-o"]).arg(&program))?;
        }
        Ok(program)
    }

    /// Builds with the installation's own compiler and flags, in par mode.
    pub fn client(&self, conduit: Conduit, name: &str) -> Outcome<PathBuf> {
        let package = self.prefix.join(format!("lib/pkgconfig/gasnet-{}-par.pc", conduit.name()));
        if !package.is_file() {
            return Err(Failure::Absent(format!("there is no {}", package.display())));
        }
        let program = built_with(&package, name);
        if is_stale(&program, &self.origins) {
            let object = program.with_extension("o");
            let mut compile = Place::default().command("env")?;
            compile.args(words(&package, &["GASNET_CC", "GASNET_CPPFLAGS", "GASNET_CFLAGS"])?);
            output(compile.args(["-c", &format!("{SOURCES}/{name}.c"), "-o"]).arg(&object))?;
            let mut link = Place::default().command("env")?;
            link.args(words(&package, &["GASNET_LD", "GASNET_LDFLAGS"])?).arg(&object);
            output(link.args(words(&package, &["GASNET_LIBS"])?).args(["-lm", "-o"]).arg(&program))?;
        }
        Ok(program)
    }
}

fn words(package: &Path, variables: &[&str]) -> Outcome<Vec<String>> {
    let mut text = String::new();
    for variable in variables {
        text += &output(Place::default().command("pkg-config")?.arg(format!("--variable={variable}")).arg(package))?;
    }
    Ok(text.split_whitespace().map(String::from).collect())
}

fn is_stale(program: &Path, inputs: &[PathBuf]) -> bool {
    let built = last_change(program);
    inputs.iter().map(PathBuf::as_path).chain([Path::new(SOURCES)]).any(|input| last_change(input) >= built)
}

/// Of a file, or of any file in a folder.
fn last_change(path: &Path) -> Option<SystemTime> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().filter_map(|entry| last_change(&entry.path())).max(),
        Err(_) => fs::metadata(path).and_then(|file| file.modified()).ok(),
    }
}
