//! A server's listening socket and its callers. One that cannot prove the token learns nothing, and delays nobody.

use std::collections::VecDeque;
use std::io;

use socket2::{SockAddr, Socket};

use super::queries::{Answer, Question};
use crate::base::descriptors::Guarded;
use crate::bootstrap::Poller;
use crate::bootstrap::Token;
use crate::bootstrap::address::{bind, port_of};
use crate::bootstrap::key::{Nonce, Proof, nonce};
use crate::bootstrap::link::{Link, accept};

/// With more callers than this, the oldest is dropped.
const MOST_CALLERS: usize = 64;

#[derive(Default)]
pub(super) struct QueryListener {
    pub listener: Option<Guarded<Socket>>,
    callers: VecDeque<(Link, Nonce)>,
    /// Those whose answers did not fit their sockets at once.
    leaving: VecDeque<Link>,
}

impl QueryListener {
    /// Returns the port, or 0.
    pub fn listen(&mut self, address: &SockAddr, poller: &Poller) -> io::Result<u16> {
        let listener = Guarded::new(bind(address)?);
        listener.set_nonblocking(true)?;
        listener.listen(1024)?;
        poller.add(&listener)?;
        Ok(port_of(self.listener.insert(listener)))
    }

    /// The questions for `rank` that have come in.
    pub fn admit(&mut self, rank: usize, token: &Token, poller: &Poller) -> Vec<(Link, Question)> {
        self.leaving.retain_mut(|link| !link.flush());
        let mut questions = Vec::new();
        loop {
            self.hear(rank, token, &mut questions);
            // A caller for whom there is no descriptor waits for the next look at the status page.
            let Some(Ok(Some(socket))) = self.listener.as_ref().map(accept) else { return questions };
            if let (Ok(mut link), Ok(challenge)) = (Link::new(socket.into(), poller), nonce()) {
                link.send(&challenge);
                push_bounded(&mut self.callers, (link, challenge));
            }
        }
    }

    fn hear(&mut self, rank: usize, token: &Token, questions: &mut Vec<(Link, Question)>) {
        for (mut link, challenge) in std::mem::take(&mut self.callers) {
            match link.receive::<(Proof, Vec<u8>)>() {
                Ok(None) => self.callers.push_back((link, challenge)),
                Ok(Some((proof, bytes)))
                    if token.key().verify("question", &[&challenge[..], &bytes].concat(), &proof) =>
                {
                    let question = postcard::from_bytes::<(usize, Question)>(&bytes).ok();
                    questions
                        .extend(question.filter(|&(asked, _)| asked == rank).map(|(_, question)| (link, question)));
                }
                _ => {}
            }
        }
    }

    pub fn answer(&mut self, mut link: Link, answer: &Answer) {
        link.send(answer);
        if !link.flush() {
            push_bounded(&mut self.leaving, link);
        }
    }
}

fn push_bounded<T>(queue: &mut VecDeque<T>, item: T) {
    if queue.len() == MOST_CALLERS {
        queue.pop_front();
    }
    queue.push_back(item);
}
