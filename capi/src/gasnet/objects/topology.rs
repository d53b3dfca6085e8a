//! The job's hosts and neighbourhoods, and the largest segment that each rank may attach.

use farside::{Job, Path};

use crate::base::abi::{PAGE_SIZE, Rank};
use crate::base::error::{Result, fault};
use crate::tools::say;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SegmentLimit {
    PerProcess(usize),
    PerHost(usize),
}

/// `enum farside_segment_mode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
#[allow(dead_code, reason = "the headers make these")]
pub enum SegmentMode {
    Fast,
    /// The segment may be larger than the network conduit can register.
    Large,
    /// All of a process's memory stands in for the attached segment.
    Everything,
}

pub struct Topology {
    pub mode: SegmentMode,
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
    pub fn gather(job: &Job, mode: SegmentMode, limit: Option<SegmentLimit>) -> Result<Topology> {
        let host_ranks: Box<[Rank]> = job.host_ranks().iter().map(|&rank| rank as Rank).collect();
        let is_near = |rank: &Rank| job.path_to(*rank as usize).is_ok_and(|path| path == Path::Smp);
        let neighbours: Box<[Rank]> = host_ranks.iter().copied().filter(is_near).collect();
        let limit = limit.map(|limit| match limit {
            SegmentLimit::PerProcess(bytes) => bytes,
            SegmentLimit::PerHost(bytes) => bytes / host_ranks.len(),
        });
        let (largest, wanted) = (largest_segment(job, mode, limit), limit.map_or(0, whole_pages));
        let own = [host_ranks[0] as usize, neighbours[0] as usize, largest, wanted, mode as usize];
        let all = job.world().all_gather_one(own)?;
        if let Some(other) = all.iter().position(|&[.., mode]| mode != all[0][4]) {
            let fault = fault!(BadArgument, "ranks 0 and {other} were compiled for different GASNET_SEGMENT_* modes");
            return Err(fault.reported(job.rank() != 0));
        }
        if all.iter().position(|&[_, _, largest, wanted, _]| largest < wanted) == Some(job.rank()) {
            say(format_args!(
                "warning: GASNET_MAX_SEGSIZE asks for {wanted} bytes, but rank {} can have only {largest}\n  \
                 fix: run fewer ranks on each host, or raise `ulimit -v`, `ulimit -f` or, on ibv, `ulimit -l`",
                job.rank()
            ));
        }
        // Each is numbered when its lowest rank comes up.
        let (mut places, mut counts) = (vec![[0; 2]; all.len()], [0; 2]);
        for (rank, leaders) in all.iter().enumerate() {
            for (level, count) in counts.iter_mut().enumerate() {
                places[rank][level] = if leaders[level] == rank { *count } else { places[leaders[level]][level] };
                *count += Rank::from(leaders[level] == rank);
            }
        }
        Ok(Topology {
            mode,
            neighbours,
            host_ranks,
            places: places.into(),
            counts,
            largest_local_segment: largest,
            segment_limit: limit.unwrap_or(usize::MAX),
            largest_global_segment: all.iter().map(|&[_, _, largest, ..]| largest).min().unwrap_or(largest),
        })
    }
}

/// Without a limit of the user's, it leaves a quarter of the memory to the program.
fn largest_segment(job: &Job, mode: SegmentMode, limit: Option<usize>) -> usize {
    let (memory, registrable) = (job.raw().memory_share(), job.raw().registration_limit().unwrap_or(usize::MAX));
    whole_pages(match (mode, limit) {
        (SegmentMode::Everything, _) => return usize::MAX,
        (SegmentMode::Fast, None) => job.largest_segment(),
        (SegmentMode::Large, None) => job.largest_segment().max(memory / 4 * 3),
        (SegmentMode::Fast, Some(limit)) => limit.min(memory).min(registrable),
        (SegmentMode::Large, Some(limit)) => limit.min(memory),
    })
}

fn whole_pages(bytes: usize) -> usize {
    bytes / PAGE_SIZE * PAGE_SIZE
}
