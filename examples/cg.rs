//! Conjugate gradients on a sparse matrix, with ndarray working in place on each rank's part of a vector: `cg`.

use farside::ops::{Max, Sum};
use farside::{Layout, OwnedArray};
use ndarray::{Array1, ArrayView1, ArrayViewMut1};

const SIDE: usize = 30;
const UNKNOWNS: usize = SIDE * SIDE;

/// A row of the Laplacian on a square, as columns and values.
fn row(index: usize) -> Vec<(usize, f64)> {
    let (y, x) = (index / SIDE, index % SIDE);
    let around = [(y.wrapping_sub(1), x), (y + 1, x), (y, x.wrapping_sub(1)), (y, x + 1)];
    let inside = around.into_iter().filter(|&(y, x)| y < SIDE && x < SIDE);
    inside.map(|(y, x)| (y * SIDE + x, -1.0)).chain([(index, 4.0)]).collect()
}

fn solution(index: usize) -> f64 {
    (index as f64).sin()
}

fn main() -> farside::Result<()> {
    farside::start_ranks(4)?;
    let job = farside::init()?;
    let dot = |a: ArrayView1<f64>, b: ArrayView1<f64>| job.world().all_reduce_one(a.dot(&b), Sum);

    // Only the direction is read by other ranks, so the other vectors are ordinary ones.
    let mut direction = OwnedArray::<f64>::new(&job, UNKNOWNS, Layout::Block)?;
    let rows: Vec<_> = direction.indices().map(row).collect();
    let columns: Vec<usize> = rows.iter().flatten().map(|&(column, _)| column).collect();
    let multiply = |gathered: &[f64]| -> Array1<f64> {
        let mut values = gathered.iter();
        rows.iter().map(|row| row.iter().zip(&mut values).map(|((_, entry), value)| entry * value).sum()).collect()
    };

    let mut gathered: Vec<f64> = columns.iter().copied().map(solution).collect();
    let (mut x, mut residual) = (Array1::zeros(rows.len()), multiply(&gathered));
    let (mut norm, mut steps) = (dot(residual.view(), residual.view())?, 0);
    ArrayViewMut1::from(direction.local_mut()?).assign(&residual);
    while norm > 1e-20 {
        direction.share(|all| all.gather(&columns, &mut gathered))?;
        let (mut p, product) = (ArrayViewMut1::from(direction.local_mut()?), multiply(&gathered));
        let length = norm / dot(p.view(), product.view())?;
        x.scaled_add(length, &p);
        residual.scaled_add(-length, &product);
        let before = std::mem::replace(&mut norm, dot(residual.view(), residual.view())?);
        p.zip_mut_with(&residual, |p, r| *p = r + norm / before * *p);
        steps += 1;
    }

    let error = direction.indices().zip(&x).map(|(index, x)| (x - solution(index)).abs()).fold(0.0, f64::max);
    assert!(job.world().all_reduce_one(error, Max)? < 1e-8);
    if job.rank() == 0 {
        println!("{UNKNOWNS} unknowns are right after {steps} steps");
    }
    direction.free()?;
    job.finalize()
}
