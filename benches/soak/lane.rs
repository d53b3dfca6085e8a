//! One thread's one-sided traffic. A lane has a region and a word of its own on every rank, so it can keep an exact
//! model of them. For what all lanes update, it keeps a tally of its share.

use std::ops::Range;
use std::sync::atomic::Ordering;

use farside::ops::Sum;
use farside::{AtomicOp, Atomics, Dimension, GlobalSlice, Group, Job, Lock, Pattern, Result, Signal, Symmetric};
use fastrand::Rng;

use crate::data::{self, any_offset, any_piece, any_size, check, piece};
use crate::messages::{Handlers, scramble};

pub const REGION: usize = data::LONGEST;
/// The most operations that a step has in flight.
const BURST: usize = 256;

/// The tallies of a rank. The first three are words in its segment.
const COUNTER: usize = 0;
const DOMAIN_COUNTER: usize = 1;
const BALANCE: usize = 2;
const ITEMS: usize = 3;

/// What a rank's lanes share.
pub struct Commons<'job> {
    job: &'job Job,
    threads: usize,
    regions: Symmetric<u8>,
    /// By lane.
    words: Symmetric<u64>,
    tallied: Symmetric<u64>,
    /// The network card's atomics, where there are any.
    domain: Atomics<'job, u64>,
    /// By rank: the lock on its balance.
    locks: Vec<Lock>,
    handlers: Handlers<'job>,
}

impl<'job> Commons<'job> {
    /// Collective.
    pub fn new(job: &'job Job, threads: usize) -> Result<Commons<'job>> {
        let regions = job.alloc(threads * job.size() * REGION)?;
        Ok(Commons {
            job,
            threads,
            regions,
            words: job.alloc(threads * job.size())?,
            tallied: job.alloc(ITEMS)?,
            domain: job.atomic_domain(&[AtomicOp::Add, AtomicOp::Load])?,
            locks: (0..job.size()).map(|_| job.alloc_lock()).collect::<Result<_>>()?,
            handlers: Handlers::register(job, threads, move |rank, lane| region(regions, rank, lane))?,
        })
    }
}

fn region(regions: Symmetric<u8>, rank: usize, lane: usize) -> GlobalSlice<u8> {
    regions.on(rank).slice(lane * REGION..(lane + 1) * REGION)
}

/// What a lane knows of one rank.
#[derive(Clone)]
struct Model {
    region: Vec<u8>,
    word: u64,
    tallies: [u64; 4],
    requests: u32,
}

pub struct Lane<'job> {
    commons: &'job Commons<'job>,
    job: &'job Job,
    id: usize,
    rng: Rng,
    /// By rank.
    models: Vec<Model>,
    replies_due: u64,
    pub operations: u64,
    pub bytes: u64,
}

impl<'job> Lane<'job> {
    /// Each takes a rank, and leaves none of its puts or gets unfinished.
    const STEPS: [fn(&mut Self, usize) -> Result<()>; 14] = [
        Self::put,
        Self::get,
        Self::start_puts,
        Self::scoped,
        Self::owned,
        Self::copy,
        Self::strided,
        Self::own_word,
        Self::count,
        Self::locked,
        Self::requests,
        Self::long_request,
        Self::typed,
        Self::local_allocation,
    ];

    pub fn new(commons: &'job Commons<'job>, id: usize, seed: u64) -> Lane<'job> {
        let (job, mut rng) = (commons.job, Rng::with_seed(seed));
        let model = Model { region: any_piece(&mut rng, REGION).to_vec(), word: 0, tallies: [0; 4], requests: 0 };
        Lane { commons, job, id, rng, models: vec![model; job.size()], replies_due: 0, operations: 0, bytes: 0 }
    }

    pub fn write_model(&self) -> Result<()> {
        self.models.iter().enumerate().try_for_each(|(rank, model)| self.job.put(self.region(rank), &model.region))
    }

    pub fn step(&mut self) -> Result<()> {
        let (step, rank) = (self.rng.usize(..Self::STEPS.len()), self.rng.usize(..self.job.size()));
        Self::STEPS[step](self, rank)
    }

    fn put(&mut self, rank: usize) -> Result<()> {
        let range = self.any_range(0..REGION);
        let (to, bytes) = self.plan_put(rank, range);
        self.job.put(to, bytes)
    }

    fn get(&mut self, rank: usize) -> Result<()> {
        let range = self.any_range(0..REGION);
        self.read_back("a get", rank, range)
    }

    /// A burst to all ranks, completed in one of three ways.
    fn start_puts(&mut self, _: usize) -> Result<()> {
        let (mut events, mut group, ranges) = (Vec::new(), Group::new(), self.disjoint_ranges());
        for (rank, range) in &ranges {
            let (to, bytes) = self.plan_put(*rank, range.clone());
            let event = self.job.start_put(to, bytes)?;
            events.push(event);
            group.add(event);
        }
        match self.rng.u8(..3) {
            0 => self.job.wait_all(&events)?,
            1 => self.job.wait_all(group.events())?,
            _ => self.job.flush()?,
        }
        let (rank, range) = self.rng.choice(ranges).expect("a burst is not empty");
        self.read_back("a non-blocking put", rank, range)
    }

    fn scoped(&mut self, _: usize) -> Result<()> {
        let (puts, gets): (Vec<_>, Vec<_>) = self.disjoint_ranges().into_iter().partition(|_| self.rng.bool());
        let mut found: Vec<Vec<u8>> = gets.iter().map(|(_, range)| vec![0; range.len()]).collect();
        self.job.scope(|scope| {
            for ((rank, range), buffer) in gets.iter().zip(&mut found) {
                scope.get(self.region(*rank).slice(range.clone()), buffer)?;
            }
            puts.into_iter()
                .map(|(rank, range)| self.plan_put(rank, range))
                .try_for_each(|(to, bytes)| scope.put(to, bytes))
        })?;
        gets.into_iter().zip(found).for_each(|((rank, range), found)| self.verify("a scoped get", rank, range, &found));
        Ok(())
    }

    fn owned(&mut self, rank: usize) -> Result<()> {
        let range = self.any_range(0..REGION);
        let (to, bytes) = self.plan_put(rank, range.clone());
        // The buffer is free once it is released, which may be before the data has arrived.
        let (mut buffer, arrival) = self.job.start_put_owned(to, bytes.to_vec())?.release()?;
        buffer.fill(0);
        self.job.wait(arrival)?;
        let found = self.job.start_get(to, buffer)?.wait()?;
        self.verify("an owned put and get", rank, range, &found);
        Ok(())
    }

    /// Between the lower half of one region and the upper half of another, of which one is this rank's.
    fn copy(&mut self, rank: usize) -> Result<()> {
        let (to, from) = if self.rng.bool() { (rank, self.job.rank()) } else { (self.job.rank(), rank) };
        let source = self.any_range(0..REGION / 2);
        let target = source.start + REGION / 2..source.end + REGION / 2;
        let bytes = self.models[from].region[source.clone()].to_vec();
        self.models[to].region[target.clone()].copy_from_slice(&bytes);
        self.note(1, bytes.len());
        self.job.wait(self.job.start_copy(self.region(to).slice(target.clone()), self.region(from).slice(source))?)?;
        self.read_back("a copy", to, target)
    }

    fn strided(&mut self, rank: usize) -> Result<()> {
        let width = any_size(&mut self.rng, 8 << 10);
        let stride = width + any_size(&mut self.rng, 64);
        let count = any_size(&mut self.rng, REGION / 4 / stride);
        let start = self.rng.usize(..REGION / 2);
        let rows = Dimension { count, local_stride: width as isize, remote_stride: stride as isize };
        let (dimensions, remote) = ([Dimension::contiguous(width), rows], self.region(rank).slice(start..));

        let bytes = any_piece(&mut self.rng, count * width);
        for (row, chunk) in self.models[rank].region[start..].chunks_mut(stride).zip(bytes.chunks(width)) {
            row[..width].copy_from_slice(chunk);
        }
        let mut found = vec![0; bytes.len()];
        self.job.put_pattern(remote, bytes, Pattern::Strided(&dimensions))?;
        self.job.get_pattern(remote, &mut found, Pattern::Strided(&dimensions))?;
        check("a strided get", &found, bytes);
        self.note(2, 2 * bytes.len());
        self.read_back("a strided put", rank, start..start + count * stride)
    }

    fn own_word(&mut self, rank: usize) -> Result<()> {
        let (atomics, word) = (self.job.atomics::<u64>(), self.commons.words.on(rank).at(self.id));
        let (old, operand) = (self.models[rank].word, self.rng.u64(..));
        let fetch = |op| atomics.start_fetch(op, word, operand)?.wait();
        let (found, new) = match self.rng.u8(..6) {
            0 => (fetch(AtomicOp::Add)?, old.wrapping_add(operand)),
            1 => (fetch(AtomicOp::Xor)?, old ^ operand),
            2 => (fetch(AtomicOp::Min)?, old.min(operand)),
            3 => (fetch(AtomicOp::Swap)?, operand),
            4 => (atomics.compare_swap(word, old, operand)?, operand),
            _ => (atomics.compare_swap(word, !old, operand)?, old),
        };
        assert_eq!(found, old, "an atomic fetched the wrong value");
        self.models[rank].word = new;
        self.note(1, 8);
        Ok(())
    }

    /// Leaves its updates for the end of the round to complete.
    fn count(&mut self, rank: usize) -> Result<()> {
        let words = self.commons.tallied.on(rank);
        for _ in 0..any_size(&mut self.rng, BURST) {
            let (amount, way) = (self.rng.u64(1..1 << 16), self.rng.u8(..8));
            let tally = if way == 0 { DOMAIN_COUNTER } else { COUNTER };
            let _ = match way {
                0 => self.commons.domain.start_update(AtomicOp::Add, words.at(tally), amount)?,
                1 => self.job.start_signal(words.at(tally), Signal::Add(amount))?,
                _ => self.job.atomics().start_update(AtomicOp::Add, words.at(tally), amount)?,
            };
            self.models[rank].tallies[tally] += amount;
            self.note(1, 8);
        }
        Ok(())
    }

    fn locked(&mut self, rank: usize) -> Result<()> {
        let (balance, amount) = (self.commons.tallied.on(rank).at(BALANCE), self.rng.u64(1..1 << 16));
        let guard = self.job.lock(self.commons.locks[rank])?;
        // Unlocking completes the put.
        let _ = self.job.start_put(balance, &[self.job.load(balance)? + amount])?;
        self.models[rank].tallies[BALANCE] += amount;
        self.note(4, 16);
        guard.unlock()
    }

    /// Short and medium ones, whose replies may come at any time in the round.
    fn requests(&mut self, rank: usize) -> Result<()> {
        for _ in 0..any_size(&mut self.rng, BURST) {
            let length = if self.rng.bool() { 0 } else { any_size(&mut self.rng, self.job.max_medium()) };
            let (arguments, offset) = self.plan_request(rank, length);
            self.job.request(rank, self.commons.handlers.echo, &arguments, piece(offset, length))?;
        }
        Ok(())
    }

    /// The request lands in the upper half of the region there, and the reply at the start of the region here.
    fn long_request(&mut self, rank: usize) -> Result<()> {
        let range = self.any_range(REGION / 2..REGION);
        let (length, handlers) = (range.len(), &self.commons.handlers);
        let (arguments, offset) = self.plan_request(rank, length);
        self.models[rank].region[range.clone()].copy_from_slice(piece(offset, length));
        self.models[self.job.rank()].region[..length].copy_from_slice(piece(offset + 1, length));
        self.job.request_long(self.region(rank).slice(range), handlers.echo, &arguments, piece(offset, length))?;
        self.job.wait_for_messages(|| self.replies() == self.replies_due)
    }

    fn typed(&mut self, rank: usize) -> Result<()> {
        let (handlers, value) = (&self.commons.handlers, self.rng.u64(..));
        let reply = handlers.scrambler.start_call(rank, value)?;
        let count = any_size(&mut self.rng, 16 * BURST);
        for _ in 0..count {
            let item = self.rng.u64(1..1 << 16);
            handlers.adder.push(rank, item)?;
            self.models[rank].tallies[ITEMS] += item;
        }
        assert_eq!(reply.wait()?, scramble(rank, value), "a remote function gave the wrong result");
        // The items count as one operation, since they share messages.
        self.note(2, 16 + 8 * count);
        Ok(())
    }

    /// A get into fresh memory of the segment, and one into a fresh registered buffer.
    fn local_allocation(&mut self, rank: usize) -> Result<()> {
        let range = self.any_range(0..REGION / 2);
        let (block, mut buffer) = (self.job.alloc_local::<u8>(range.len())?, self.job.buffer::<u8>(range.len())?);
        self.job.get(block, &mut buffer)?;
        check("a local allocation", &buffer, &vec![0; range.len()]);
        let from = self.region(rank).slice(range.clone());
        self.job.wait(self.job.start_copy(block, from)?)?;
        for source in [block, from] {
            buffer.fill(0);
            self.job.get(source, &mut buffer)?;
            self.verify("a get into a buffer", rank, range.clone(), &buffer);
        }
        self.job.free_local(block)
    }

    fn region(&self, rank: usize) -> GlobalSlice<u8> {
        region(self.commons.regions, rank, self.id)
    }

    fn any_range(&mut self, within: Range<usize>) -> Range<usize> {
        let length = any_size(&mut self.rng, within.len());
        let start = self.rng.usize(within.start..=within.end - length);
        start..start + length
    }

    /// With a rank for each. Operations in flight together may take effect in any order.
    fn disjoint_ranges(&mut self) -> Vec<(usize, Range<usize>)> {
        let count = any_size(&mut self.rng, BURST);
        let share = REGION / count;
        let choose = |index| (self.rng.usize(..self.job.size()), self.any_range(index * share..(index + 1) * share));
        (0..count).map(choose).collect()
    }

    /// Chooses a put's bytes, and enters them in the model.
    fn plan_put(&mut self, rank: usize, range: Range<usize>) -> (GlobalSlice<u8>, &'static [u8]) {
        let bytes = any_piece(&mut self.rng, range.len());
        self.models[rank].region[range.clone()].copy_from_slice(bytes);
        self.note(1, bytes.len());
        (self.region(rank).slice(range), bytes)
    }

    /// A request's arguments, and the offset of its payload.
    fn plan_request(&mut self, rank: usize, length: usize) -> ([u32; 4], usize) {
        let (number, offset) = (self.models[rank].requests, any_offset(&mut self.rng));
        self.models[rank].requests = number.wrapping_add(1);
        self.replies_due += 1;
        self.note(1, 2 * length);
        ([self.id as u32, number, offset as u32, length as u32], offset)
    }

    fn replies(&self) -> u64 {
        self.commons.handlers.seen.replies[self.id % self.commons.threads].load(Ordering::Acquire)
    }

    fn read_back(&mut self, what: &str, rank: usize, range: Range<usize>) -> Result<()> {
        let mut found = vec![0; range.len()];
        self.job.get(self.region(rank).slice(range.clone()), &mut found)?;
        self.verify(what, rank, range, &found);
        Ok(())
    }

    fn verify(&mut self, what: &str, rank: usize, range: Range<usize>, found: &[u8]) {
        let what = format!("{what} by lane {} at {range:?} on rank {rank}", self.id);
        check(&what, found, &self.models[rank].region[range]);
        self.note(1, found.len());
    }

    fn note(&mut self, operations: u64, bytes: usize) {
        self.operations += operations;
        self.bytes += bytes as u64;
    }
}

/// Collective, when all is quiet: every request has had its reply, and every rank has the sum of all lanes' tallies.
pub fn audit_counts(lanes: &[Lane<'_>]) -> Result<()> {
    let Commons { job, tallied, domain, handlers, .. } = lanes[0].commons;
    lanes.iter().for_each(|lane| assert_eq!(lane.replies(), lane.replies_due, "replies after quiesce"));
    let words = tallied.on(job.rank());
    let found = [
        job.atomics().load(words.at(COUNTER))?,
        domain.load(words.at(DOMAIN_COUNTER))?,
        job.load(words.at(BALANCE))?,
        handlers.seen.total.load(Ordering::Relaxed),
    ];
    let sum = |index: usize| lanes.iter().map(|lane| lane.models[index / 4].tallies[index % 4]).sum();
    let mut sums: Vec<u64> = (0..4 * job.size()).map(sum).collect();
    job.world().all_reduce_in_place(&mut sums, Sum)?;
    assert_eq!(found, sums[4 * job.rank()..][..4], "counter, domain counter, balance and items on rank {}", job.rank());
    Ok(())
}

/// Collective, when all is quiet: each rank's own view of its regions is what their lanes believe.
pub fn audit_regions(lanes: &[Lane<'_>]) -> Result<()> {
    let Commons { job, regions, .. } = lanes[0].commons;
    let of_rank = |rank: usize| lanes.iter().map(move |lane| checksum(&lane.models[rank].region));
    let (believed, mut sums) =
        ((0..job.size()).flat_map(of_rank).collect::<Vec<_>>(), vec![0; lanes.len() * job.size()]);
    job.world().all_to_all(&believed, &mut sums)?;
    let mut found = vec![0; REGION];
    for (lane, sum) in sums.into_iter().enumerate() {
        job.get(region(*regions, job.rank(), lane), &mut found)?;
        assert_eq!(checksum(&found), sum, "wrong data in lane {lane}'s region on rank {}", job.rank());
    }
    job.barrier()
}

fn checksum(bytes: &[u8]) -> u64 {
    let words = bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word));
    words.fold(0, |sum: u64, word| (sum ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29))
}
