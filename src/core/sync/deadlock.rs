//! Finds one rank in a call of the job's while another is in one of the world team's, each waiting for the other.
//!
//! The two are separate sequences: a split barrier or a second thread may rightly have calls under way in both, in any
//! order. So they cannot simply meet. But a rank whose only thread is blocked can make no other call. Such a rank tells
//! the ranks before and after it, and if the job has split into two camps, some adjacent pair is in different ones.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::claim::mismatch;
use super::{Channel, tag};
use crate::base::framing::to_bytes;
use crate::base::threads::program_has_one_thread;
use crate::conduits::conduit::Incoming;
use crate::core::engine::{Engine, Letter, Recipient};
use crate::inspect::TeamWatch;

/// A shorter wait is not worth a message.
const LONG: Duration = Duration::from_millis(400);
/// The most bytes of a notice's text. Every conduit carries that many.
const MOST_TEXT: usize = 400;

#[derive(Default)]
pub(super) struct Detector {
    /// The job's calls, and the world's.
    sequences: OnceLock<[Arc<TeamWatch>; 2]>,
    /// This rank's latest notice.
    sent: Mutex<Option<Notice>>,
    /// The latest notices of the ranks beside it.
    received: Mutex<BTreeMap<usize, Notice>>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Notice {
    is_in_world: bool,
    awaited: u32,
    /// The next call of the other sequence, which the rank cannot enter before the awaited one ends.
    next_other: u32,
    text: String,
}

impl Notice {
    /// Whether this rank's wait keeps it from the call that the other waits in. An old notice is never mistaken for
    /// that both ways, since neither of two such waits can have ended.
    fn holds_up(&self, other: &Notice) -> bool {
        self.is_in_world != other.is_in_world && other.awaited.wrapping_sub(self.next_other) as i32 >= 0
    }
}

impl Detector {
    pub fn watch(&self, job: &Channel, world: &Channel) {
        self.sequences.get_or_init(|| [job.watch.clone(), world.watch.clone()]);
    }

    pub fn handle_notice(&self, Incoming { source, bytes, .. }: Incoming<'_>) -> Option<()> {
        self.received.lock().insert(source, postcard::from_bytes(bytes).ok()?);
        Some(())
    }

    pub fn look(&self, engine: &Engine) {
        let Some(own) = self.own_notice(engine) else { return };
        if self.sent.lock().replace(own.clone()).as_ref() != Some(&own) {
            let bytes = to_bytes(&own);
            for peer in [1, engine.size - 1].map(|step| (engine.rank + step) % engine.size) {
                engine.outbox.send(Recipient::on_first_lane(peer, tag::BLOCKED), Letter::new(tag::BLOCKED, &bytes));
            }
        }
        let received = self.received.lock().clone();
        if let Some((rank, other)) = received.into_iter().find(|(_, other)| own.holds_up(other) && other.holds_up(&own))
        {
            let [first, second] = if engine.rank < rank { [own, other] } else { [other, own] };
            engine.fail(mismatch(&first.text, &second.text));
        }
    }

    fn own_notice(&self, engine: &Engine) -> Option<Notice> {
        let awaited = || engine.watch.lasting_collective(LONG).filter(|(team, ..)| matches!(team, None | Some(0)));
        let (team, call, site) = awaited().filter(|_| engine.yield_hook.is_none() && program_has_one_thread())?;
        let next_other = self.sequences.get()?[usize::from(team.is_none())].next_sequence();
        // The thread must have been in that wait throughout.
        awaited().filter(|&(still, same, _)| (still, same) == (team, call))?;
        let site =
            site.text().filter(|site| site.len() < MOST_TEXT).map(|site| format!(" at {site}")).unwrap_or_default();
        let owner = if team.is_some() { "the world team" } else { "the job" };
        let text = format!("rank {} is in `{}` of {owner}{site}", engine.rank, call.kind.name());
        Some(Notice { is_in_world: team.is_some(), awaited: call.sequence, next_other, text })
    }
}
