//! Passing rank 0's ticket through an all-gather of the program's own.

use std::fmt::Display;

use super::ticket;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::settings::table::MAX_RANKS;

/// A rank's part: its rank and the job's size, then its text, padded with zeroes. Every version uses this length.
const PART: usize = {
    let part = 264;
    assert!(8 + ticket::LONGEST <= part);
    part
};

type AllGather<'a> = Box<dyn FnOnce(&[u8], &mut [u8]) -> Result<(), String> + 'a>;

/// A runtime that has processes already.
pub(crate) struct Embedder<'a> {
    pub rank: usize,
    pub size: usize,
    all_gather: AllGather<'a>,
}

impl<'a> Embedder<'a> {
    pub fn new<E: Display>(
        rank: usize,
        size: usize,
        all_gather: impl FnOnce(&[u8], &mut [u8]) -> Result<(), E> + 'a,
    ) -> Self {
        Embedder { rank, size, all_gather: Box::new(|mine, all| all_gather(mine, all).map_err(|why| why.to_string())) }
    }

    /// Collective: rank 0's `text`. The others give an empty one, or [`ticket::VOID`] if they have failed.
    pub(super) fn broadcast(self, text: &str) -> Result<String> {
        let Embedder { rank, size, all_gather } = self;
        if !(1..=MAX_RANKS).contains(&size) {
            return Err(bad_argument(format!("a job has from 1 to {MAX_RANKS} ranks, not {size}")));
        }
        // A rank out of range still takes part, so that every rank learns of it.
        let mut mine = [rank, size].map(|number| u32::try_from(number).unwrap_or(u32::MAX).to_le_bytes()).concat();
        mine.extend(text.as_bytes());
        mine.resize(PART, 0);
        let mut all = vec![0; size * PART];
        all_gather(&mine, &mut all).map_err(|cause| {
            Error::new(ErrorCode::PmiFailed, format!("the program's all-gather failed on rank {rank}: {cause}"))
        })?;
        for (index, part) in all.chunks(PART).enumerate() {
            let [rank, claimed] =
                bytemuck::pod_read_unaligned::<[u32; 2]>(&part[..8]).map(|n| u32::from_le(n) as usize);
            if (rank, claimed) != (index, size) {
                return Err(bad_argument(format!(
                    "part {index} of {size} in the all-gather is from rank {rank} of {claimed}"
                ))
                .fix("give each process its own rank and all the same size, and gather in the order of ranks"));
            }
            if index > 0 && part[8..].starts_with(ticket::VOID.as_bytes()) {
                return Err(Error::new(
                    ErrorCode::RankMissing,
                    format!("rank {index} failed before it joined the job"),
                )
                .fix("look at that rank's error for the cause"));
            }
        }
        if rank >= size {
            return Err(bad_argument(format!("a job of {size} ranks has no rank {rank}")));
        }
        Ok(String::from_utf8_lossy(&all[8..PART]).trim_end_matches('\0').to_owned())
    }
}

fn bad_argument(summary: String) -> Error {
    Error::new(ErrorCode::BadArgument, summary)
}
