//! Making teams, translating their ranks, and destroying them.

use farside::Path;
use farside::ops::Sum;

use crate::collectives::on_every_layout;
use crate::*;

#[test]
fn a_split_orders_by_key_then_by_parent_rank_and_translates_both_ways() {
    on_every_layout(6, |job| {
        let (colour, key) = ([7, u64::MAX, 7, 7, 0, 7][job.rank()], [5, 0, -1, 5, 0, i64::MIN][job.rank()]);
        let team = job.world().split_some((job.rank() != 4).then_some(colour), key)?;
        assert_eq!(team.is_some(), job.rank() != 4);
        let Some(team) = team else { return Ok(()) };
        let members: &[usize] = if colour == 7 { &[5, 2, 0, 3] } else { &[1] };
        assert_eq!((team.size(), members[team.rank()]), (members.len(), job.rank()));
        assert_eq!(team.all_gather_one(job.rank())?, members);
        for rank in 0..8 {
            assert_eq!(team.job_rank(rank).ok(), members.get(rank).copied());
            assert_eq!(team.team_rank(rank), members.iter().position(|&member| member == rank));
        }
        assert_eq!(code(team.job_rank(4)), ErrorCode::NoSuchRank);

        // A child outlives its parent.
        let (half, first) = (team.split(team.rank() as u64 / 2, 0)?, team.rank() / 2 * 2);
        team.destroy()?;
        assert_eq!(half.all_gather_one(job.rank())?, members[first..members.len().min(first + 2)]);
        Ok(())
    });
}

#[test]
fn lists_make_disjoint_teams_and_bad_ones_fail_everywhere() {
    on_every_layout(5, |job| {
        let world = job.world();
        let list: &[usize] = [&[3, 0][..], &[4, 1], &[], &[3, 0], &[4, 1]][job.rank()];
        let team = world.select(list)?;
        assert_eq!(team.map_or(Ok(vec![]), |team| team.all_gather_one(job.rank()))?, list);

        let error = world.select(if job.rank() == 1 { &[1, 0] } else { &[0, 1] }).unwrap_err();
        assert!(error.to_string().starts_with("COLLECTIVE_MISMATCH: rank 0 gave `select` a list of 2"), "{error}");
        assert_eq!(code(world.select(&[1, 1])), ErrorCode::BadArgument);
        let expected = if job.rank() == 2 { ErrorCode::NoSuchRank } else { ErrorCode::CollectiveMismatch };
        assert_eq!(code(world.select(&[0, if job.rank() == 2 { 5 } else { 1 }])), expected);
        world.barrier()
    });
}

#[test]
fn the_team_of_a_host_has_every_rank_that_shares_memory() {
    on_every_layout(4, |job| {
        let host = job.world().split_by_host()?;
        for rank in 0..job.size() {
            assert!(job.path_to(rank)? != Path::Smp || host.team_rank(rank).is_some());
        }
        let hosts = job.world().all_reduce_one(usize::from(host.rank() == 0), Sum)?;
        let expected = std::env::var("FARSIDE_TEST_HOSTS")
            .map_or(1, |hosts| hosts.split(['/', '@']).nth(1).unwrap().parse().unwrap());
        assert_eq!(hosts, expected);
        Ok(())
    });
}

#[test]
fn a_destroyed_team_is_an_error_and_its_unfinished_collectives_finish_first() {
    everywhere(3, |job| {
        let team = job.world().duplicate()?;
        let (clone, pending) = (team.clone(), team.start_all_reduce(vec![1; 3000], Sum)?);
        team.destroy()?;
        assert_eq!(pending.wait()?, [3; 3000]);
        let codes = [code(clone.barrier()), code(team.start_barrier()), code(team.duplicate()), code(team.destroy())];
        assert_eq!(codes, [ErrorCode::TeamDestroyed; 4]);
        assert_eq!((code(team.job_rank(0)), team.team_rank(0)), (ErrorCode::TeamDestroyed, None));
        assert_eq!(code(job.world().destroy()), ErrorCode::BadArgument);
        job.world().barrier()
    });
}

#[test]
fn teams_outnumber_their_shared_memory_and_reuse_it() {
    everywhere(3, |job| {
        let world = job.world();
        // Ranks 0 and 1 run out first, so that some teams mix members with and without shared memory.
        let pairs = (0..4).map(|_| world.select(&[0, 1])).collect::<Result<Vec<_>>>()?;
        let teams = (0..34).map(|_| world.duplicate()).collect::<Result<Vec<_>>>()?;
        for (index, team) in teams.iter().enumerate() {
            let mut data = vec![index; if index == 33 { 100_000 } else { 600 }];
            team.all_reduce_in_place(&mut data, Sum)?;
            assert!(data == vec![3 * index; data.len()]);
        }
        pairs.iter().flatten().chain(&teams).try_for_each(|team| team.destroy())?;
        for round in 0..4 {
            let (team, mut data) = (world.split(0, -(job.rank() as i64))?, vec![round + job.rank(); 600]);
            team.broadcast(0, &mut data)?;
            assert_eq!(data, [round + 2; 600]);
            team.destroy()?;
        }
        Ok(())
    });
}
