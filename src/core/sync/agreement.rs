//! The agreement that opens every collective call, the job's and the teams' alike: an all-reduce of the members' claims,
//! with small data beside them. It does no I/O.
//!
//! Each member posts a **note** with its claim and data, and counts itself in at its node's gate. The last to arrive in
//! each group merges that group's notes. If there are other nodes, the leaders then run recursive doubling. The outcome
//! goes into seat 0's note, and the gate opens. Anonymous barriers post no notes, and touch only the gate's counters.
//!
//! Lower ranks always merge with higher in a fixed pattern, so every member gets the same bits in every run.

use super::doubling::Doubling;
use super::gate::{Group, Stage};
use super::port::{receive_one, until};
use super::{Claim, Port, Route, Scratch, Sink, Source};
use crate::base::error::Result;

const CLAIM: usize = size_of::<Claim>();

/// An operator on runs of elements.
pub(crate) trait Combine: Sync {
    /// The size of an element.
    fn unit(&self) -> usize;

    /// Names a built-in operator and its type. It is zero for any other.
    fn code(&self) -> [u8; 2];

    /// All three have one length. `out` may be the same memory as either of the others.
    fn combine(&self, out: Sink<'_>, left: Source<'_>, right: Source<'_>);
}

/// How the members' data is put together.
#[derive(Clone, Copy, Default)]
pub(crate) struct Merging<'a> {
    /// Without an operator, the data is laid end to end.
    pub operator: Option<&'a dyn Combine>,
    /// The most bytes that result.
    pub room: usize,
}

/// One member's whole part. It gives the merged claim and data, which stay valid until its next agreement.
pub(crate) async fn agree<'a>(
    port: &'a impl Port,
    claim: Claim,
    bytes: Source<'_>,
    merging: Merging<'_>,
) -> Result<(Claim, Source<'a>)> {
    arrive(port, claim, bytes, merging);
    if port.roster().nodes.leads_among_others() {
        // Boxed, so that a collective which waits in a queue is small.
        Box::pin(lead(port, merging)).await;
    }
    outcome(port, until(|| port.is_at(Stage::Open)).await)
}

/// The first step, after which only a leader among other nodes has more to do than wait for the gate to open.
#[inline(always)]
pub(super) fn arrive(port: &impl Port, claim: Claim, bytes: Source<'_>, merging: Merging<'_>) {
    let (nodes, mut has_note) = (&port.roster().nodes, !claim.is_anonymous());
    if has_note {
        port.post_note(nodes.seat, claim, bytes);
    }
    for &group in &nodes.path {
        let Some(has_any) = port.count_in(group, has_note) else { return };
        has_note = has_any;
        if has_note {
            merge_group(port, group, claim, merging);
        }
    }
    port.set_stage(if nodes.count() == 1 { Stage::Open } else { Stage::Gathered }, has_note);
}

/// The last step, once the gate has opened.
#[inline(always)]
pub(super) fn outcome(port: &impl Port, has_note: bool) -> Result<(Claim, Source<'_>)> {
    match has_note.then(|| note_or_anonymous(port, 0)) {
        None => Ok((Claim::anonymous(0), Source::EMPTY)),
        Some((claim, rival)) if claim.is_disputed() => Err(claim.mismatch(rival.read(), port.roster())),
        Some(agreed) => Ok(agreed),
    }
}

/// The outcome of an agreement without data in a flat team, given each member's claim.
pub(super) fn merge_claims(port: &impl Port, claim_of: impl Fn(usize) -> Claim) -> Result<Claim> {
    let mut merged = Merged::new((claim_of(0), Source::EMPTY), Merging::default());
    (1..port.roster().size).for_each(|seat| merged.add((claim_of(seat), Source::EMPTY)));
    if merged.claim.is_disputed() { Err(merged.claim.mismatch(merged.rival, port.roster())) } else { Ok(merged.claim) }
}

#[inline]
fn note_or_anonymous(port: &impl Port, seat: usize) -> (Claim, Source<'_>) {
    port.note(seat).unwrap_or_else(|| (Claim::anonymous(port.roster().nodes.local_ranks[seat]), Source::EMPTY))
}

/// `own` is the claim of the member that does it, which is part of the group.
#[inline(never)]
fn merge_group(port: &impl Port, group: Group, own: Claim, merging: Merging<'_>) {
    let notes = group.seats().map(|seat| note_or_anonymous(port, seat));
    // This member's operator and room suit only the data of its own call. Other data will be thrown away in any case.
    let keeps_data = merging.room > 0 && notes.clone().all(|(claim, _)| claim.equals(own));
    let mut notes =
        notes.map(|(claim, bytes)| (claim, if keeps_data || claim.is_disputed() { bytes } else { Source::EMPTY }));
    let merging = if keeps_data { merging } else { Merging::default() };
    let mut merged = Merged::new(notes.next().expect("a group has a part"), merging);
    notes.for_each(|note| merged.add(note));
    port.post_note(group.first, merged.claim, merged.bytes());
    let is_root = group.depth == 0 && port.roster().nodes.count() == 1;
    port.count_note(|_| if is_root { merged.length } else { 0 });
}

/// A leader's further part: it agrees with the other leaders on behalf of its node, and opens the gate.
pub(super) async fn lead(port: &impl Port, merging: Merging<'_>) {
    let nodes = &port.roster().nodes;
    until(|| port.is_at(Stage::Gathered)).await;
    let mut merged = Merged::new(note_or_anonymous(port, 0), merging);
    let (plan, route) = (Doubling::new(nodes.count(), nodes.index), |node| Route::Direct(nodes.leaders.at(node)));
    let send =
        async |node: usize, message: Scratch| until(|| port.try_send(route(node), *message.sink()).then_some(())).await;
    if let Some(proxy) = plan.proxy() {
        send(proxy, merged.message()).await;
        receive_one(port, route(proxy), |message| merged = Merged::new(open(message), merging)).await;
    } else {
        if let Some(client) = plan.client() {
            receive_one(port, route(client), |message| merged.add(open(message))).await;
        }
        for partner in plan.partners() {
            send(partner, merged.message()).await;
            receive_one(port, route(partner), |message| {
                if partner > nodes.index {
                    return merged.add(open(message));
                }
                // Both partners take the very same steps, so that an operator gives both the same bits.
                let higher = std::mem::replace(&mut merged, Merged::new(open(message), merging));
                merged.add((higher.claim, higher.bytes()));
            })
            .await;
        }
        if let Some(client) = plan.client() {
            send(client, merged.message()).await;
        }
    }
    port.post_note(0, merged.claim, merged.bytes());
    port.count_note(|_| merged.length);
    port.set_stage(Stage::Open, true);
}

/// The claim and the data of a group of members.
struct Merged<'a> {
    claim: Claim,
    /// If the claim is disputed: the one that does not match it.
    rival: Claim,
    buffer: Scratch,
    length: usize,
    operator: Option<&'a dyn Combine>,
}

impl<'a> Merged<'a> {
    fn new((claim, bytes): (Claim, Source<'_>), Merging { operator, room }: Merging<'a>) -> Merged<'a> {
        let (rival, bytes) = if claim.is_disputed() { (bytes.read(), Source::EMPTY) } else { (claim, bytes) };
        let buffer = Scratch::new(room.max(bytes.len()));
        buffer.sink().write(0, bytes);
        Merged { claim, rival, buffer, length: bytes.len(), operator }
    }

    /// What goes beside the claim.
    fn bytes(&self) -> Source<'_> {
        match self.claim.is_disputed() {
            true => Source::new(std::slice::from_ref(&self.rival)),
            false => *self.buffer.sink().slice(0..self.length),
        }
    }

    /// The bytes, followed by the claim.
    fn message(&self) -> Scratch {
        let message = Scratch::new(self.bytes().len() + CLAIM);
        message.sink().write(0, self.bytes());
        message.sink().write(self.bytes().len(), Source::new(&[self.claim]));
        message
    }

    /// Adds a group of higher ranks. If the two agree, one of them has this member's own claim, so the data fits.
    fn add(&mut self, (claim, bytes): (Claim, Source<'_>)) {
        if self.claim.is_disputed() {
            return;
        }
        if claim.is_disputed() {
            // The error names the lowest rank that is known to be on either side.
            let rival: Claim = bytes.read();
            (self.claim, self.rival) = match (self.claim.equals(rival), self.claim.disputed().equals(claim)) {
                (true, _) => (self.claim.disputed(), claim.undisputed()),
                (_, true) => (self.claim.disputed(), rival),
                _ => (claim, rival),
            };
            return;
        }
        let Some(merged) = self.claim.merge(claim) else {
            (self.claim, self.rival) = (self.claim.disputed(), claim);
            return;
        };
        self.claim = merged;
        match self.operator {
            Some(operator) => operator.combine(self.buffer.sink().slice(0..self.length), self.bytes(), bytes),
            None => {
                self.buffer.sink().write(self.length, bytes);
                self.length += bytes.len();
            }
        }
    }
}

/// Undoes [`Merged::message`].
fn open(message: Source<'_>) -> (Claim, Source<'_>) {
    let length = message.len() - CLAIM;
    (message.slice(length..message.len()).read(), message.slice(0..length))
}
