//! Runs farside beside MPI in one process. MPI starts first and lends its all-gather, and rank 0's puts complete while
//! their targets sit in `MPI_Barrier`.
//!
//! ```sh
//! mpirun -n 4 beside_mpi                         # Open MPI
//! mpiexec.hydra -n 4 beside_mpi libmpich.so.12   # MPICH
//! ```

mod mpi;

use std::error::Error;

use mpi::Mpi;

const WORDS: usize = 100_000;

fn main() -> Result<(), Box<dyn Error>> {
    let mpi = Mpi::init(&std::env::args().nth(1).unwrap_or("libmpi.so.40".into()))?;
    let job = farside::Builder::new().init_with(mpi.rank(), mpi.size(), |mine, all| mpi.all_gather(mine, all))?;
    let inbox = job.alloc::<u64>(WORDS)?;

    if job.rank() == 0 {
        for rank in 0..job.size() {
            job.put(inbox.on(rank), &vec![rank as u64 + 1; WORDS])?;
        }
    }
    // The other ranks go straight in, and cannot leave before rank 0's puts have completed.
    mpi.barrier();

    let mut words = vec![0; WORDS];
    job.get(inbox.on(job.rank()), &mut words)?;
    assert!(words.iter().all(|&word| word == job.rank() as u64 + 1));
    println!("rank {} of {} got its data over {} while in MPI_Barrier", job.rank(), job.size(), job.path_to(0)?);

    job.finalize()?;
    mpi.finalize();
    Ok(())
}
