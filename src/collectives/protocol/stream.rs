//! Sending and receiving any number of bytes, in the pieces that a route carries.
//!
//! A send may stall until an earlier one, to anybody, has been received. So data either flows one way through a tree,
//! or each side runs its sends and its receives side by side.
//!
//! A send and a receive of a *whole* must have the same length. Between nodes, a large one travels by put.

use std::future::poll_fn;
use std::ops::Range;
use std::pin::pin;
use std::task::Poll;

use crate::core::sync::{Port, Puts, Route, Scratch, Sink, Source, put_piece, receive_one, until};

/// The bytes that one stage of a pipeline handles before it passes them on.
pub(super) const CHUNK: usize = 32 << 10;

pub(super) async fn join(first: impl Future<Output = ()>, second: impl Future<Output = ()>) {
    let (mut first, mut second, mut done) = (pin!(first), pin!(second), [false; 2]);
    poll_fn(|context| {
        done[0] = done[0] || first.as_mut().poll(context).is_ready();
        done[1] = done[1] || second.as_mut().poll(context).is_ready();
        if done == [true; 2] { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
}

/// The most whole elements in `bytes`, or else one.
pub(super) fn whole(bytes: usize, unit: usize) -> usize {
    (bytes / unit).max(1) * unit
}

pub(super) fn chunks(range: Range<usize>, step: usize) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(step).map(move |start| start..range.end.min(start + step))
}

pub(super) fn send(port: &impl Port, route: Route, bytes: Source<'_>) -> impl Future<Output = ()> {
    send_elements(port, route, bytes, 1)
}

/// Splits no element that fits a message.
pub(super) async fn send_elements(port: &impl Port, route: Route, bytes: Source<'_>, unit: usize) {
    let most = port.piece(route);
    for piece in chunks(0..bytes.len(), whole(most, unit).min(most)) {
        until(|| port.try_send(route, bytes.slice(piece.clone())).then_some(())).await;
    }
}

pub(super) fn receive(port: &impl Port, route: Route, into: Sink<'_>) -> impl Future<Output = ()> {
    receive_pieces(port, route, into.len(), move |range, piece| into.write(range.start, piece))
}

/// `unit` is that of `receive_whole_elements`, or 1.
pub(super) async fn send_whole(port: &impl Port, route: Route, bytes: Source<'_>, unit: usize) {
    let Some(mut puts) = open_puts(port, route, bytes.len()).await else {
        return send_elements(port, route, bytes, unit).await;
    };
    puts.send(bytes).await;
    puts.finish().await;
}

pub(super) async fn open_puts(port: &impl Port, route: Route, length: usize) -> Option<Puts<'_>> {
    port.put_route(route, length)?.open_puts(length).await
}

pub(super) async fn receive_whole(port: &impl Port, route: Route, into: Sink<'_>) {
    match port.put_route(route, into.len()).and_then(|route| route.open_landing(into)) {
        Some(mut landing) => landing.fill(into.len()).await,
        None => receive(port, route, into).await,
    }
}

/// [`receive_elements`] for a whole. It may hold all of it at once.
pub(super) async fn receive_whole_elements(
    port: &impl Port,
    route: Route,
    length: usize,
    unit: usize,
    mut take: impl FnMut(Range<usize>, Source<'_>),
) {
    if let Some(route) = port.put_route(route, length) {
        let all = Scratch::new(length);
        if let Some(mut landing) = route.open_landing(all.sink()) {
            for piece in chunks(0..length, whole(put_piece(length), unit)) {
                landing.fill(piece.end).await;
                take(piece.clone(), *all.sink().slice(piece));
            }
            return;
        }
    }
    receive_elements(port, route, length, unit, take).await;
}

/// Hands `take` runs of whole elements where they lie, each with its place among the `length` bytes.
pub(super) async fn receive_elements(
    port: &impl Port,
    route: Route,
    length: usize,
    unit: usize,
    mut take: impl FnMut(Range<usize>, Source<'_>),
) {
    if unit <= port.piece(route) {
        return receive_pieces(port, route, length, take).await;
    }
    let all = Scratch::new(length);
    receive(port, route, all.sink()).await;
    take(0..length, *all.sink());
}

async fn receive_pieces(port: &impl Port, route: Route, length: usize, mut take: impl FnMut(Range<usize>, Source<'_>)) {
    let mut done = 0;
    while done < length {
        receive_one(port, route, |piece| {
            take(done..done + piece.len(), piece);
            done += piece.len();
        })
        .await;
    }
}
