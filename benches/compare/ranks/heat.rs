//! Heat on a plate with cold edges, as in `c/programs.h`. Each of two ranks has a strip of rows, and a halo that copies
//! the other's nearest row.

use std::f64::consts::PI;

use farside::{Job, Result, Signal};

use super::timing::mean_nanoseconds;

const ROWS: usize = 32;
const COLUMNS: usize = 128;
const ACROSS: f64 = PI / (COLUMNS + 1) as f64;
const DOWN: f64 = PI / (2 * ROWS + 1) as f64;

type Strip = [[f64; COLUMNS + 2]; ROWS + 2];

/// Nanoseconds for a step.
pub fn step_time(job: &Job) -> Result<f64> {
    let (rank, peer) = (job.rank(), 1 - job.rank());
    let (edge, halo) = if rank == 0 { (ROWS, ROWS + 1) } else { (1, 0) };
    // The neighbour can be one step ahead, so there is an inbox for even steps and one for odd.
    let (inboxes, rows_sent) = (job.alloc::<f64>(2 * COLUMNS)?, job.alloc::<u64>(1)?);
    let inbox = |rank: usize, step: u64| inboxes.on(rank).slice(step as usize % 2 * COLUMNS..).slice(..COLUMNS);
    // One arch of a sine in each direction keeps its shape, and shrinks by a known factor at each step.
    let arch = |row: usize, column: usize| (DOWN * (rank * ROWS + row) as f64).sin() * (ACROSS * column as f64).sin();
    let [mut now, mut next]: [Box<Strip>; 2] = std::array::from_fn(|_| Box::new([[0.0; COLUMNS + 2]; ROWS + 2]));
    cells().for_each(|(row, column)| now[row][column] = arch(row, column));

    let mut step = 0;
    let time = mean_nanoseconds(job, |count| {
        for _ in 0..count {
            step += 1;
            let row = &now[edge][1..=COLUMNS];
            job.start_put_with_signal(inbox(peer, step), row, rows_sent.on(peer).at(0), Signal::Add(1))?;
            job.wait_for_word(rows_sent.on(rank).at(0), |sent| sent >= step)?;
            job.get(inbox(rank, step), &mut now[halo][1..=COLUMNS])?;
            relax(&mut next, &now);
            std::mem::swap(&mut now, &mut next);
        }
        job.barrier()
    })?;

    let shrunk = ((ACROSS.cos() + DOWN.cos()) / 2.0).powf(step as f64);
    let is_right = |(row, column): (usize, usize)| (now[row][column] / shrunk - arch(row, column)).abs() < 1e-8;
    assert!(cells().all(is_right), "the plate is wrong");
    Ok(time)
}

fn cells() -> impl Iterator<Item = (usize, usize)> {
    (1..=ROWS).flat_map(|row| (1..=COLUMNS).map(move |column| (row, column)))
}

fn relax(to: &mut Strip, from: &Strip) {
    for (to, rows) in to[1..].iter_mut().zip(from.windows(3)) {
        for column in 1..COLUMNS + 1 {
            to[column] = (rows[1][column - 1] + rows[1][column + 1] + rows[0][column] + rows[2][column]) / 4.0;
        }
    }
}
