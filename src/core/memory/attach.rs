//! Attaching segments: agreeing on their sizes, mapping them, and opening them to the network.

use std::collections::BTreeMap;
use std::ptr::NonNull;

use bytemuck::Pod;
use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use super::barrier::{Ballot, Call};
use super::heap::Heap;
use super::job::Job;
use super::progress::Serve;
use super::runtime::Runtime;
use super::sizing::{self, Budget, SegmentSize, Wish};
use crate::base::address::Address;
use crate::base::error::{Error, ErrorCode, Result, name_ranks};
use crate::base::limits::Limits;
use crate::base::memory::whole_pages;
use crate::base::pointer::GlobalSlice;
use crate::base::segments::{self, MAX_SEGMENTS, Span};
use crate::base::settings::table::SEGMENT_SIZE;

/// One segment on every rank. See [`Job::attach`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Segment(u32);

impl Segment {
    /// The segment that [`init`](crate::init) attaches. Allocations come from it, and it has the fastest path.
    pub const FIRST: Segment = Segment(0);
}

#[derive(Clone, Copy)]
enum Source {
    Shared(SegmentSize),
    Own(NonNull<u8>, usize),
}

/// What each rank says before a shared segment is made.
#[derive(Serialize, Deserialize)]
struct Request {
    wish: Wish,
    /// Whether the locked-memory limit shrank the default.
    is_pinched: bool,
    /// The first rank of its neighbourhood.
    leader: usize,
    limits: Limits,
}

/// Segments.
impl Job {
    /// Collective: gives every rank one more segment, of zeroes. The first is [`Segment::FIRST`].
    ///
    /// ```
    /// use farside::SegmentSize;
    ///
    /// let job = farside::Builder::new().connect()?;
    /// let segment = job.attach(SegmentSize::Bytes(4096))?;
    /// assert_eq!(job.segment::<u64>(segment, 0)?.len(), 512);
    /// # job.finalize()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[track_caller]
    pub fn attach(&self, size: SegmentSize) -> Result<Segment> {
        self.runtime.attach(Source::Shared(size), Serve::permitted())
    }

    /// Collective: makes a further segment of memory that the program already has, for the rest of the job. Other ranks
    /// on this host cannot map it, so their puts and gets travel as messages.
    #[track_caller]
    pub fn attach_memory(&self, memory: &'static mut [u8]) -> Result<Segment> {
        self.runtime.attach(Source::Own(NonNull::from(&mut *memory).cast(), memory.len()), Serve::permitted())
    }

    /// One-sided: the bytes that this rank would get if every rank now attached [`SegmentSize::Largest`].
    ///
    /// ```
    /// let job = farside::Builder::new().connect()?;
    /// job.attach(farside::SegmentSize::Bytes(job.largest_segment().min(1 << 20)))?;
    /// # job.finalize()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    pub fn largest_segment(&self) -> usize {
        let runtime = &*self.runtime;
        let Ok((wish, _)) = runtime.wish(SegmentSize::Largest) else { return 0 };
        let limits = Budget::for_neighbourhood(&runtime.neighbourhood.ranks, runtime.initial_limits.estimate_now());
        let sizes = runtime.grant(&vec![wish; runtime.size], limits.collect());
        sizes.map_or(0, |sizes| sizes[runtime.rank] as usize)
    }

    /// One-sided: the ranks on this host, in order. They draw on the same memory, whether or not they share it.
    pub fn host_ranks(&self) -> &[usize] {
        sizing::host_ranks(&self.runtime.budgets, self.rank())
    }

    /// One-sided: all of `rank`'s part of a segment.
    pub fn segment<T: Pod>(&self, segment: Segment, rank: usize) -> Result<GlobalSlice<T>> {
        let (table, address) = (&self.runtime.segments, Address { rank, segment: segment.0, offset: 0 });
        let bytes = GlobalSlice::<u8>::new(address, table.span(rank, segment.0).map_or(0, |span| span.length as usize));
        table.resolve(bytes, 0).map(|_| bytes.cast())
    }

    /// The second half of init, which either gives every rank a job or ends them all in good order.
    pub(super) fn attach_at_init(self) -> Result<Job> {
        match self.runtime.attach(Source::Shared(SegmentSize::Configured), Serve::Internal) {
            Ok(_) => Ok(self),
            Err(error) => {
                self.runtime.control.report(&error);
                let _ = self.leave();
                Err(error)
            }
        }
    }
}

impl Runtime {
    #[track_caller]
    fn attach(&self, source: Source, serve: Serve) -> Result<Segment> {
        let mut turn = self.take_turn(Call::Attach)?;
        let ballot = Ballot::new(Call::Attach, [matches!(source, Source::Own(..)).into(), 0]);
        turn.vote(ballot, serve)?;
        // The steps over the control tree run no handler, so no rank may still be in one that waits to reply.
        turn.vote(ballot, serve.min(Serve::Replies))?;
        let index = self.segments.iter().count();
        let segment = self.routes.activity.while_asleep(|| {
            let segment = match source {
                _ if index == MAX_SEGMENTS => Err(bad_argument(format!("a job has at most {MAX_SEGMENTS} segments"))),
                Source::Own(..) if index == 0 => Err(bad_argument("the first segment comes from `attach`".into())),
                Source::Own(base, length) => self.borrow_segment(base, length),
                Source::Shared(size) => self.make_segment(size),
            }?;
            self.register(index as u32, segment.spans[self.rank]).map(|()| segment)
        });
        let segment = segment.map_err(|error| self.shared(advise_on_size(error, source)))?;
        let length = segment.spans[self.rank].length;
        self.segments.push(segment);
        if index == 0 {
            *self.heap.lock() = Heap::new(length);
            if !self.is_counting() {
                self.segments.open_windows();
            }
        }
        // Nobody may name the segment before every rank has it in its table.
        turn.vote(ballot, serve)?;
        Ok(Segment(index as u32))
    }

    fn borrow_segment(&self, base: NonNull<u8>, length: usize) -> Result<segments::Segment> {
        let own = (length as u64, base.as_ptr() as u8);
        let (lengths, skews): (Vec<u64>, Vec<u8>) = self.control.agree(Ok(own))?.into_iter().unzip();
        let span = |(rank, length)| Span { length, base: (rank == self.rank).then_some(base) };
        let spans = lengths.into_iter().enumerate().map(span).collect();
        Ok(segments::Segment { spans, skews: skews.into(), _mapping: None })
    }

    /// A neighbourhood's segments lie one after another in one memfd, so that each rank maps once.
    fn make_segment(&self, size: SegmentSize) -> Result<segments::Segment> {
        let (leader, limits) = (self.neighbourhood.ranks[0], Limits::probe());
        let requests = self.control.agree(self.wish(size).map(|(wish, is_pinched)| Request {
            wish,
            is_pinched,
            leader,
            limits,
        }))?;
        let (wishes, pinched): (Vec<Wish>, Vec<bool>) = requests.iter().map(|it| (it.wish, it.is_pinched)).unzip();
        let lengths = self.grant(&wishes, budgets_of_neighbourhoods(&requests))?;
        if let Some(first) = pinched.iter().position(|&pinched| pinched).filter(|_| self.rank == 0) {
            let ranks = name_ranks((0..self.size).filter(|&rank| pinched[rank]));
            self.diagnostics.warn(format_args!(
                "the locked-memory limit shrinks the segment to {} on {ranks}; raise it with `ulimit -l`",
                ByteSize(lengths[first])
            ));
        }
        let neighbours = &self.neighbourhood.ranks;
        let room = |rank: usize| whole_pages(lengths[rank] as usize);
        let mapping =
            self.neighbourhood.share(&self.control, "farside-segment", neighbours.iter().copied().map(room).sum())?;
        let mut spans: Box<[Span]> = lengths.iter().map(|&length| Span { length, base: None }).collect();
        let mut offset = 0;
        for &rank in neighbours {
            spans[rank].base = NonNull::new(mapping.at(offset));
            offset += room(rank);
        }
        Ok(segments::Segment { spans, skews: Box::default(), _mapping: Some(mapping) })
    }

    fn grant(&self, wishes: &[Wish], limits: Vec<Budget>) -> Result<Vec<u64>> {
        let attached = |rank: usize| self.segments.iter().map(|segment| segment.spans[rank].length).sum();
        sizing::grant(self.budgets.iter().chain(&limits), wishes, attached, |rank| self.control.host_of(rank))
    }

    /// This rank's wish within what its conduit can register, and whether that shrank the default.
    fn wish(&self, size: SegmentSize) -> Result<(Wish, bool)> {
        match (
            Wish::new(size, self.settings.get(&SEGMENT_SIZE)),
            self.routes.rdma().and_then(|rdma| rdma.segment_limit()),
        ) {
            (Wish::AtMost(_), Some((0, error))) => Err(error),
            (Wish::AtMost(bytes), Some((limit, _))) if limit < bytes => {
                Ok((Wish::AtMost(limit), size == SegmentSize::Configured))
            }
            (wish, _) => Ok((wish, false)),
        }
    }

    fn register(&self, index: u32, own: Span) -> Result<()> {
        let (Some(rdma), Some(base)) = (self.routes.rdma(), own.base) else { return Ok(()) };
        // SAFETY: the segment is unregistered below, or goes into the table, which outlives the conduit.
        let description = unsafe { rdma.register_segment(index, base.as_ptr(), own.length as usize) };
        // An empty segment leaves nothing to unregister, and its address may be another's.
        let is_registered = description.is_ok() && own.length > 0;
        let adopted = self.control.agree(description).and_then(|all| self.fatal(rdma.adopt_segment(index, &all)));
        if adopted.is_err() && is_registered {
            rdma.unregister(base.as_ptr());
        }
        adopted
    }
}

fn budgets_of_neighbourhoods(requests: &[Request]) -> Vec<Budget> {
    let mut neighbourhoods: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    (0..).zip(requests).for_each(|(rank, request)| neighbourhoods.entry(request.leader).or_default().push(rank));
    let limits = |ranks| sizing::common_limits(ranks, |rank| requests[rank].limits);
    neighbourhoods.values().flat_map(|ranks| Budget::for_neighbourhood(ranks, limits(ranks))).collect()
}

/// Says where the size came from, since the setting means nothing to a program that chooses its own.
fn advise_on_size(error: Error, source: Source) -> Error {
    match source {
        _ if !matches!(error.code(), ErrorCode::SegmentTooLarge | ErrorCode::IbvMemlock) => error,
        Source::Shared(SegmentSize::Configured) => error.fix("or lower FARSIDE_SEGMENT_SIZE"),
        _ => error.fix("or make the program attach a smaller segment"),
    }
}

fn bad_argument(summary: String) -> Error {
    Error::new(ErrorCode::BadArgument, summary)
}
