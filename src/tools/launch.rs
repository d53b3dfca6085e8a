//! What `farside run` shares with the library: framing, host lists, its settings, where ranks meet and how they end.

use std::ops::Range;

use crate::Error;
pub use crate::base::error::name_ranks;
pub use crate::base::framing::{Received, frame, parse as parse_frame, read as read_frame};
pub use crate::base::hostlist::{Demand, HostList};
pub use crate::base::settings::launch::LaunchSettings;
pub use crate::bootstrap::{DROPPED_PATIENCE, HOW_TO_WAIT_LONGER, Root, describe_launcher, exit_status, random_text};

/// One error that names the ranks and hosts of each cause, for hosts in rank order.
pub fn merge_by_host<'a>(failures: impl IntoIterator<Item = (Range<usize>, &'a str, Error)>) -> Option<Error> {
    let by_rank =
        failures.into_iter().flat_map(|(ranks, host, error)| ranks.map(move |rank| (rank, host, error.clone())));
    crate::base::error::merge(by_rank)
}
