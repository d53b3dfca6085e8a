//! Every rank says hello, and rank 0 checks that all were there: `farside run -n 4 hello`.

fn main() -> farside::Result<()> {
    let job = farside::init()?;
    println!("hello from rank {} of {}", job.rank(), job.size());

    // Allocation is collective, and gives every rank the same place in its own segment. Only rank 0's is used here.
    let roll = job.alloc::<usize>(job.size())?.on(0);
    job.store(roll.at(job.rank()), job.rank())?;
    job.barrier()?;

    if job.rank() == 0 {
        let mut present = vec![usize::MAX; job.size()];
        job.get(roll, &mut present)?;
        assert!(present.into_iter().eq(0..job.size()));
    }
    job.finalize()
}
