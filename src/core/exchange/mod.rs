//! What the collectives need from core.

use super::runtime::Runtime;

#[derive(Default)]
pub(crate) struct Exchange {}

impl Runtime {
    /// Takes an internal message whose tag is in `tag::EXCHANGE`. `None` if it makes no sense.
    pub(super) fn handle_exchange(&self, _source: usize, _tag: u16, _bytes: &[u8]) -> Option<()> {
        None
    }
}
