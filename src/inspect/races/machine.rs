//! The checker's state machine. It takes each rank's events in their order, and does no I/O.
//!
//! The caller hands over a release before any acquire that may have seen it. Only collectives are matched here: a rank's
//! events wait behind its departure until every member's arrival has been read.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use foldhash::HashMap;
use smallvec::{SmallVec, smallvec};

use super::clock::{Clock, Point, Timeline, Timelines};
use super::event::{Bytes, Event, Link, Meeting, Mode, Stream, StreamClass, Verb};
use super::operation::Operation;
use super::report::{self, Block, Findings};
use super::shadow::{Access, Shadow};
use crate::base::error::Error;

/// How many runs of bytes it remembers. It remembers a quarter as many words, and unfinished operations of each rank.
const MOST_RUNS: usize = 1 << 20;
/// The unobserved operations that one word remembers.
const MOST_PUBLISHED: usize = 256;

pub(crate) enum Output {
    Finding(Error),
    /// It has reached a limit, for the first time.
    Forgot,
    Marked {
        to: u32,
        number: u64,
    },
}

pub(crate) struct Machine {
    ranks: Vec<Rank>,
    timelines: Timelines,
    shadows: HashMap<(u32, u32), Shadow>,
    runs: usize,
    most_runs: usize,
    /// By region, and by the offset of the aligned eight bytes that the word is in.
    words: HashMap<((u32, u32), u64), Word>,
    links: HashMap<Link, Clock>,
    /// What was released on the words and links that it has had to forget. Every acquire learns of it.
    forgotten: Option<Clock>,
    meetings: HashMap<Meeting, Gathering>,
    allowed: Vec<Bytes>,
    findings: Findings,
    outputs: Vec<Output>,
}

#[derive(Default)]
struct Rank {
    unread: VecDeque<Event>,
    texts: Vec<Arc<str>>,
    strand: u32,
    clocks: HashMap<u32, Clock>,
    under_way: BTreeMap<Stream, VecDeque<Arc<Operation>>>,
    latest: Option<Arc<Operation>>,
    blocks: BTreeMap<u64, Block>,
}

#[derive(Default)]
struct Word {
    clock: Clock,
    unobserved: Vec<Arc<Operation>>,
}

#[derive(Default)]
struct Gathering {
    clock: Clock,
    members: u32,
    arrived: u32,
    departed: u32,
    /// The rank, the element type and the site of the first member that gave a type.
    typed: Option<(u32, Arc<str>, Arc<str>)>,
}

impl Rank {
    fn text(&self, index: u32) -> Arc<str> {
        self.texts.get(index as usize).cloned().unwrap_or_default()
    }

    fn find(&self, stream: Stream, sequence: u64) -> Option<Arc<Operation>> {
        let operations = self.under_way.get(&stream)?;
        // It is usually one of the last two, behind many that the program never waits for.
        let recent = operations.iter().rev().take(2).find(|operation| operation.sequence() == sequence);
        let search =
            || operations.get(operations.binary_search_by_key(&sequence, |operation| operation.sequence()).ok()?);
        recent.or_else(search).cloned()
    }

    /// The last block that starts before the end of `bytes`, if it overlaps them.
    fn block_of(&self, bytes: Bytes) -> Option<&Block> {
        let (_, block) = self.blocks.range(..bytes.end()).next_back()?;
        (bytes.segment == 0 && bytes.start < block.range.end).then_some(block)
    }
}

impl Machine {
    pub fn new(ranks: usize) -> Machine {
        Machine::with_limit(ranks, MOST_RUNS)
    }

    pub(super) fn with_limit(ranks: usize, most_runs: usize) -> Machine {
        let ranks = (0..ranks).map(|_| Rank::default()).collect();
        let (timelines, shadows, runs, words, links, forgotten, meetings, allowed, findings, outputs) =
            Default::default();
        Machine {
            ranks,
            timelines,
            shadows,
            runs,
            most_runs,
            words,
            links,
            forgotten,
            meetings,
            allowed,
            findings,
            outputs,
        }
    }

    /// The number of findings so far.
    pub fn found(&self) -> u64 {
        self.findings.count()
    }

    #[cfg(test)]
    pub(super) fn runs(&self) -> usize {
        self.runs
    }

    /// Takes the next events of one rank.
    pub fn handle(&mut self, rank: usize, events: impl IntoIterator<Item = Event>) -> Vec<Output> {
        self.ranks[rank].unread.extend(events);
        let mut due: SmallVec<[usize; 4]> = smallvec![rank];
        while let Some(rank) = due.pop() {
            while let Some(event) = self.next_of(rank) {
                let meeting = if let Event::Arrive { meeting, .. } = event { Some(meeting) } else { None };
                self.apply(rank as u32, event);
                if meeting.is_some_and(|meeting| self.has_gathered(meeting)) {
                    due.extend((0..self.ranks.len()).filter(|&other| !self.ranks[other].unread.is_empty()));
                }
            }
        }
        std::mem::take(&mut self.outputs)
    }

    fn has_gathered(&self, meeting: Meeting) -> bool {
        self.meetings.get(&meeting).is_none_or(|gathering| gathering.arrived >= gathering.members)
    }

    fn next_of(&mut self, rank: usize) -> Option<Event> {
        let is_held =
            matches!(self.ranks[rank].unread.front()?, &Event::Depart(meeting) if !self.has_gathered(meeting));
        if is_held { None } else { self.ranks[rank].unread.pop_front() }
    }

    fn apply(&mut self, rank: u32, event: Event) {
        let own = rank as usize;
        let (strand, timeline) = (self.ranks[own].strand, Timeline::Strand { rank, strand: self.ranks[own].strand });
        let now = self.timelines.latest(timeline).unwrap_or_else(|| self.timelines.advance(timeline));
        let mut clock = std::mem::take(self.ranks[own].clocks.entry(strand).or_default());
        clock.learn(now);
        // What the strand does next must not be known to those who learn what it has done so far.
        if matches!(event, Event::Publish { .. } | Event::Observe(_) | Event::Release(_) | Event::Arrive { .. }) {
            self.timelines.advance(timeline);
        }
        self.apply_on(rank, (&mut clock, now), event);
        self.ranks[own].clocks.insert(strand, clock);
        self.keep_within_limits();
    }

    fn apply_on(&mut self, rank: u32, (clock, now): (&mut Clock, Point), event: Event) {
        let own = &mut self.ranks[rank as usize];
        let plain = |writes: bool| if writes { Mode::Write } else { Mode::Read };
        match event {
            Event::Text(text) => own.texts.push(text.into()),
            Event::Strand(strand) => own.strand = strand,
            Event::Plain { site, bytes, writes } => {
                let operation =
                    Operation::new(rank, if writes { Verb::Store } else { Verb::Load }, own.text(site), None);
                operation.complete_at(now);
                self.access(Access { operation, mode: plain(writes), is_lent: false }, bytes, clock);
            }
            Event::Start { site, verb, stream, sequence } => {
                let operation = Operation::new(rank, verb, own.text(site), Some((stream, sequence)));
                let operations = own.under_way.entry(stream).or_default();
                operations.push_back(own.latest.insert(operation).clone());
                if operations.len() > self.most_runs / 4 {
                    operations.pop_front().inspect(|oldest| oldest.forget());
                    self.forget();
                }
            }
            Event::Remote(bytes, mode) => {
                let Some(operation) = own.latest.clone() else { return };
                let at_target = self.at_target(&operation, clock);
                self.access(Access { operation, mode, is_lent: false }, bytes, at_target.as_ref().unwrap_or(clock));
            }
            Event::Lent { stream, sequence, bytes, writes } => {
                let Some(operation) = own.find(stream, sequence) else { return };
                self.access(Access { operation, mode: plain(writes), is_lent: true }, bytes, clock);
            }
            Event::Publish { word, follows } => self.publish(rank, word, follows, clock),
            Event::Observe(word) => self.observe(rank, word, clock, now),
            Event::Complete(stream, last) => {
                let sources =
                    (stream.class == StreamClass::Writes).then_some(Stream { class: StreamClass::Sources, ..stream });
                self.complete(rank, clock, |other| (other == stream || Some(other) == sources).then_some(last));
            }
            Event::Flush { lanes, target } => self.complete(rank, clock, |stream| {
                (lanes >> (stream.lane % 64) & 1 == 1 && target.is_none_or(|target| target == stream.target))
                    .then_some(u64::MAX)
            }),
            Event::Fence { lane, target } => self.fence(rank, lane, target, clock),
            Event::Release(link) => self.links.entry(link).or_default().join(clock),
            Event::Acquire(link) => {
                self.links.get(&link).into_iter().chain(&self.forgotten).for_each(|it| clock.join(it))
            }
            Event::Arrive { meeting, members, name, site, element } => {
                let (name, site) = (own.text(name), own.text(site));
                let call: Arc<str> = format!("{name} {} at {site}", meeting.1).into();
                for operations in own.under_way.values() {
                    operations.iter().rev().map_while(|it| it.missed.set(call.clone()).ok()).for_each(drop);
                }
                let typed = element.map(|element| (rank, own.text(element), site));
                self.arrive(meeting, members, typed, clock);
            }
            Event::Depart(meeting) => {
                let Some(gathering) = self.meetings.get_mut(&meeting) else { return };
                clock.join(&gathering.clock);
                gathering.departed += 1;
                if gathering.departed >= gathering.members {
                    self.meetings.remove(&meeting);
                }
            }
            Event::Allocate { bytes, site } => self.allocate(rank, bytes, site),
            Event::Free { start, site } => {
                let site = own.text(site);
                own.blocks.entry(start).and_modify(|block| block.freed = Some(site));
            }
            Event::Allow(bytes) => self.allowed.extend((!self.allowed.contains(&bytes)).then_some(bytes)),
            Event::Unsent { items, site, is_read } => {
                let site = own.text(site);
                if self.findings.is_new(&site, &"finalize".into()) {
                    self.outputs.push(Output::Finding(report::unsent(rank, items, &site, is_read)));
                }
            }
            Event::Mark { to, number } => self.outputs.push(Output::Marked { to, number }),
        }
    }

    /// What an operation knows at its target, if a fence makes that more than its strand knows. No fence orders a get.
    fn at_target(&self, operation: &Operation, clock: &Clock) -> Option<Clock> {
        let (Stream { lane, target, .. }, _) = operation.stream.filter(|_| operation.verb != Verb::Get)?;
        let made = self.timelines.latest(Timeline::FencesMade { rank: operation.rank, lane, target })?;
        let passed = self.timelines.latest(Timeline::FencesPassed { rank: operation.rank, lane, target })?;
        let mut clock = clock.clone();
        clock.learn(Point { time: clock.time_on(made.line), ..passed });
        Some(clock)
    }

    fn access(&mut self, access: Access, bytes: Bytes, clock: &Clock) {
        let Machine { ranks, shadows, allowed, findings, outputs, .. } = self;
        let (operation, own) = (&*access.operation, &ranks[access.operation.rank as usize]);
        if let Some(block @ Block { freed: Some(freed), .. }) = own.block_of(bytes)
            && findings.is_new(&operation.site, freed)
        {
            outputs.push(Output::Finding(report::use_of_freed(operation, bytes, block, freed)));
        }
        let shadow = shadows.entry(bytes.region()).or_default();
        self.runs -= shadow.len();
        shadow.add(bytes.start..bytes.end(), &access, clock, |old, range| {
            let bytes = Bytes { start: range.start, length: range.end - range.start, ..bytes };
            let has_it =
                |it: &Bytes| it.region() == bytes.region() && it.start <= bytes.start && bytes.end() <= it.end();
            if !allowed.iter().any(has_it) && findings.is_new(&old.operation.site, &operation.site) {
                let block = own.block_of(bytes).filter(|block| block.range.start <= bytes.start);
                outputs.push(Output::Finding(report::race(old, &access, bytes, block)));
            }
        });
        self.runs += shadow.len();
    }

    /// `last` gives the sequence number up to which a stream is complete.
    fn complete(&mut self, rank: u32, clock: &mut Clock, last: impl Fn(Stream) -> Option<u64>) {
        let point = self.timelines.advance(Timeline::Completions { rank });
        clock.learn(point);
        self.ranks[rank as usize].under_way.retain(|&stream, operations| {
            let count = last(stream).map_or(0, |last| operations.partition_point(|it| it.sequence() <= last));
            operations.drain(..count).for_each(|operation| _ = operation.complete_at(point));
            !operations.is_empty()
        });
    }

    fn fence(&mut self, rank: u32, lane: u8, only: Option<u32>, clock: &mut Clock) {
        for (&Stream { target, .. }, operations) in self.ranks[rank as usize].under_way.iter().filter(|(stream, _)| {
            stream.lane == lane
                && matches!(stream.class, StreamClass::Writes | StreamClass::Fetches)
                && only.is_none_or(|only| only == stream.target)
        }) {
            clock.learn(self.timelines.advance(Timeline::FencesMade { rank, lane, target }));
            let passed = self.timelines.advance(Timeline::FencesPassed { rank, lane, target });
            operations.iter().rev().take_while(|operation| operation.complete_at(passed)).for_each(drop);
        }
    }

    fn publish(&mut self, rank: u32, word: Bytes, follows: Option<u64>, clock: &Clock) {
        let own = &self.ranks[rank as usize];
        let Some(operation) = own.latest.clone() else { return };
        let followed = operation.stream.zip(follows).and_then(|((stream, _), sequence)| own.find(stream, sequence));
        let at_target = self.at_target(&operation, clock);
        let Word { clock: released, unobserved } = self.words.entry((word.region(), word.start & !7)).or_default();
        released.join(at_target.as_ref().unwrap_or(clock));
        // A counter's next update has taken the place of the one before, in the shadow too.
        unobserved.iter().filter(|earlier| earlier.is_repeated_by(&operation)).for_each(|earlier| earlier.forget());
        unobserved.retain(|earlier| !earlier.is_before(released));
        unobserved.extend(followed.into_iter().chain([operation]));
        if unobserved.len() > MOST_PUBLISHED {
            unobserved.drain(..MOST_PUBLISHED / 2).for_each(|operation| operation.forget());
            self.forget();
        }
    }

    fn observe(&mut self, rank: u32, word: Bytes, clock: &mut Clock, now: Point) {
        self.forgotten.iter().for_each(|forgotten| clock.join(forgotten));
        let Some(word) = self.words.get_mut(&(word.region(), word.start & !7)) else { return };
        clock.join(&word.clock);
        // A fetch that has only been started does not observe itself. Later observers learn of the rest through this one.
        let is_own_fetch =
            |it: &Operation| it.rank == rank && it.stream.is_some_and(|(it, _)| it.class == StreamClass::Fetches);
        for operation in word.unobserved.extract_if(.., |operation| !is_own_fetch(operation)) {
            operation.complete_at(now);
            word.clock.learn(now);
        }
    }

    fn arrive(&mut self, meeting: Meeting, members: u32, typed: Option<(u32, Arc<str>, Arc<str>)>, clock: &Clock) {
        let gathering = self.meetings.entry(meeting).or_default();
        gathering.clock.join(clock);
        (gathering.members, gathering.arrived) = (members, gathering.arrived + 1);
        let Some(own) = typed else { return };
        let first = gathering.typed.get_or_insert_with(|| own.clone());
        if first.1 != own.1 && self.findings.is_new(&first.2, &own.2) {
            self.outputs.push(Output::Finding(report::other_elements([first, &own])));
        }
    }

    fn allocate(&mut self, rank: u32, bytes: Bytes, site: Option<u32>) {
        let (own, size) = (rank as usize, self.ranks.len());
        // Any rank may be given a pointer to a local allocation.
        for knower in &mut self.ranks[if site.is_some() { own..own + 1 } else { 0..size }] {
            while let Some(start) = knower.block_of(bytes).map(|block| block.range.start) {
                knower.blocks.remove(&start);
            }
        }
        let own = &mut self.ranks[own];
        let block = site.map(|site| Block { range: bytes.start..bytes.end(), made: own.text(site), freed: None });
        own.blocks.extend(block.map(|block| (bytes.start, block)));
    }

    fn keep_within_limits(&mut self) {
        if self.runs > self.most_runs {
            // What every rank knows to be complete can race with nothing.
            let clocks: Vec<_> =
                self.ranks.iter().map(|rank| rank.clocks.get(&0).cloned().unwrap_or_default()).collect();
            self.shadows
                .values_mut()
                .for_each(|shadow| shadow.retain(|it| !clocks.iter().all(|clock| it.is_before(clock))));
            self.runs = self.shadows.values().map(Shadow::len).sum();
            if self.runs > self.most_runs / 2 {
                (self.shadows, self.runs) = Default::default();
                self.forget();
            }
        }
        if self.words.len() + self.links.len() > self.most_runs / 4 {
            let (words, links) = (std::mem::take(&mut self.words), std::mem::take(&mut self.links));
            words.values().flat_map(|word| &word.unobserved).for_each(|operation| operation.forget());
            let forgotten = self.forget();
            words.values().map(|word| &word.clock).chain(links.values()).for_each(|clock| forgotten.join(clock));
        }
    }

    fn forget(&mut self) -> &mut Clock {
        self.outputs.extend(self.forgotten.is_none().then_some(Output::Forgot));
        self.forgotten.get_or_insert_default()
    }
}
