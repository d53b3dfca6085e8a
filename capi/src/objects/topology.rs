//! The job's hosts and neighbourhoods, and the largest segment that each rank may attach.

use farside::{Job, Path};

use crate::base::abi::{PAGE_SIZE, Rank};
use crate::base::error::Result;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SegmentLimit {
    PerProcess(usize),
    PerHost(usize),
}

pub struct Topology {
    /// The ranks that share memory with this one, in order.
    pub neighbours: Box<[Rank]>,
    pub host_ranks: Box<[Rank]>,
    /// By rank, the numbers of its host and of its neighbourhood.
    pub places: Box<[[Rank; 2]]>,
    /// How many of each there are.
    pub counts: [Rank; 2],
    pub largest_local_segment: usize,
    pub largest_global_segment: usize,
    /// This rank's part of `GASNET_MAX_SEGSIZE`.
    pub segment_limit: usize,
}

impl Topology {
    /// Collective.
    pub fn gather(job: &Job, limit: Option<SegmentLimit>) -> Result<Topology> {
        let host_ranks: Box<[Rank]> = job.host_ranks().iter().map(|&rank| rank as Rank).collect();
        let is_near = |rank: &Rank| job.path_to(*rank as usize).is_ok_and(|path| path == Path::Smp);
        let neighbours: Box<[Rank]> = host_ranks.iter().copied().filter(is_near).collect();
        let limit = match limit {
            None => usize::MAX,
            Some(SegmentLimit::PerProcess(bytes)) => bytes,
            Some(SegmentLimit::PerHost(bytes)) => bytes / host_ranks.len(),
        };
        let largest = job.largest_segment().min(limit) / PAGE_SIZE * PAGE_SIZE;
        let all = job.world().all_gather_one([host_ranks[0] as usize, neighbours[0] as usize, largest])?;
        // Each is numbered when its lowest rank comes up.
        let (mut places, mut counts) = (vec![[0; 2]; all.len()], [0; 2]);
        for (rank, leaders) in all.iter().enumerate() {
            for (level, count) in counts.iter_mut().enumerate() {
                places[rank][level] = if leaders[level] == rank { *count } else { places[leaders[level]][level] };
                *count += Rank::from(leaders[level] == rank);
            }
        }
        Ok(Topology {
            neighbours,
            host_ranks,
            places: places.into(),
            counts,
            largest_local_segment: largest,
            segment_limit: limit,
            largest_global_segment: all.iter().map(|&[.., largest]| largest).min().unwrap_or(largest),
        })
    }
}
