//! Where the protocol's datagrams go.

use std::io::IoSlice;

/// A datagram that a network takes may still be lost. It refuses one only if it is full for now.
pub trait Network {
    /// Returns whether it took the datagram.
    fn send(&mut self, peer: usize, datagram: &[u8]) -> bool;

    /// Returns how many datagrams it took.
    fn send_train(&mut self, peer: usize, train: Train<'_>) -> usize;
}

/// Datagrams that are equally long, except that the last may be shorter.
#[derive(Clone, Copy)]
pub struct Train<'a> {
    pub length: usize,
    pub count: usize,
    /// Each holds whole datagrams. The kernel pays for every run, so those that lie side by side make one.
    pub runs: &'a [IoSlice<'a>],
}

impl<'a> Train<'a> {
    pub fn datagrams(self) -> impl Iterator<Item = &'a [u8]> {
        self.runs.iter().flat_map(move |run| run.chunks(self.length))
    }
}

/// The network as one flow sees it.
pub struct Link<'a, N> {
    pub network: &'a mut N,
    pub peer: usize,
}

impl<N: Network> Link<'_, N> {
    #[inline]
    pub fn send(&mut self, datagram: &[u8]) -> bool {
        self.network.send(self.peer, datagram)
    }

    pub fn send_train(&mut self, train: Train<'_>) -> usize {
        self.network.send_train(self.peer, train)
    }
}
