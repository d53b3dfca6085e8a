//! Heat spreading over a plate with cold edges. Each rank has a strip of columns: `farside run -n 4 heat`.

use std::f64::consts::PI;

use farside::ops::Max;
use farside::{Dimension, Pattern, Signal};

const ROWS: usize = 64;
/// A rank's own columns. One more on each side is its halo: a copy of the neighbour's edge.
const COLUMNS: usize = 32;
const WIDTH: usize = COLUMNS + 2;
const STEPS: u64 = 100;

/// A column of the strip here, and adjacent elements there.
const COLUMN: Pattern<'_> =
    Pattern::Strided(&[Dimension { count: ROWS, local_stride: WIDTH as isize, remote_stride: 1 }]);

fn cells() -> impl Iterator<Item = usize> {
    (1..=ROWS).flat_map(|row| (1..=COLUMNS).map(move |column| row * WIDTH + column))
}

fn main() -> farside::Result<()> {
    let job = farside::init()?;
    let (rank, size) = (job.rank(), job.size());
    // A neighbour can be one step ahead, so each side has an inbox for even steps and one for odd.
    let (inboxes, steps_done) = (job.alloc::<f64>(4 * ROWS)?, job.alloc::<u64>(2)?);
    let inbox = |rank: usize, side: usize, step: u64| inboxes.on(rank).slice((2 * side + step as usize % 2) * ROWS..);
    // For the left side and the right: the neighbour, the top of this rank's edge, and the top of its halo.
    let sides = [(rank.wrapping_sub(1), WIDTH + 1, WIDTH), (rank + 1, WIDTH + COLUMNS, WIDTH + COLUMNS + 1)];
    let sides = || sides.into_iter().enumerate().filter(|&(_, (neighbour, ..))| neighbour < size);

    // One arch of a sine in each direction keeps its shape, and shrinks by a known factor at each step.
    let (across, down) = (PI / (size * COLUMNS + 1) as f64, PI / (ROWS + 1) as f64);
    let arch =
        |cell: usize| (across * (rank * COLUMNS + cell % WIDTH) as f64).sin() * (down * (cell / WIDTH) as f64).sin();
    let (mut now, mut next) = (vec![0.0; (ROWS + 2) * WIDTH], vec![0.0; (ROWS + 2) * WIDTH]);
    cells().for_each(|cell| now[cell] = arch(cell));

    for step in 1..=STEPS {
        for (side, (neighbour, edge, _)) in sides() {
            job.put_pattern(inbox(neighbour, 1 - side, step), &now[edge..], COLUMN)?;
            job.start_signal(steps_done.on(neighbour).at(1 - side), Signal::Add(1))?;
        }
        for (side, (_, _, halo)) in sides() {
            job.wait_for_word(steps_done.on(rank).at(side), |done| done >= step)?;
            job.get_pattern(inbox(rank, side, step), &mut now[halo..], COLUMN)?;
        }
        cells().for_each(|cell| {
            next[cell] = (now[cell - 1] + now[cell + 1] + now[cell - WIDTH] + now[cell + WIDTH]) / 4.0
        });
        (now, next) = (next, now);
    }

    let shrunk = ((across.cos() + down.cos()) / 2.0).powi(STEPS as i32);
    let error = cells().map(|cell| (now[cell] - shrunk * arch(cell)).abs()).fold(0.0, f64::max);
    assert!(job.world().all_reduce_one(error, Max)? < 1e-12);
    if rank == 0 {
        println!("{STEPS} steps match the exact solution, and leave {shrunk:.3} of the heat");
    }
    job.finalize()
}
