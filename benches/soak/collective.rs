//! The soak's collective steps. All ranks draw the same random numbers, so each knows what every other gives.

use farside::ops::Sum;
use farside::{Job, Result, Signal, Symmetric, Team};
use fastrand::Rng;

use crate::data::{LONGEST, any_offset, any_size, check, piece};

pub struct Collectives<'job> {
    job: &'job Job,
    rng: Rng,
    /// The number of the latest step that has put to this rank with a signal.
    arrived: Symmetric<u64>,
    pub steps: u64,
}

impl<'job> Collectives<'job> {
    pub fn new(job: &'job Job, rng: Rng) -> Result<Collectives<'job>> {
        Ok(Collectives { job, rng, arrived: job.alloc(1)?, steps: 0 })
    }

    pub fn step(&mut self) -> Result<()> {
        self.steps += 1;
        // Teams of different sizes draw different amounts.
        let (job, rng) = (self.job, &mut self.rng.fork());
        match rng.u8(..8) {
            0 => job.barrier(),
            1 => job.start_barrier(Some(self.steps))?.wait(),
            2 => self.pass_fresh_memory(rng),
            3 => {
                let colours: Vec<u64> = (0..job.size()).map(|_| rng.u64(..2)).collect();
                let team = job.world().split(colours[job.rank()], -(job.rank() as i64))?;
                let members = (0..job.size()).rev().filter(|&rank| colours[rank] == colours[job.rank()]);
                assert_eq!(team.all_gather_one(job.rank())?, members.collect::<Vec<_>>(), "a team's members");
                exchange(&team, rng)?;
                team.destroy()
            }
            _ => exchange(&job.world(), rng),
        }
    }

    /// Allocates, puts to the next rank with a signal, checks what came from the previous one, and frees.
    fn pass_fresh_memory(&self, rng: &mut Rng) -> Result<()> {
        let (job, offset, length) = (self.job, any_offset(rng), any_size(rng, LONGEST / 2));
        let (rank, next) = (job.rank(), (job.rank() + 1) % job.size());
        let (inbox, mut found) = (job.alloc::<u8>(2 * length)?, vec![1; 2 * length]);
        let (to, word) = (inbox.on(next).slice(..length), self.arrived.on(next).at(0));
        job.put_with_signal(to, piece(offset + next, length), word, Signal::Set(self.steps))?;
        job.wait_for_word(self.arrived.on(rank).at(0), |step| step == self.steps)?;
        job.get(inbox.on(rank), &mut found)?;
        check("a put with a signal", &found[..length], piece(offset + rank, length));
        check("a collective allocation", &found[length..], &vec![0; length]);
        job.free(inbox)
    }
}

/// One collective with data. Member `m` gives the piece that starts `m` bytes after a common offset.
fn exchange(team: &Team<'_>, rng: &mut Rng) -> Result<()> {
    let (rank, size, root) = (team.rank(), team.size(), rng.usize(..team.size()));
    let (offset, length) = (any_offset(rng), any_size(rng, LONGEST / 2 / size));
    let bytes = |member: usize| piece(offset + member, length);
    let numbers = |member| bytes(member).iter().map(|&byte| u32::from(byte)).collect::<Vec<_>>();
    let check_sums = |what, found: &[u32], members: usize| {
        let sum = |index| (0..members).map(|member| u32::from(bytes(member)[index])).sum();
        let expected: Vec<u32> = (0..length).map(sum).collect();
        check(what, bytemuck::cast_slice(found), bytemuck::cast_slice(&expected));
    };
    let mut sums = vec![0; length];
    match rng.u8(..6) {
        0 => {
            let mut data = bytes(rank).to_vec();
            team.broadcast(root, &mut data)?;
            check("a broadcast", &data, bytes(root));
        }
        1 => {
            team.all_reduce(&numbers(rank), &mut sums, Sum)?;
            check_sums("an all-reduce", &sums, size);
        }
        2 => {
            team.scan(&numbers(rank), &mut sums, Sum)?;
            check_sums("a scan", &sums, rank + 1);
        }
        3 => {
            let mut found = vec![0; size * length];
            team.all_gather(bytes(rank), &mut found)?;
            found.chunks(length).enumerate().for_each(|(member, part)| check("an all-gather", part, bytes(member)));
        }
        4 => {
            let mut found = vec![0; size * length];
            team.all_to_all(piece(offset + rank, size * length), &mut found)?;
            for (member, part) in found.chunks(length).enumerate() {
                check("an all-to-all", part, piece(offset + member + rank * length, length));
            }
        }
        _ => {
            let reduction = team.start_all_reduce(numbers(rank), Sum)?;
            let broadcast = team.start_broadcast(root, bytes(rank).to_vec())?;
            check("a non-blocking broadcast", &broadcast.wait()?, bytes(root));
            check_sums("a non-blocking all-reduce", &reduction.wait()?, size);
        }
    }
    Ok(())
}
