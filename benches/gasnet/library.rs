//! Builds `operations.c` against one installation, with that installation's own flags, and runs it as its users would.

use std::cell::OnceCell;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::rc::Rc;
use std::sync::OnceLock;

use crate::common::{Failure, Outcome, Place, SECONDS, number, output};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");

/// These keep udp on loopback and off shared memory.
const UDP: [(&str, &str); 4] = [
    ("GASNET_SPAWNFN", "L"),
    ("GASNET_MASTERIP", "127.0.0.1"),
    ("GASNET_WORKERIP", "127.0.0.0"),
    ("GASNET_SUPERNODE_MAXSIZE", "1"),
];

/// One conduit of one installation.
#[derive(Clone)]
pub struct Library {
    pub name: &'static str,
    conduit: &'static str,
    prefix: fn() -> Outcome<PathBuf>,
    place: Place,
    program: Rc<OnceCell<Outcome<PathBuf>>>,
}

impl Library {
    pub fn farside(conduit: &'static str, place: &Place) -> Library {
        Library { name: "farside", conduit, prefix: install_farside, place: place.clone(), program: Rc::default() }
    }

    pub fn gasnet(conduit: &'static str, place: &Place) -> Library {
        Library { name: "GASNet", conduit, prefix: find_gasnet, place: place.clone(), program: Rc::default() }
    }

    pub fn nanoseconds(&self, operation: &str) -> Outcome<f64> {
        self.run(&[], operation, SECONDS)
    }

    /// The instructions of one operation and one turn of the loop around it.
    pub fn instructions(&self, operation: &str) -> Outcome<f64> {
        self.place.command("valgrind")?;
        let folder = tempfile::tempdir()?;
        let file = format!("--callgrind-out-file={}/%p", folder.path().display());
        let callgrind = ["valgrind", "-q", "--tool=callgrind", "--fair-sched=yes", "--toggle-collect=counted", &file];
        let operations = self.run(&callgrind, operation, "0")?;
        // Each process leaves a file, and only rank 0 has counted anything.
        let mut total = 0.0;
        for entry in fs::read_dir(&folder)? {
            let profile = fs::read_to_string(entry?.path())?;
            total += profile.split_once("\ntotals:").map_or(Ok(0.0), |(_, rest)| number(rest))?;
        }
        match (total / operations).round() {
            0.0 => Err(Failure::Broken("callgrind counted nothing".into())),
            count => Ok(count),
        }
    }

    fn run(&self, wrapper: &[&str], operation: &str, seconds: &str) -> Outcome<f64> {
        let cpus = self.place.pair()?.map(|cpu| cpu.to_string());
        let program = self.program.get_or_init(|| self.build()).clone()?;
        let mut command;
        if self.conduit == "smp" {
            command = self.place.command("env")?;
            command.env("GASNET_PSHM_NODES", "2").env_remove("GASNET_SUPERNODE_MAXSIZE");
        } else {
            command = self.place.command((self.prefix)()?.join("bin/amudprun"))?;
            command.args(["-np", "2"]).envs(UDP);
        }
        command.env("GASNET_MAX_SEGSIZE", "128MB/P").args(wrapper).arg(program).args([operation, seconds]).args(cpus);
        number(&output(&mut command)?)
    }

    fn build(&self) -> Outcome<PathBuf> {
        let package = (self.prefix)()?.join(format!("lib/pkgconfig/gasnet-{}-par.pc", self.conduit));
        if !package.is_file() {
            return Err(Failure::Absent(format!("there is no {}", package.display())));
        }
        let words = |variables: &[&str]| {
            let mut text = String::new();
            for variable in variables {
                text += &output(self.place.command("pkg-config")?.arg(format!("--variable={variable}")).arg(&package))?;
            }
            Outcome::Ok(text.split_whitespace().map(String::from).collect::<Vec<_>>())
        };
        let program = Path::new(SCRATCH).join(format!("gasnet-operations-{}-{}", self.name, self.conduit));
        let object = program.with_extension("o");
        let mut compile = self.place.command("env")?;
        compile.args(words(&["GASNET_CC", "GASNET_CPPFLAGS", "GASNET_CFLAGS"])?).current_dir(ROOT);
        output(compile.args(["-Ibenches/common", "-c", "benches/gasnet/operations.c", "-o"]).arg(&object))?;
        let mut link = self.place.command("env")?;
        link.args(words(&["GASNET_LD", "GASNET_LDFLAGS"])?).arg(&object).args(words(&["GASNET_LIBS"])?);
        output(link.arg("-o").arg(&program))?;
        Ok(program)
    }
}

fn install_farside() -> Outcome<PathBuf> {
    static PREFIX: OnceLock<Outcome<PathBuf>> = OnceLock::new();
    let install = || {
        let prefix = Path::new(SCRATCH).join("gasnet-prefix");
        // A first build takes longer than a probe may.
        let mut make = Command::new("make");
        make.args(["-s", "-C", ROOT, "install"]).env("PREFIX", &prefix).env("CARGO", env!("CARGO"));
        make.env("PROFILE", if cfg!(debug_assertions) { "debug" } else { "release" }).env_remove("DESTDIR");
        match make.stdout(Stdio::null()).status()?.success() {
            true => Ok(prefix),
            false => Err(Failure::Broken("make install failed".into())),
        }
    };
    PREFIX.get_or_init(install).clone()
}

fn find_gasnet() -> Outcome<PathBuf> {
    let prefix = std::env::var_os("GASNET_PREFIX").filter(|prefix| !prefix.is_empty());
    let absent = "set GASNET_PREFIX to an installation of GASNet-EX that has smp and udp in par mode";
    Ok(std::path::absolute(prefix.ok_or(Failure::Absent(absent.into()))?)?)
}
