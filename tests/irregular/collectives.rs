//! Collectives of serde values, and of slices whose lengths vary.

use crate::*;

fn text(rank: usize) -> String {
    format!("<{rank}>").repeat([1, 0, 100_000][rank % 3])
}

#[test]
fn values_are_spread_gathered_and_combined_in_order() {
    for ranks in [1, 2, 5] {
        everywhere(ranks, |job| {
            let team = job.world().split(0, -(job.rank() as i64))?;
            let (rank, all): (_, Vec<String>) = (team.rank(), (0..ranks).map(text).collect());
            let join = |lower: String, higher: String| lower + &higher;
            for root in [0, ranks / 2] {
                let mut value = Some(text(rank));
                team.broadcast_value(root, &mut value)?;
                assert!(value == Some(text(root)));
                assert!(team.gather_values(root, &text(rank))? == if rank == root { all.clone() } else { vec![] });
                assert!(team.reduce_values(root, text(rank), join)? == (rank == root).then(|| all.concat()));
            }
            assert!(
                team.all_gather_values(&text(rank))? == all
                    && team.all_reduce_values(text(rank), join)? == all.concat()
            );
            let letters: Vec<_> = (0..ranks).map(|to| (rank, text(to))).collect();
            assert!(team.all_to_all_values(&letters)?.into_iter().eq((0..ranks).map(|from| (from, text(rank)))));
            assert_eq!(
                (team.all_gather_values(&())?.len(), team.reduce_values(0, (), |(), ()| ())?.is_some()),
                (ranks, rank == 0)
            );
            Ok(())
        });
    }
}

#[test]
fn slices_of_varying_lengths_are_gathered_and_scattered() {
    everywhere(5, |job| {
        let (world, part) = (job.world(), |rank: usize| vec![rank as u32; [3, 0, 90_000][rank % 3]]);
        let (own, counts) = (part(job.rank()), Vec::from_iter((0..5).map(|rank| part(rank).len())));
        let all = ((0..5).flat_map(part).collect::<Vec<_>>(), counts);
        assert!(world.all_gather_varying(&own)? == all);
        let gathered = world.gather_varying(3, &own)?;
        assert!(gathered == if job.rank() == 3 { all } else { Default::default() });
        assert!(world.scatter_varying(3, &gathered.0, &gathered.1)? == own);
        Ok(())
    });
}

#[test]
fn one_members_mistake_is_an_error_on_all_and_leaves_the_team_usable() {
    everywhere(3, |job| {
        let (world, is_odd) = (job.world(), job.rank() == 1);
        let outcome =
            if is_odd { world.all_gather_values(&0_u8).map(drop) } else { world.all_gather_values(&false).map(drop) };
        expect_located(outcome, ErrorCode::CollectiveMismatch);
        expect_located(world.gather_values(0, &Odd(if is_odd { 2 } else { 0 })), ErrorCode::BadValue);
        expect_located(world.all_gather_values(&Odd(is_odd.into())), ErrorCode::BadValue);
        expect_located(world.all_reduce_values(Odd(is_odd.into()), |first, _| first), ErrorCode::BadValue);
        expect_located(world.all_reduce_values(0, |_, _| panic!("this panic is expected")), ErrorCode::HandlerPanicked);
        expect(world.all_to_all_values(&vec![0; if is_odd { 2 } else { 3 }]), ErrorCode::BadArgument);
        expect(world.reduce_values(3, 0, i32::max), ErrorCode::NoSuchRank);
        assert!(world.broadcast_value(3, &mut 0).is_err() && world.gather_varying(job.rank(), &[0]).is_err());
        assert!(world.scatter_varying(1, &[0; 4], &[1, 1, 1]).is_err());
        let outcome = if is_odd {
            world.all_gather_varying(&[0_u8]).map(drop)
        } else {
            world.all_gather_varying(&[0_u16]).map(drop)
        };
        expect(outcome, ErrorCode::CollectiveMismatch);
        assert_eq!(world.all_reduce_values(job.rank(), usize::max)?, 2);
        Ok(())
    });
}
