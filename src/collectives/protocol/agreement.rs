//! The agreement that opens every collective: an all-reduce of the members' claims, with small data beside them.
//!
//! In a small team on one node, every member posts a note and reads all the others, which takes one cache-line
//! transfer. Otherwise notes climb a tree to each node's leader, the leaders run recursive doubling, and each posts the
//! outcome. Groups always merge lower with higher in a fixed pattern, so every member gets the same bits in every run.

use std::ops::Range;

use super::Combine;
use super::call::{Call, Claim, Form};
use super::stream::{chunks, receive_one, until};
use super::tree::Doubling;
use crate::base::error::Result;
use crate::core::exchange::{Heading, Port, Roster, Route, Scratch, Sink, Source};

/// The fan-in of the tree on a node.
const RADIX: usize = 8;
const CLAIM: usize = size_of::<Claim>();

#[inline(always)]
pub(in crate::collectives) fn is_flat(roster: &Roster) -> bool {
    // Where ranks take turns, each level of a tree costs all of them another, which is dearer than reading more notes.
    let most = if roster.is_crowded { RADIX * RADIX } else { RADIX };
    roster.size <= most && roster.nodes.mates.len() == roster.size
}

/// The first step of a small collective in a flat team.
#[inline(always)]
pub(in crate::collectives) fn post(port: &impl Port, call: &Call<'_>) {
    let roster = port.roster();
    if roster.size > 1 {
        port.post_note(call.claim(roster.rank).heading(), call.contribution(roster.rank));
        port.count_note(|reader| call.bytes_between(roster.rank, reader));
    }
}

#[inline(always)]
pub(in crate::collectives) fn have_all_posted(port: &impl Port) -> bool {
    let roster = port.roster();
    (0..roster.size).all(|rank| rank == roster.rank || port.note(rank).is_some())
}

/// The last step, once all have posted.
#[inline(always)]
pub(in crate::collectives) fn conclude(
    port: &impl Port,
    call: &Call<'_>,
    combine: &(impl Combine + ?Sized),
) -> Result<()> {
    let roster = port.roster();
    let own = call.claim(roster.rank);
    for rank in 0..roster.size {
        if rank != roster.rank && !own.matches(Claim::from_heading(posted(port, rank).0)) {
            return compare_notes(port);
        }
    }
    // A fold in place overwrites the input with its first step.
    let has_input = roster.rank < 2 || !call.form.combines();
    deliver(
        roster,
        call,
        combine,
        roster.size,
        #[inline(always)]
        |rank| if rank == roster.rank && has_input { call.contribution(rank) } else { posted(port, rank).1 },
    );
    Ok(())
}

#[inline(always)]
fn posted(port: &impl Port, rank: usize) -> (Heading, Source<'_>) {
    port.note(rank).expect("all have posted")
}

/// The steps after `post`.
pub(in crate::collectives) async fn await_notes(
    port: &impl Port,
    call: &Call<'_>,
    combine: &dyn Combine,
) -> Result<()> {
    until(|| have_all_posted(port).then_some(())).await;
    conclude(port, call, combine)
}

/// Gives every member the same error.
#[cold]
fn compare_notes(port: &impl Port) -> Result<()> {
    let mut claims = (0..port.roster().size).filter_map(|rank| Some(Claim::from_heading(port.note(rank)?.0)));
    let Some(first) = claims.next() else { return Ok(()) };
    claims.find(|&claim| !first.matches(claim)).map_or(Ok(()), |other| Err(first.mismatch(other, port.roster())))
}

/// Fills the output from each rank's contribution. A reduction has been folded down to `terms` of them.
#[inline(always)]
fn deliver<'a>(
    roster: &Roster,
    call: &Call<'_>,
    combine: &(impl Combine + ?Sized),
    terms: usize,
    part: impl Fn(usize) -> Source<'a>,
) {
    let Call { form, root, block, output, .. } = *call;
    let own = roster.rank * block..(roster.rank + 1) * block;
    let terms = match form {
        _ if block == 0 => return,
        Form::Barrier | Form::Destroy => return,
        Form::Reduce | Form::Gather if root != Some(roster.rank) => return,
        Form::Broadcast => return output.write(0, part(root.unwrap_or(0)).slice(0..block)),
        Form::Scatter => return output.write(0, part(root.unwrap_or(0)).slice(own)),
        Form::Gather | Form::AllGather | Form::Split => {
            return (0..roster.size).for_each(|rank| output.write(rank * block, part(rank).slice(0..block)));
        }
        Form::AllToAll | Form::Varying => {
            return (0..roster.size).for_each(|rank| output.write(rank * block, part(rank).slice(own.clone())));
        }
        Form::Reduce | Form::AllReduce if terms > RADIX => return fold_as_a_tree(output, combine, terms, part),
        Form::Reduce | Form::AllReduce => terms,
        Form::Scan => roster.rank + 1,
        Form::ExclusiveScan => roster.rank,
    };
    fold(output, combine, 0..terms, part);
}

#[inline(always)]
fn fold<'a>(
    output: Sink<'_>,
    combine: &(impl Combine + ?Sized),
    ranks: Range<usize>,
    part: impl Fn(usize) -> Source<'a>,
) {
    match ranks.len() {
        0 => {}
        1 => output.write(0, part(ranks.start).slice(0..output.len())),
        _ => {
            combine.combine(output, part(ranks.start), part(ranks.start + 1));
            for rank in ranks.start + 2..ranks.end {
                combine.combine(output, *output, part(rank));
            }
        }
    }
}

/// Groups the terms as a tree of two levels does, so that a sum has the same bits however many CPUs the ranks have.
#[inline(never)]
fn fold_as_a_tree<'a>(
    output: Sink<'_>,
    combine: &(impl Combine + ?Sized),
    terms: usize,
    part: impl Fn(usize) -> Source<'a>,
) {
    let group = Scratch::new(output.len());
    fold(output, combine, 0..RADIX, &part);
    for ranks in chunks(RADIX..terms, RADIX) {
        fold(group.sink(), combine, ranks, &part);
        combine.combine(output, *output, *group.sink());
    }
}

/// The whole of a small collective.
pub(super) async fn carry(port: &impl Port, call: &Call<'_>, combine: &dyn Combine) -> Result<()> {
    let roster = port.roster();
    if is_flat(roster) {
        post(port, call);
        return await_notes(port, call, combine).await;
    }
    let own = call.contribution(roster.rank);
    let folds = matches!(call.form, Form::Reduce | Form::AllReduce).then_some(combine);
    let say = Say::new(call.claim(roster.rank), own, call.total(roster.size));
    let all = Box::pin(agree(port, say, folds)).await?;
    deliver(roster, call, combine, 1, |rank| match call.form {
        Form::Broadcast | Form::Scatter | Form::Reduce | Form::AllReduce => all.bytes(),
        _ => all.bytes().slice(rank * own.len()..(rank + 1) * own.len()),
    });
    Ok(())
}

/// The agreement before bulk data. The root tells all which node it is on.
pub(super) async fn announce(port: &impl Port, call: &Call<'_>, node: Option<usize>) -> Result<usize> {
    let (roster, bytes) = (port.roster(), Source::new(node.as_slice()));
    if is_flat(roster) {
        if roster.size > 1 {
            port.post_note(call.claim(roster.rank).heading(), Source::EMPTY);
        }
        until(|| have_all_posted(port).then_some(())).await;
        return if roster.size > 1 { compare_notes(port).map(|()| 0) } else { Ok(0) };
    }
    let all = agree(port, Say::new(call.claim(roster.rank), bytes, size_of::<usize>()), None).await?;
    Ok(if all.bytes().is_empty() { 0 } else { all.bytes().read() })
}

/// Merges all members' says. Their bytes are folded with an operator, or else joined.
async fn agree(port: &impl Port, mut say: Say, folds: Option<&dyn Combine>) -> Result<Say> {
    let nodes = &port.roster().nodes;
    let mut stride = 1;
    while stride < nodes.mates.len() && nodes.seat.is_multiple_of(stride * RADIX) {
        for child in (nodes.seat + stride..nodes.mates.len()).step_by(stride).take(RADIX - 1) {
            let (heading, bytes) = until(|| port.note(child)).await;
            say.merge(Claim::from_heading(heading), bytes, folds);
        }
        stride *= RADIX;
    }
    if nodes.seat == 0 {
        say = agree_among_leaders(port, say, folds).await;
    }
    if nodes.mates.len() > 1 {
        port.post_note(say.claim.heading(), say.bytes());
        let parent = nodes.mates[nodes.seat - nodes.seat % (stride * RADIX)];
        port.count_note(|reader| if nodes.seat == 0 || reader == parent { say.length } else { 0 });
    }
    if nodes.seat != 0 {
        let (heading, bytes) = until(|| port.note(0)).await;
        say.replace(Claim::from_heading(heading), bytes);
    }
    match say.claim.is_disputed() {
        true => Err(say.claim.mismatch(say.bytes().read(), port.roster())),
        false => Ok(say),
    }
}

async fn agree_among_leaders(port: &impl Port, mut say: Say, folds: Option<&dyn Combine>) -> Say {
    let nodes = &port.roster().nodes;
    let (plan, route) = (Doubling::new(nodes.count(), nodes.index), |node| Route::Direct(nodes.leaders.at(node)));
    if let Some(proxy) = plan.proxy() {
        until(|| port.try_send(route(proxy), say.message()).then_some(())).await;
        receive_one(port, route(proxy), |message| say.replace(claim_of(message), bytes_of(message))).await;
        return say;
    }
    if let Some(ward) = plan.ward() {
        receive_one(port, route(ward), |message| say.merge(claim_of(message), bytes_of(message), folds)).await;
    }
    for partner in plan.partners() {
        until(|| port.try_send(route(partner), say.message()).then_some(())).await;
        receive_one(port, route(partner), |message| {
            if partner > nodes.index {
                return say.merge(claim_of(message), bytes_of(message), folds);
            }
            // Both partners take the very same steps, so that not even the payload of a NaN differs.
            let lower = Say::new(claim_of(message), bytes_of(message), say.room);
            let higher = std::mem::replace(&mut say, lower);
            say.merge(higher.claim, higher.bytes(), folds);
        })
        .await;
    }
    if let Some(ward) = plan.ward() {
        until(|| port.try_send(route(ward), say.message()).then_some(())).await;
    }
    say
}

/// The claim and the bytes of a group of members.
struct Say {
    claim: Claim,
    buffer: Scratch,
    length: usize,
    /// The most bytes that members with this member's claim can bring together.
    room: usize,
}

impl Say {
    fn new(claim: Claim, bytes: Source<'_>, room: usize) -> Say {
        let buffer = Scratch::new(room.max(bytes.len()).max(CLAIM) + CLAIM);
        buffer.sink().write(0, bytes);
        Say { claim, buffer, length: bytes.len(), room }
    }

    fn bytes(&self) -> Source<'_> {
        *self.buffer.sink().slice(0..self.length)
    }

    /// The bytes, followed by the claim.
    fn message(&self) -> Source<'_> {
        self.buffer.sink().write(self.length, Source::new(&[self.claim]));
        *self.buffer.sink().slice(0..self.length + CLAIM)
    }

    /// Takes the outcome of a group that this member is in, which fits since its claim is the same or disputed.
    fn replace(&mut self, claim: Claim, bytes: Source<'_>) {
        self.buffer.sink().write(0, bytes);
        (self.claim, self.length) = (claim, bytes.len());
    }

    /// Adds a group of higher ranks.
    fn merge(&mut self, claim: Claim, bytes: Source<'_>, folds: Option<&dyn Combine>) {
        if self.claim.is_disputed() {
            return;
        }
        if claim.is_disputed() {
            self.replace(claim, bytes);
        } else if !self.claim.matches(claim) {
            self.replace(self.claim.disputed(), Source::new(&[claim]));
        } else if let Some(combine) = folds {
            combine.combine(self.buffer.sink().slice(0..self.length), self.bytes(), bytes);
        } else {
            self.buffer.sink().write(self.length, bytes);
            self.length += bytes.len();
        }
    }
}

fn claim_of(message: Source<'_>) -> Claim {
    message.slice(message.len() - CLAIM..message.len()).read()
}

fn bytes_of(message: Source<'_>) -> Source<'_> {
    message.slice(0..message.len() - CLAIM)
}
