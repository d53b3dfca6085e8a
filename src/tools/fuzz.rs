//! The entry points of the targets in `fuzz/`.

pub use crate::base::hostlist::checks::check_host_list as host_list;
pub use crate::base::settings::file::check_settings_file as settings_file;
pub use crate::conduits::udp::simulation::fuzz::{datagrams as udp_datagrams, network as udp_network};
