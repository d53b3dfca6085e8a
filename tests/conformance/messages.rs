//! Active messages.

use std::time::Duration;

use farside::{Handler, MAX_ARGS};

use crate::*;

#[test]
fn arguments_and_payloads_come_back_whole_and_in_order() {
    everywhere(2, |job| {
        let lengths = [0, 1, 4, 47, 56, 57, 511, 512, job.max_medium()];
        let case = move |index: usize| {
            let args: Vec<u32> = (0..index % (MAX_ARGS + 1)).map(|arg| (index * 100 + arg) as u32).collect();
            (args, pattern(index, lengths[index / (MAX_ARGS + 1)]))
        };
        let (replies, peer) = (Count::default(), opposite(job));
        let seen = replies.clone();
        let check = job.register(move |token, message| {
            assert_eq!((token.source(), token.is_request(), message.landed()), (peer, false, None));
            assert!(message.payload().as_ptr().addr().is_multiple_of(8));
            assert!((message.args().to_vec(), message.payload().to_vec()) == case(seen.add()));
            Ok(())
        })?;
        let echo = job.register(move |token, message| token.reply(check, message.args(), message.payload()))?;
        let total = lengths.len() * (MAX_ARGS + 1);
        (0..total).map(case).try_for_each(|(args, payload)| job.request(peer, echo, &args, &payload))?;
        replies.reach(job, total)
    });
}

#[test]
fn a_long_payload_has_landed_before_its_handler_runs() {
    on_both_kinds_of_memory(2, 600_000, |job, memory| {
        let (replies, peer) = (Count::default(), opposite(job));
        let (seen, back) = (replies.clone(), memory(peer).slice(300_001..));
        let landed = |token: &farside::Token<'_>, message: farside::Message<'_>| {
            let (place, length) = (message.landed().unwrap(), message.args()[0] as usize);
            let mut bytes = vec![0; place.len()];
            token.get(place, &mut bytes)?;
            assert!(place.rank() == token.rank() && message.payload().is_empty() && bytes == pattern(length, length));
            Ok(bytes)
        };
        let finish = job.register(move |token, message| {
            landed(&token, message)?;
            seen.add();
            Ok(())
        })?;
        let echo = job.register(move |token, message| {
            let bytes = landed(&token, message)?;
            token.reply_long(back, finish, message.args(), &bytes)
        })?;
        job.barrier()?;
        for (round, length) in [0, 1, 100, job.max_medium(), job.max_medium() + 1, 299_999].into_iter().enumerate() {
            let (to, args, payload) = (memory(peer).slice(1..), [length as u32; MAX_ARGS], pattern(length, length));
            if round % 2 == 0 || !job.try_request_long(to, echo, &args, &payload)? {
                job.request_long(to, echo, &args, &payload)?;
            }
            replies.reach(job, round + 1)?;
        }
        job.barrier()
    });
}

#[test]
fn payloads_are_built_in_place_and_may_be_cut_short_or_dropped() {
    everywhere(2, |job| {
        let replies = Count::default();
        let seen = replies.clone();
        let check = job.register(move |_, message| {
            assert!(message.payload() == pattern(seen.add(), message.args()[0] as usize));
            Ok(())
        })?;
        let echo = job.register(move |token, message| {
            let length = message.payload().len();
            let mut draft = token.prepare_reply(length..=length)?;
            draft.payload().copy_from_slice(message.payload());
            draft.send(check, message.args(), length)
        })?;
        for round in 0..200 {
            drop(job.raw().prepare_request(opposite(job), 0..=100)?);
            let mut draft = match job.raw().try_prepare_request(opposite(job), 400..=usize::MAX)? {
                Some(draft) => draft,
                None => job.raw().prepare_request(opposite(job), 400..=usize::MAX)?,
            };
            assert_eq!(draft.payload().len(), job.max_medium());
            assert_eq!(code(job.poll()), ErrorCode::InHandler);
            draft.payload()[..2 * round].copy_from_slice(&pattern(round, 2 * round));
            draft.send(echo, &[2 * round as u32], 2 * round)?;
        }
        replies.reach(job, 200)
    });
}

#[test]
fn a_refused_send_has_no_effect_and_a_blocked_one_goes_on_when_the_target_wakes() {
    everywhere(2, |job| {
        let (count, total) = (Count::default(), job.alloc::<usize>(1)?.on(1).at(0));
        let handler = count.handler(job)?;
        let guard = job.defer_handlers();
        job.barrier()?;
        if job.rank() == 0 {
            let mut sent = 0;
            while sent == 0 || job.try_request(1, handler, &[], &[0; 512])? {
                sent += if sent == 0 { usize::from(job.try_request(1, handler, &[], &[])?) } else { 1 };
                assert!(sent < 1_000_000, "the queue has no bound");
            }
            job.store(total, 3 * sent + 5000)?;
            job.barrier()?;
            drop(guard);
            (0..2 * sent + 5000).try_for_each(|_| job.request(1, handler, &[], &[0; 512]))?;
            job.barrier()
        } else {
            job.barrier()?;
            std::thread::sleep(Duration::from_millis(100));
            assert_eq!(count.get(), 0);
            drop(guard);
            count.reach(job, job.load(total)?)?;
            job.barrier()?;
            assert_eq!(count.get(), job.load(total)?);
            Ok(())
        }
    });
}

#[test]
fn an_all_to_all_flood_with_replies_ends_in_bounded_memory() {
    let resident = || {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let line = status.lines().find(|line| line.starts_with("RssAnon")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() << 10
    };
    everywhere(4, |job| {
        let replies = Count::default();
        let (done, big) = (replies.handler(job)?, vec![0; job.max_medium().min(4000)]);
        let answer = big.clone();
        let ask = job.register(move |token, message| token.reply(done, &[], &answer[message.payload().len()..]))?;
        // A rank sends 16 kB a round. udp's windows are larger than ibv's buffers, so it takes more to outgrow them.
        let (rounds, bound) = if job.conduit() == farside::Path::Ibv { (1500, 12 << 20) } else { (6000, 32 << 20) };
        let before = resident();
        for round in 0..rounds {
            (0..4).try_for_each(|rank| job.request(rank, ask, &[], if round % 3 == 0 { &big } else { &[] }))?;
        }
        replies.reach(job, 4 * rounds)?;
        let growth = resident().saturating_sub(before);
        assert!(growth < bound, "{growth} bytes");
        Ok(())
    });
}

#[test]
fn messages_and_barriers_work_before_attach() {
    for test in configurations(2) {
        test.run_unjoined(|_| {
            let (job, count) = (farside::Builder::new().connect()?, Count::default());
            job.request(opposite(&job), count.handler(&job)?, &[], &[1; 100])?;
            count.reach(&job, 1)?;
            assert_eq!(code(job.alloc::<u8>(1)), ErrorCode::NotAttached);
            assert_eq!(code(job.segment::<u8>(farside::Segment::FIRST, 0)), ErrorCode::NotAttached);
            job.attach(farside::SegmentSize::Configured)?;
            job.store(job.alloc::<u8>(1)?.on(opposite(&job)).at(0), 1)?;
            job.finalize()
        });
    }
}

#[test]
fn finalize_runs_every_request_and_reply_still_on_its_way() {
    for test in configurations(4) {
        test.run_unjoined(|_| {
            let (job, replies) = (farside::init()?, Count::default());
            let done = replies.handler(&job)?;
            let ask = job.register(move |token, _| token.reply(done, &[], &[]))?;
            (0..2000).try_for_each(|index| job.request(index % 4, ask, &[], &[]))?;
            job.finalize()?;
            assert_eq!(replies.get(), 2000);
            Ok(())
        });
    }
}

#[test]
fn handlers_run_only_where_the_docs_say() {
    everywhere(2, |job| {
        let (count, far) = (Count::default(), job.alloc::<u64>(1)?.on(opposite(job)).at(0));
        let handler = count.handler(job)?;
        let guard = job.defer_handlers();
        job.barrier()?;
        until_sent(job, handler)?;
        job.barrier()?;
        job.poll()?;
        assert_eq!(code(job.request(0, handler, &[], &[])), ErrorCode::InHandler);
        drop(guard);
        std::thread::sleep(Duration::from_millis(30));
        job.store(far, 1)?;
        job.wait(job.start_put(far, &[job.load(far)?])?)?;
        job.flush()?;
        assert_eq!(count.get(), 0);
        count.reach(job, 1)
    });
}

fn until_sent(job: &Job, handler: Handler) -> Result<()> {
    while !job.try_request(opposite(job), handler, &[], &[])? {
        std::thread::yield_now();
    }
    Ok(())
}

#[test]
fn a_handler_thread_answers_while_the_program_computes() {
    everywhere(2, |job| {
        let replies = Count::default();
        let done = replies.handler(job)?;
        let ask = job.register(move |token, _| token.reply(done, &[], &[]))?;
        job.start_handler_thread()?;
        for round in 1..=20 {
            job.request(opposite(job), ask, &[], &[])?;
            while replies.get() < round {
                std::thread::sleep(Duration::from_millis(2));
            }
        }
        Ok(())
    });
}

#[test]
fn indices_count_down_from_255_around_those_that_are_taken() {
    everywhere(1, |job| {
        assert_eq!(job.register_at(Handler::at(254), |_, _| Ok(()))?.index(), 254);
        assert_eq!(code(job.register_at(Handler::at(254), |_, _| Ok(()))), ErrorCode::HandlerTaken);
        for index in (1..=255).rev().filter(|&index| index != 254) {
            assert_eq!(job.register(|_, _| Ok(()))?.index(), index);
        }
        assert_eq!(code(job.register(|_, _| Ok(()))), ErrorCode::HandlerTaken);
        Ok(())
    });
}

#[test]
fn attach_completes_while_replies_wait_for_room() {
    everywhere(2, |job| {
        let replies = Count::default();
        let (done, big) = (replies.handler(job)?, vec![0; job.max_medium()]);
        let ask = job.register(move |token, _| token.reply(done, &[], &big))?;
        let expected = if job.rank() == 0 { 60 } else { 0 };
        (0..expected).try_for_each(|_| job.request(1, ask, &[], &[]))?;
        std::thread::sleep(Duration::from_millis(2 * expected as u64));
        job.attach(farside::SegmentSize::Bytes(4096))?;
        replies.reach(job, expected)
    });
}

#[test]
fn a_lone_senders_long_request_that_is_refused_has_sent_nothing() {
    const LENGTH: usize = 1 << 20;
    everywhere(2, |job| {
        let (arrived, memory) = (Count::default(), job.alloc::<u8>(LENGTH)?);
        let (count, far) = (arrived.handler(job)?, memory.on(1));
        job.barrier()?;
        for stamp in (1..=12).filter(|_| job.rank() == 0) {
            while !job.try_request_long(far, count, &[], &vec![stamp; LENGTH])? {
                job.flush()?;
                assert_eq!(job.load(far.at(0))?, stamp - 1);
            }
        }
        job.quiesce()?;
        assert_eq!(arrived.get(), 12 * job.rank());
        Ok(())
    });
}
