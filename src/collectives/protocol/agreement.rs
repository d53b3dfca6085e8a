//! How a team's collective uses the agreement that opens it. Small data rides in the agreement.
//!
//! In a flat team every member posts a note and reads all the others, which takes one cache-line transfer.

use std::ops::Range;

use super::call::Call;
use crate::base::error::Result;
use crate::core::sync::{Claim, Collective, Combine, Merging, Port, Roster, Sink, Source, agree, until};

/// The first step of a small collective in a flat team.
#[inline(always)]
pub(in crate::collectives) fn post(port: &impl Port, call: &Call<'_>) {
    let roster = port.roster();
    if roster.size > 1 {
        port.post_note(roster.rank, call.claim(roster.rank), call.contribution(roster.rank));
        port.wake_node();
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
        if rank != roster.rank && !own.equals(posted(port, rank).0) {
            return compare_notes(port);
        }
    }
    // A fold in place overwrites the input with its first step.
    let has_input = roster.rank < 2 || !call.combines();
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
fn posted(port: &impl Port, rank: usize) -> (Claim, Source<'_>) {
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
    let mut claims = (0..port.roster().size).filter_map(|rank| Some(port.note(rank)?.0));
    let Some(first) = claims.next() else { return Ok(()) };
    claims.find(|&claim| !first.equals(claim)).map_or(Ok(()), |other| Err(first.mismatch(other, port.roster())))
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
    let Call { collective, root, block, output, .. } = *call;
    let own = roster.rank * block..(roster.rank + 1) * block;
    let terms = match collective {
        _ if block == 0 => return,
        Collective::Reduce | Collective::Gather if root != Some(roster.rank) => return,
        Collective::Broadcast => return output.write(0, part(root.unwrap_or(0)).slice(0..block)),
        Collective::Scatter => return output.write(0, part(root.unwrap_or(0)).slice(own)),
        Collective::Gather | Collective::AllGather | Collective::Split => {
            return (0..roster.size).for_each(|rank| output.write(rank * block, part(rank).slice(0..block)));
        }
        Collective::AllToAll | Collective::Varying => {
            return (0..roster.size).for_each(|rank| output.write(rank * block, part(rank).slice(own.clone())));
        }
        Collective::Reduce | Collective::AllReduce => terms,
        Collective::Scan => roster.rank + 1,
        Collective::ExclusiveScan => roster.rank,
        _ => return,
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

/// The whole of a small collective.
pub(super) async fn carry(port: &impl Port, call: &Call<'_>, combine: &dyn Combine) -> Result<()> {
    let roster = port.roster();
    if roster.is_flat {
        post(port, call);
        return await_notes(port, call, combine).await;
    }
    let own = call.contribution(roster.rank);
    let operator = matches!(call.collective, Collective::Reduce | Collective::AllReduce).then_some(combine);
    let (_, all) =
        agree(port, call.claim(roster.rank), own, Merging { operator, room: call.total(roster.size) }).await?;
    deliver(roster, call, combine, 1, |rank| match call.collective {
        Collective::Broadcast | Collective::Scatter | Collective::Reduce | Collective::AllReduce => all,
        _ => all.slice(rank * own.len()..(rank + 1) * own.len()),
    });
    Ok(())
}

/// The agreement before bulk data. The root tells all which node it is on.
pub(super) async fn announce(port: &impl Port, call: &Call<'_>, node: Option<usize>) -> Result<usize> {
    let (roster, bytes) = (port.roster(), Source::new(node.as_slice()));
    if roster.is_flat {
        if roster.size > 1 {
            port.post_note(roster.rank, call.claim(roster.rank), Source::EMPTY);
            port.wake_node();
        }
        until(|| have_all_posted(port).then_some(())).await;
        return if roster.size > 1 { compare_notes(port).map(|()| 0) } else { Ok(0) };
    }
    let merging = Merging { operator: None, room: size_of::<usize>() };
    let (_, all) = agree(port, call.claim(roster.rank), bytes, merging).await?;
    Ok(if all.is_empty() { 0 } else { all.read() })
}
