//! Passes each rank's block of numbers once around a ring, with puts: `farside run -n 4 ring`.

const LENGTH: usize = 1000;

fn block_of(rank: usize) -> Vec<usize> {
    (rank * LENGTH..(rank + 1) * LENGTH).collect()
}

fn main() -> farside::Result<()> {
    let job = farside::init()?;
    let (rank, size) = (job.rank(), job.size());
    let inbox = job.alloc::<usize>(LENGTH)?;

    let mut block = block_of(rank);
    for step in 1..=size {
        // The next rank takes no part in the put. It learns from the barrier that the data is there.
        job.put(inbox.on((rank + 1) % size), &block)?;
        job.barrier()?;
        job.get(inbox.on(rank), &mut block)?;
        assert_eq!(block, block_of((rank + size - step) % size));
        // Nobody may overwrite an inbox before its owner has read it.
        job.barrier()?;
    }

    println!("rank {rank} has its own block back");
    job.finalize()
}
