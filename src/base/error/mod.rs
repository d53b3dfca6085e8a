//! The one error type: a stable code, a line that says what happened, and a diagnosis with evidence and a fix.

mod code;
mod merge;

use std::{fmt, io};

use serde::{Deserialize, Serialize};

pub use code::{ErrorClass, ErrorCode};
pub(crate) use merge::merge;
pub use merge::name_ranks;

/// The result of a farside call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong. It displays as one line; [`diagnosis`](Error::diagnosis) has the rest.
///
/// ```
/// let job = farside::init()?;
/// let error = job.alloc::<u8>(usize::MAX).unwrap_err();
/// assert_eq!(error.code(), farside::ErrorCode::SegmentFull);
/// assert!(error.diagnosis().contains("FARSIDE_SEGMENT_SIZE"));
/// # job.finalize()?;
/// # Ok::<(), farside::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Box<Report>);

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Report {
    code: u32,
    summary: String,
    evidence: Vec<String>,
    fixes: Vec<String>,
    /// Different causes that other ranks met in the same collective step.
    others: Vec<Error>,
}

impl Error {
    /// An error whose `summary` is one line, in lower case and with no full stop.
    ///
    /// Ranks that fail with the same code and summary count as one cause, so what differs from rank to rank belongs
    /// in the evidence.
    #[cold]
    pub(crate) fn new(code: ErrorCode, summary: impl Into<String>) -> Error {
        let summary = summary.into().replace(['\n', '\r'], " ");
        Error(Box::new(Report { code: code.number(), summary, evidence: vec![], fixes: vec![], others: vec![] }))
    }

    /// An error of the program's own, with the code `PROGRAM`, for a handler or a scope to return. A remote caller gets
    /// the first 400 bytes of its text. To pass on a value instead, let the function's result be a `Result` itself.
    #[cold]
    pub fn other(message: impl fmt::Display) -> Error {
        Error::new(ErrorCode::Program, message.to_string())
    }

    /// A `SYSTEM` error that reads "cannot {action}: {cause}".
    #[cold]
    pub(crate) fn system(action: impl fmt::Display, cause: impl Into<io::Error>) -> Error {
        let cause = cause.into();
        let error = Error::new(ErrorCode::System, format!("cannot {action}: {cause}"));
        match cause.raw_os_error() {
            Some(libc::EMFILE) => error.fix("raise the limit on open files with `ulimit -n`"),
            Some(libc::ENFILE) => error.fix("raise the host's limit on open files, `fs.file-max`"),
            Some(libc::EAGAIN) => error.fix(
                "raise the limit on processes and threads (`ulimit -u`, or the cgroup's pids.max), or `ulimit -v`",
            ),
            Some(libc::EPERM | libc::ENOSYS | libc::EAFNOSUPPORT) => {
                error.fix("if a seccomp filter or another sandbox refuses the call, allow it there")
            }
            _ => error,
        }
    }

    /// Adds a line of what was tried or found.
    pub(crate) fn evidence(mut self, line: impl Into<String>) -> Error {
        self.0.evidence.push(line.into());
        self
    }

    /// Gives the error another summary, which knows more. Its evidence and fixes stay.
    pub(crate) fn restate(mut self, summary: String) -> Error {
        self.0.summary = summary;
        self
    }

    /// Adds a line of what to do.
    pub(crate) fn fix(mut self, line: impl Into<String>) -> Error {
        self.0.fixes.push(line.into());
        self
    }

    /// What happened, without the code.
    pub(crate) fn summary(&self) -> &str {
        &self.0.summary
    }

    /// The cause.
    pub fn code(&self) -> ErrorCode {
        ErrorCode::from_number(self.0.code).unwrap_or(ErrorCode::VersionMismatch)
    }

    /// Several lines for a person: which ranks and hosts, what was found and what to do.
    pub fn diagnosis(&self) -> String {
        let mut lines = vec![format!("farside: error {self}")];
        lines.extend(self.0.evidence.iter().map(|line| format!("  {line}")));
        for (index, fix) in self.0.fixes.iter().enumerate() {
            lines.push(format!("  {} {fix}", if index == 0 { "fix:" } else { "    " }));
        }
        lines.extend(self.0.others.iter().map(Error::diagnosis));
        lines.join("\n")
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.code(), self.0.summary)
    }
}

/// The same line as `Display`, since this is what `main` and `unwrap` show.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

/// For the library's own wires. It is no part of the API.
#[doc(hidden)]
impl Serialize for Error {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(to)
    }
}

#[doc(hidden)]
impl<'de> Deserialize<'de> for Error {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Error, D::Error> {
        Box::deserialize(from).map(Error)
    }
}
