//! What the `farside` command needs from inside the library. It is not part of the API, and changes without notice.

pub mod ibv;
pub mod join;
pub mod launch;
pub mod udp;
pub mod watch;

pub use crate::base::settings::parse::size as parse_size;
pub use crate::base::settings::{About, Origin, Settings};
use crate::{Error, ErrorCode};

/// An error of the command's own, with what to do about it.
pub fn error(code: ErrorCode, summary: impl Into<String>, fix: Option<&str>) -> Error {
    let error = Error::new(code, summary);
    fix.into_iter().fold(error, Error::fix)
}
