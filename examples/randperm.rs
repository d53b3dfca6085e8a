//! A random permutation, made by throwing darts: `randperm`.
//!
//! Each number is thrown at a random bucket, where a fetching atomic gives it a slot. Each rank then shuffles its own.

use farside::{AtomicOp, Layout, OwnedArray};

const LENGTH: usize = 20_000;

fn main() -> farside::Result<()> {
    farside::start_ranks(4)?;
    let job = farside::init()?;
    let (rank, size, mut random) = (job.rank(), job.size(), fastrand::Rng::with_seed(job.rank() as u64));

    // There is one bucket on each rank, with room to spare.
    let room = 2 * LENGTH / size + 100;
    let fill = job.alloc_array::<u64>(size, Layout::Block)?;
    let mut buckets = OwnedArray::<usize>::new(&job, size * room, Layout::Block)?;

    let darts: Vec<usize> = (rank..LENGTH).step_by(size).collect();
    let throws: Vec<(usize, u64)> = darts.iter().map(|_| (random.usize(..size), 1)).collect();
    let slots = fill.fetch_update(job.atomics(), AtomicOp::Add, &throws)?;
    let places: Vec<usize> =
        throws.iter().zip(slots).map(|(&(bucket, _), slot)| bucket * room + slot as usize).collect();
    buckets.share(|all| all.scatter(&places, &darts))?;

    let mine = &mut buckets.local_mut()?[..fill.load(rank)? as usize];
    random.shuffle(mine);

    let (mut permutation, _) = job.world().gather_varying(0, mine)?;
    if rank == 0 {
        let fixed = permutation.iter().enumerate().filter(|&(place, &number)| place == number).count();
        permutation.sort_unstable();
        assert!(permutation.into_iter().eq(0..LENGTH) && fixed < 20);
        println!("each of {LENGTH} numbers is there once");
    }
    buckets.free().and_then(|()| fill.free())?;
    job.finalize()
}
