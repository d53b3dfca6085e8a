//! Jobs with several leaders, as threads of this process with real sockets.

use std::io;
use std::sync::Barrier;

use socket2::{Domain, SockAddr, Socket, Type};

use super::*;
use crate::base::descriptors::Guarded;
use crate::bootstrap::{Outage, Verdict};

const GROUPS: usize = 7;
const SIZE: usize = 3 * GROUPS + 1;
const ROUNDS: u8 = 5;

struct NoMonitor;

impl Monitor for NoMonitor {
    fn listen(&self, _: &SockAddr, _: &Poller) -> io::Result<u16> {
        Ok(0)
    }
    fn open(&self, _: Arc<Directory>) {}
    fn close(&self) -> Option<Guarded<Socket>> {
        None
    }
    fn set_step(&self, _: Option<u64>) {}
    fn rest(&self) -> Duration {
        SCAN
    }
    fn look(self: Arc<Self>, _: &Control) {}
    fn serve(self: Arc<Self>, _: &Control, _: &Poller) {}
    fn locate(&self, outage: Outage) -> Verdict {
        Verdict { error: outage.error, has_culprit: false }
    }
    fn finds_stopped(&self, _: usize, _: &Control) -> bool {
        false
    }
}

/// Has every rank but 0 send numbered messages to every other, checks that all arrive in order, and returns how many
/// frames rank 0 has read meanwhile. A rank calls `before` at the start, and `during` with the round whenever it serves.
fn frames_at_rank_0(before: impl Fn(&Control) + Sync, during: impl Fn(&Control, u8) + Sync) -> usize {
    let reservation = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    reservation.bind(&std::net::SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    reservation.set_reuse_address(true).unwrap();
    let (port, prepared) = (reservation.local_addr().unwrap().as_socket().unwrap().port(), Barrier::new(SIZE));
    let run = |rank: usize| {
        // Ranks that spell the root differently have different leaders.
        let root = format!("127.0.0.1:{}{port}", "0".repeat(rank % GROUPS));
        let given = [("RANK", rank.to_string()), ("SIZE", SIZE.to_string()), ("ROOT", root), ("JOB_KEY", "key".into())];
        let settings = Settings::from_sources(&given.map(|(name, value)| (format!("FARSIDE_{name}"), value)), []);
        let (control, _) =
            Control::join(&settings, &Diagnostics::default(), None, |_, _, _| Arc::new(NoMonitor)).unwrap();
        assert_eq!(control.agree(Ok(rank)).unwrap(), Vec::from_iter(0..SIZE));
        let frames = control.state.lock().frames;
        before(&control);
        prepared.wait();
        let mut heard = [0; SIZE];
        for round in (0..ROUNDS).filter(|_| rank != 0) {
            (1..SIZE).for_each(|to| (0..2).for_each(|part| control.send(to, vec![2 * round + part])));
            // The next round starts before this one is over, so that frames queue for links that are closing.
            let (awaited, deadline) =
                (if round + 1 < ROUNDS { 2 * round } else { 2 * ROUNDS }, Moment::now() + 60 * LINGER);
            loop {
                during(&control, round);
                control.serve();
                for notice in control.notices() {
                    let Notice::Message(source, bytes) = notice else { panic!("the job has ended") };
                    assert_eq!(bytes, [heard[source]]);
                    heard[source] += 1;
                }
                if heard[1..].iter().all(|&count| count >= awaited) {
                    break;
                }
                control.poller.sleep(Some(deadline.rest().expect("a message is lost")));
            }
        }
        control.leave().unwrap();
        control.close();
        control.state.lock().frames - frames
    };
    std::thread::scope(|scope| {
        let ranks: Vec<_> = (0..SIZE).map(|rank| scope.spawn(move || run(rank))).collect();
        ranks.into_iter().map(|rank| rank.join().unwrap()).collect::<Vec<_>>()[0]
    })
}

#[test]
fn messages_keep_their_order_over_shortcuts_that_open_and_close_and_none_passes_rank_0() {
    // Each leader gives its part of the last gather.
    assert_eq!(frames_at_rank_0(|_| (), |_, _| ()), GROUPS);
}

#[test]
fn messages_for_a_leader_that_cannot_be_reached_go_through_the_tree() {
    let refuse_shortcuts = |control: &Control| {
        if control.rank() % GROUPS == 3 {
            control.state.lock().admission.listeners.clear();
        }
    };
    assert_eq!(frames_at_rank_0(refuse_shortcuts, |_, _| ()), GROUPS + 3 * (SIZE - 4) * 2 * usize::from(ROUNDS));
}

#[test]
fn messages_arrive_once_and_in_order_when_shortcuts_break() {
    for loses_frames in [true, false] {
        let break_shortcuts = |control: &Control, round| {
            if usize::from(round) >= control.rank() % GROUPS {
                control.state.lock().shortcuts.break_incoming(loses_frames);
            }
        };
        assert!(frames_at_rank_0(|_| (), break_shortcuts) > GROUPS);
    }
}
