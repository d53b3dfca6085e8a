//! Host lists and the settings of `farside run`.

use std::ops::Range;

use crate::Error;
#[cfg(fuzzing)]
pub use crate::base::hostlist::checks::check_host_list;
pub use crate::base::hostlist::{Demand, HostList, ListedHost};
#[cfg(fuzzing)]
pub use crate::base::settings::file::check_settings_file;
pub use crate::base::settings::launch::LaunchSettings;

/// Adds lines of what was tried or found.
pub fn with_evidence(error: Error, lines: impl IntoIterator<Item = String>) -> Error {
    lines.into_iter().fold(error, Error::evidence)
}

/// One error that names the ranks and hosts of each cause, for hosts in rank order.
pub fn merge_by_host<'a>(failures: impl IntoIterator<Item = (Range<usize>, &'a str, Error)>) -> Option<Error> {
    let by_rank =
        failures.into_iter().flat_map(|(ranks, host, error)| ranks.map(move |rank| (rank, host, error.clone())));
    crate::base::error::merge(by_rank)
}
