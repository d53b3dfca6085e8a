//! Bulk all-to-all. Small blocks between hosts are packed and forwarded in logarithmic rounds; others go directly.

use std::ops::Range;

use super::stream::{chunks, join, receive, receive_whole, send, send_whole};
use crate::core::sync::{Port, Route, Scratch, Sink, Source};

/// The largest block for which a message of its own costs more than forwarding it several times.
const MOST_PACKED: usize = 256;
/// How many members a rank sends to before it must have heard from as many.
const PEERS_AT_ONCE: usize = 16;

/// The buffers do not overlap.
pub(super) async fn all_to_all(port: &impl Port, input: Source<'_>, output: Sink<'_>) {
    let roster = port.roster();
    let block = input.len() / roster.size;
    if block <= MOST_PACKED && roster.nodes.count() > 1 && roster.size > 3 {
        return forward(port, block, input, output).await;
    }
    let place = |rank: usize| rank * block..(rank + 1) * block;
    exchange(port, |rank| input.slice(place(rank)), |rank| output.slice(place(rank))).await;
}

/// The counts say how many elements of `unit` bytes each rank gets and gives.
pub(in crate::collectives) async fn exchange_varying(
    port: &impl Port,
    unit: usize,
    (input, sent): (Source<'_>, &[usize]),
    (output, received): (Sink<'_>, &[usize]),
) {
    let places = |counts: &[usize]| -> Vec<Range<usize>> {
        counts.iter().scan(0, |end, count| Some(std::mem::replace(end, *end + count * unit)..*end)).collect()
    };
    let (sent, received) = (places(sent), places(received));
    exchange(port, |rank| input.slice(sent[rank].clone()), |rank| output.slice(received[rank].clone())).await;
}

/// In step k, each rank sends to the rank k above it.
async fn exchange<'a>(port: &impl Port, to: impl Fn(usize) -> Source<'a>, from: impl Fn(usize) -> Sink<'a>) {
    let (rank, size) = (port.roster().rank, port.roster().size);
    from(rank).write(0, to(rank));
    for steps in chunks(1..size, PEERS_AT_ONCE) {
        let give = async {
            for peer in steps.clone().map(|step| (rank + step) % size) {
                send_whole(port, Route::Direct(peer), to(peer), 1).await;
            }
        };
        let take = async {
            for peer in steps.clone().map(|step| (rank + size - step) % size) {
                receive_whole(port, Route::Direct(peer), from(peer)).await;
            }
        };
        join(give, take).await;
    }
}

/// Bruck's algorithm: a block that must travel d ranks upwards moves 2^k in round k if d has that bit.
async fn forward(port: &impl Port, block: usize, input: Source<'_>, output: Sink<'_>) {
    let (rank, size) = (port.roster().rank, port.roster().size);
    // Where the block that travels this far ends up, which is also where it rests between rounds.
    let place = |distance: usize| {
        let origin = (rank + size - distance) % size;
        output.slice(origin * block..(origin + 1) * block)
    };
    for (distance, target) in (0..size).map(|distance| (distance, (rank + distance) % size)) {
        place(distance).write(0, input.slice(target * block..(target + 1) * block));
    }
    let (outgoing, incoming) = (Scratch::new(size / 2 * block), Scratch::new(size / 2 * block));
    for bit in (0..size.next_power_of_two().ilog2()).map(|round| 1 << round) {
        let moving = || (0..size).filter(move |distance| distance & bit != 0).map(place).enumerate();
        let length = moving().count() * block;
        let (outgoing, incoming) = (outgoing.sink().slice(0..length), incoming.sink().slice(0..length));
        moving().for_each(|(index, place)| outgoing.write(index * block, *place));
        let (above, below) = (Route::Direct((rank + bit) % size), Route::Direct((rank + size - bit) % size));
        join(send(port, above, *outgoing), receive(port, below, incoming)).await;
        moving().for_each(|(index, place)| place.write(0, *incoming.slice(index * block..(index + 1) * block)));
    }
}
