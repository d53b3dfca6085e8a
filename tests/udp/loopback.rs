//! What one host can show: where a rank listens, what it ignores, and when it gives up.

use std::net::UdpSocket;
use std::time::Duration;

use farside::testing::Test;
use farside::{Builder, ErrorCode};
use rustix::process::{Pid, Signal, kill_process};

use crate::{common, event, exchange, exchange_on_threads, own_socket};

fn udp(ranks: usize) -> Test {
    Test::new(ranks).set("FARSIDE_CONDUIT", "udp").set("FARSIDE_SHARED_MEMORY", "off")
}

#[test]
fn a_job_on_one_host_has_one_socket_a_rank_and_on_loopback_only() {
    udp(3).run(|job| {
        exchange(job, 1, 1)?;
        assert!(own_socket().ip().is_loopback());
        Ok(())
    });
}

#[test]
fn data_moves_without_offloads_and_with_the_smallest_buffer() {
    udp(3).set("FARSIDE_UDP_OFFLOAD", "off").run(|job| exchange(job, 1, 4));
    udp(3).set("FARSIDE_UDP_BUFFER", "64K").run(|job| exchange(job, 1, 4));
}

#[test]
fn threads_on_their_own_lanes_or_on_shared_ones_move_their_data_through_the_smallest_buffer() {
    for lanes in ["6", "2"] {
        udp(3).set("FARSIDE_LANES", lanes).set("FARSIDE_UDP_BUFFER", "64K").run(|job| exchange_on_threads(job, 40));
    }
}

#[test]
fn small_operations_overtake_the_large_get_of_another_lane() {
    udp(2).run(|job| {
        let (block, word) = (job.alloc::<u8>(64 << 20)?, job.alloc::<u64>(1)?.on(1).at(0));
        if job.rank() == 0 {
            let get = job.start_copy(block.on(0), block.on(1))?;
            let lane = job.raw().open_lane();
            let _on_lane = lane.enter();
            job.store(word, 7)?;
            assert_eq!(job.load(word)?, 7);
            assert!(!job.raw().has_happened(get)?);
            job.wait(get)?;
        }
        job.barrier()
    });
}

#[test]
fn stray_datagrams_are_counted_and_change_nothing() {
    udp(2).run(|job| {
        let block = job.alloc::<u8>(4096)?.on(job.rank());
        let (target, stranger) = (own_socket(), UdpSocket::bind("127.0.0.1:0").unwrap());
        for length in [0, 1, 7, 8, 39, 40, 41, 1472, 65_000] {
            let before = event(job, "udp.stray");
            stranger
                .send_to(&std::iter::repeat_with(|| fastrand::u8(..)).take(length).collect::<Vec<_>>(), target)
                .unwrap();
            job.wait_until(|| event(job, "udp.stray") > before)?;
        }
        let mut bytes = [1; 4096];
        job.get(block, &mut bytes)?;
        assert_eq!(bytes, [0; 4096]);
        exchange(job, 1, 1)
    });
}

#[test]
fn a_put_and_its_signal_share_a_datagram() {
    udp(2).run(|job| {
        const ROUNDS: u64 = 100;
        let (inbox, word) = (job.alloc::<u64>(1)?.on(1).at(0), job.alloc::<u64>(1)?.on(1).at(0));
        if job.rank() == 0 {
            let fresh = || event(job, "udp.datagrams") - event(job, "udp.retransmits");
            let before = fresh();
            (1..=ROUNDS).try_for_each(|round| job.put_with_signal(inbox, &[round], word, farside::Signal::Add(1)))?;
            // The service thread may now and then come between the two.
            assert!(fresh() - before < ROUNDS * 3 / 2);
            assert_eq!((job.load(inbox)?, job.load(word)?), (ROUNDS, ROUNDS));
        }
        job.barrier()
    });
}

#[test]
fn answers_that_wait_for_a_signal_to_go_back_still_leave_when_none_does() {
    udp(2).run(|job| {
        const ROUNDS: u64 = 200;
        let (inbox, word, peer) = (job.alloc::<u64>(1)?, job.alloc::<u64>(1)?, 1 - job.rank());
        let is_done = job.alloc::<u64>(1)?.on(1).at(0);
        let signal =
            |round| job.start_put_with_signal(inbox.on(peer), &[round], word.on(peer).at(0), farside::Signal::Add(1));
        for round in 1..=ROUNDS {
            signal(round)?;
            job.wait_for_word(word.on(job.rank()).at(0), |count| count >= round)?;
        }
        if job.rank() == 0 {
            job.wait(signal(0)?)?;
            job.store(is_done, 1)?;
        } else {
            job.wait_for_word(word.on(1).at(0), |count| count > ROUNDS)?;
            // A load of this rank's own memory does not poll.
            common::eventually("rank 0 has its answer", || job.load(is_done).unwrap() == 1);
        }
        job.barrier()
    });
}

#[test]
fn a_full_port_range_fails_init_on_every_rank() {
    // Whether or not the port is free, two ranks cannot both have it.
    udp(2).set("FARSIDE_UDP_PORTS", "29517").run_unjoined(|_| {
        let error = Builder::new().init().err().unwrap();
        assert_eq!(error.code(), ErrorCode::UdpNoPort);
        assert!(error.diagnosis().contains("29517") && error.diagnosis().contains("FARSIDE_UDP_PORTS"));
        Ok(())
    });
}

#[test]
fn ranks_listen_within_the_port_range() {
    udp(4).set("FARSIDE_UDP_PORTS", "29600-29699").run(|job| {
        assert!((29600..=29699).contains(&own_socket().port()));
        exchange(job, 1, 1)
    });
}

#[test]
fn a_rank_that_computes_for_longer_than_the_timeout_is_not_given_up() {
    udp(2).set("FARSIDE_UDP_TIMEOUT", "3").run(|job| {
        let word = job.alloc::<u64>(1)?.on(1).at(0);
        let handler = job.register(|_, _| Ok(()))?;
        job.barrier()?;
        if job.rank() == 0 {
            job.store(word, 1)?;
            // These outrun their credit, so that rank 0 waits for all of rank 1's sleep.
            (0..1000).try_for_each(|_| job.request(1, handler, &[], &[0; 1000]))?;
        } else {
            std::thread::sleep(Duration::from_secs(4));
        }
        job.barrier()?;
        assert_eq!(job.load(word)?, 1);
        Ok(())
    });
}

#[test]
fn a_stopped_rank_is_named_after_the_timeout() {
    udp(2).run_unjoined(|rank| {
        let job = Builder::new().set("FARSIDE_UDP_TIMEOUT", ["2", "never"][rank]).init()?;
        let id = job.alloc::<u32>(1)?.on(1).at(0);
        if rank == 1 {
            job.store(id, std::process::id())?;
        }
        job.barrier()?;
        let error = if rank == 0 {
            let peer = Pid::from_raw(job.load(id)? as i32).unwrap();
            kill_process(peer, Signal::STOP).unwrap();
            common::eventually("rank 1 stops", || common::process_status(peer, "State").unwrap().starts_with('T'));
            let error = std::iter::repeat_with(|| job.store(id, 0)).find_map(Result::err);
            kill_process(peer, Signal::CONT).unwrap();
            error.unwrap()
        } else {
            job.wait_until(|| false).unwrap_err()
        };
        assert!(
            rank == 1 || error.code() == ErrorCode::UdpUnreachable && error.to_string().contains("rank 1 on"),
            "{error}"
        );
        Ok(())
    });
}
