//! How every subcommand prints, and the exit status of its errors.

use std::io::{self, BufWriter, Write};

use farside::tools::system;
use farside::{Error, ErrorCode, Result};
use serde_json::{Value, json};

/// How a diagnosis begins.
pub const ERROR: &str = "farside: error ";

/// Writes lines to standard output. A reader that has seen enough, such as `head`, is no error.
pub fn print(lines: impl IntoIterator<Item = impl std::fmt::Display>) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match lines.into_iter().try_for_each(|line| writeln!(out, "{line}")).and_then(|()| out.flush()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => Err(system("write to standard output", cause)),
        _ => Ok(()),
    }
}

/// Writes a line to standard error. Unlike `eprintln!`, it does not panic if nobody reads that.
pub fn say(line: &str) {
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

pub fn warn(warning: &str) {
    say(&format!("farside: warning: {warning}"));
}

/// A wrong command line has clap's status, whoever finds it wrong.
pub fn status_of(error: &Error) -> u8 {
    if error.code() == ErrorCode::BadArgument { 2 } else { 1 }
}

/// Prints the diagnosis, and returns the status to exit with.
pub fn fail(error: &Error) -> std::process::ExitCode {
    say(&error.diagnosis());
    status_of(error).into()
}

/// An error as the JSON of every subcommand has it.
#[derive(Clone)]
pub struct Failure {
    pub code: String,
    /// Without [`ERROR`] in front.
    pub diagnosis: String,
}

impl Failure {
    pub fn of(error: &Error) -> Failure {
        Failure { code: error.code().name().into(), diagnosis: error.diagnosis().replace(ERROR, "") }
    }

    pub fn to_json(&self) -> Value {
        json!({ "code": self.code, "diagnosis": self.diagnosis })
    }
}
