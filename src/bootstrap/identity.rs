//! Who this process is in its job, as its settings say.

use std::time::Duration;

use super::key::{Key, random_name};
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::settings::Settings;
use crate::base::settings::table::{JOB_KEY, JOIN_TIMEOUT, RANK, ROOT, SIZE};

pub(super) struct Identity {
    pub rank: usize,
    pub size: usize,
    /// Empty in a job of one rank.
    pub root: String,
    pub key: Key,
    pub patience: Duration,
}

impl Identity {
    pub fn depart(&self, _in_good_order: bool) {}

    pub fn from_settings(settings: &Settings) -> Result<Identity> {
        let patience = settings.get(&JOIN_TIMEOUT);
        let given = [
            (RANK.about.name, settings.is_given(&RANK)),
            (SIZE.about.name, settings.is_given(&SIZE)),
            (ROOT.about.name, settings.is_given(&ROOT)),
            (JOB_KEY.about.name, settings.is_given(&JOB_KEY)),
        ];
        let placed = given[..3].iter().any(|&(_, given)| given);
        match (settings.get(&RANK), settings.get(&SIZE), settings.get(&ROOT), settings.get(&JOB_KEY)) {
            (Some(rank), Some(size), ..) if rank >= size => Err(Error::new(
                ErrorCode::BadSetting,
                format!("FARSIDE_RANK accepts a number below FARSIDE_SIZE, which is {size}, not {rank}"),
            )),
            (rank, size, ..) if !placed || (rank, size) == (Some(0), Some(1)) => Ok(Identity {
                rank: 0,
                size: 1,
                root: String::new(),
                key: Key::new(random_name()?.as_bytes()),
                patience,
            }),
            (Some(rank), Some(size), Some(root), Some(key)) => {
                Ok(Identity { rank, size, root, key: Key::new(key.as_bytes()), patience })
            }
            _ => {
                settings.check()?;
                let missing: Vec<&str> = given.iter().filter(|(_, given)| !given).map(|&(name, _)| name).collect();
                Err(Error::new(ErrorCode::BadSetting, format!("joining a job also needs {}", missing.join(" and ")))
                    .fix("set FARSIDE_RANK, FARSIDE_SIZE, FARSIDE_ROOT and FARSIDE_JOB_KEY, or use `farside run`"))
            }
        }
    }
}
