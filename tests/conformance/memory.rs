//! Segments and allocation.

use farside::{Builder, Segment, SegmentSize};

use crate::*;

#[test]
fn segments_may_differ_in_size_and_an_allocation_fails_on_all_ranks_or_none() {
    for test in configurations(4) {
        test.run_unjoined(|rank| {
            let size = |rank: usize| [100_000, 50_001, 4096, 200_000][rank];
            let job = Builder::new().set("FARSIDE_SEGMENT_SIZE", size(rank)).init()?;
            for peer in 0..4 {
                let whole = job.segment::<u8>(Segment::FIRST, peer)?;
                assert_eq!(whole.len(), size(peer));
                job.store(whole.at(size(peer) - 1 - rank), 1)?;
            }
            let error = job.alloc::<u8>(5000).unwrap_err();
            assert_eq!(error.code(), ErrorCode::SegmentFull);
            assert!(
                error.to_string().contains("rank 2's segment") && error.to_string().contains("FARSIDE_SEGMENT_SIZE")
            );
            assert_eq!(job.alloc::<u8>(4096)?.on(0).offset(), 0);
            job.finalize()
        });
    }
}

#[test]
fn further_segments_are_separate_and_may_be_empty() {
    everywhere(2, |job| {
        let first = job.alloc::<u64>(1)?.on(opposite(job)).at(0);
        assert_eq!(code(job.attach(SegmentSize::Bytes(usize::MAX))), ErrorCode::SegmentTooLarge);
        let second = job.attach(SegmentSize::Bytes(4096 * job.rank()))?;
        assert_eq!(job.segment::<u64>(second, 0)?.len(), 0);
        job.store(first, 1)?;
        job.store(job.segment::<u64>(second, 1)?.at(job.rank()), 2)?;
        job.barrier()?;
        assert_eq!((job.load(first)?, job.load(job.segment::<u64>(second, 1)?.at(1 - job.rank()))?), (1, 2));
        Ok(())
    });
}

#[test]
fn local_allocations_travel_as_data_and_leave_collective_offsets_alone() {
    everywhere(2, |job| {
        let mine = job.alloc_local::<u8>(1000 + 5000 * job.rank())?;
        job.put(mine, &pattern(job.rank(), mine.len()))?;
        let directory = job.alloc::<GlobalSlice<u8>>(1)?;
        job.store(directory.on(opposite(job)).at(0), mine)?;
        job.barrier()?;
        let theirs = job.load(directory.on(job.rank()).at(0))?;
        assert!(fetch(job, theirs)? == pattern(opposite(job), 1000 + 5000 * opposite(job)));
        assert_eq!(code(job.free_local(theirs)), ErrorCode::BadFree);
        job.barrier()?;
        job.free_local(mine)?;
        assert_eq!(code(job.free_local(mine)), ErrorCode::BadFree);
        Ok(())
    });
}

#[test]
fn freed_memory_comes_back_as_zeroes_even_with_puts_under_way() {
    everywhere(2, |job| {
        for _ in 0..3 {
            let most = job.alloc::<u8>(4 << 20)?;
            assert!(fetch(job, most.on(opposite(job)).slice(..300_000))?.iter().all(|&byte| byte == 0));
            job.start_put(most.on(opposite(job)), &vec![1; 300_000])?;
            job.free(most)?;
            assert_eq!(code(job.free(most)), ErrorCode::BadFree);
        }
        Ok(())
    });
}
