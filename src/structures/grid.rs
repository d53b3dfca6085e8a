//! A matrix that is cut into one block for each rank, with halos.

use std::ops::Range;

use bytemuck::Pod;

use super::array::{Layout, OwnedArray};
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::pointer::{GlobalSlice, Symmetric};
use crate::core::sync::Collective;
use crate::core::{Job, Serve, Signal};
use crate::inspect::Reason;

/// Rows, and columns.
type Block = [Range<usize>; 2];

/// A two-dimensional array, of which each rank owns one rectangle. Around that it keeps a *halo*, a border of copies of
/// its neighbours' cells. The rectangle and its halo are one slice, row by row, as [`OwnedArray`]'s part is.
///
/// ```
/// let job = farside::init()?;
/// let mut plate = farside::Grid::<f64>::new(&job, [64, 48], 1)?;
/// let shape = plate.local_shape();
/// let mut cells = ndarray::ArrayViewMut2::from_shape(shape, plate.local_mut()?).unwrap();
/// cells.slice_mut(ndarray::s![1..-1, 1..-1]).fill(20.0);
/// plate.exchange_halos()?;
///
/// let mut corner = [0.0; 4];
/// plate.get_all([62..64, 46..48], &mut corner)?;
/// assert_eq!(corner, [20.0; 4]);
/// plate.free()?;
/// # job.finalize()?;
/// # Ok::<(), farside::Error>(())
/// ```
#[derive(Debug)]
pub struct Grid<'job, T> {
    job: &'job Job,
    cut: Cut,
    cells: OwnedArray<'job, T>,
    /// Two for each of the four sides, since a neighbour may be one exchange ahead.
    inboxes: Symmetric<T>,
    /// For each side, the exchanges whose cells have arrived.
    arrivals: Symmetric<u64>,
    exchanges: u64,
}

/// Where the rectangles lie. Ranks go along the rows of rectangles.
#[derive(Clone, Copy, Debug)]
struct Cut {
    shape: [usize; 2],
    pieces: [usize; 2],
    halo: usize,
}

impl<'job, T: Pod> Grid<'job, T> {
    /// Collective: allocates zeroes for `shape`, which is rows and columns, with a halo that is `halo` cells deep. The
    /// rectangles are as square as the number of ranks allows, and must be no thinner than the halo.
    #[track_caller]
    pub fn new(job: &'job Job, shape: [usize; 2], halo: usize) -> Result<Self> {
        job.voter(Collective::Grid)?.vote(shape.map(|side| side as u64), Serve::permitted())?;
        job.voter(Collective::Halo)?.vote([halo as u64, 0], Serve::permitted())?;
        let cut = Cut::new(shape, halo, job.size()).map_err(|error| job.shared_error(error))?;
        let cells = OwnedArray::new(job, cut.room().saturating_mul(job.size()), Layout::Block)?;
        Ok(Grid { job, cut, cells, inboxes: job.alloc(8 * cut.longest_edge())?, arrivals: job.alloc(8)?, exchanges: 0 })
    }

    /// The rows and the columns that this rank owns.
    pub fn indices(&self) -> [Range<usize>; 2] {
        self.cut.block(self.job.rank())
    }

    /// The rows and columns of [`local`](Grid::local): those that this rank owns, and the halo on both sides.
    pub fn local_shape(&self) -> [usize; 2] {
        self.cut.with_halo(self.job.rank())
    }

    /// This rank's rectangle and its halo. It fails only if a `get_all` or `put_all` has failed.
    pub fn local(&self) -> Result<&[T]> {
        Ok(&self.cells.local()?[..self.local_shape().iter().product()])
    }

    /// The same, to change them.
    pub fn local_mut(&mut self) -> Result<&mut [T]> {
        let length = self.local_shape().iter().product();
        Ok(&mut self.cells.local_mut()?[..length])
    }

    /// Collective: fills the halo from the neighbours, corners included, and waits only for them. Where the halo lies
    /// beyond the grid's edge it is the program's, for boundary values; at a corner there, it gets a neighbour's.
    #[track_caller]
    pub fn exchange_halos(&mut self) -> Result<()> {
        crate::am::require_outside_callbacks("exchange_halos")?;
        self.exchanges += 1;
        // The second step passes on what the first has brought, and so fills the corners.
        for axis in [1, 0] {
            let neighbours = self.cut.neighbours(self.job.rank(), axis);
            let sides = || (0..2).filter_map(|end| Some((end, neighbours[end]?)));
            for (end, rank) in sides() {
                let cells = self.local()?;
                let edge: Vec<T> = self.edge_rows(axis, end, 1).flat_map(|row| &cells[row]).copied().collect();
                let (inbox, arrivals) = self.inbox(rank, axis, 1 - end);
                self.job.start_put_with_signal(inbox, &edge, arrivals.at(0), Signal::Add(1))?;
            }
            self.job.send_held_back()?;
            for (end, _) in sides() {
                let ((mut inbox, arrivals), exchanges) = (self.inbox(self.job.rank(), axis, end), self.exchanges);
                let why = (Reason::Signal(arrivals.offset()), Serve::permitted());
                self.job.await_signal(arrivals.at(0), why, |count| count >= exchanges.div_ceil(2))?;
                for row in self.edge_rows(axis, end, 0) {
                    self.job.get(inbox, &mut self.cells.local_mut()?[row.clone()])?;
                    inbox = inbox.slice(row.len()..);
                }
            }
        }
        Ok(())
    }

    /// Collective: fills `values`, row by row, with a block of the grid. Each rank names its own, which may be empty.
    #[track_caller]
    pub fn get_all(&mut self, block: [Range<usize>; 2], values: &mut [T]) -> Result<()> {
        let (job, runs) = (self.job, self.cut.runs(&block, values.len()));
        self.cells.share(|cells| {
            let mut rest = values;
            job.scope(|scope| {
                let next = |run: &Range<usize>| {
                    cells.get_in(scope, run.start, rest.split_off_mut(..run.len()).unwrap_or_default())
                };
                runs.iter().flatten().try_for_each(next)
            })
        })?;
        runs.map(drop)
    }

    /// Collective: writes `values`, row by row, to a block of the grid. Each rank names its own, which may be empty.
    #[track_caller]
    pub fn put_all(&mut self, block: [Range<usize>; 2], mut values: &[T]) -> Result<()> {
        let runs = self.cut.runs(&block, values.len());
        self.cells.share(|cells| {
            let next = |run: &Range<usize>| {
                cells.start_put(run.start, values.split_off(..run.len()).unwrap_or_default()).map(drop)
            };
            runs.iter().flatten().try_for_each(next)
        })?;
        runs.map(drop)
    }

    /// Collective: frees the grid. One that is only dropped keeps its memory until the job ends.
    #[track_caller]
    pub fn free(self) -> Result<()> {
        self.cells.free().and_then(|()| self.job.free(self.inboxes)).and_then(|()| self.job.free(self.arrivals))
    }

    /// The pieces of the local slice that make up the strip at one `end` of an axis, `depth` halos in from its border.
    fn edge_rows(&self, axis: usize, end: usize, depth: usize) -> impl Iterator<Item = Range<usize>> + use<T> {
        let (shape, halo) = (self.local_shape(), self.cut.halo);
        let first = if end == 0 { depth * halo } else { shape[axis] - (depth + 1) * halo };
        let (strip, width) = (first..first + halo, shape[1]);
        let [rows, columns] = if axis == 0 { [strip, 0..width] } else { [halo..shape[0] - halo, strip] };
        rows.map(move |row| row * width + columns.start..row * width + columns.end)
    }

    /// Where this exchange's cells for one side of `rank` go, and how often that has been filled. Each inbox has its own
    /// count, since two exchanges that different threads make may arrive in either order.
    fn inbox(&self, rank: usize, axis: usize, end: usize) -> (GlobalSlice<T>, GlobalSlice<u64>) {
        let (index, room) = (2 * (2 * axis + end) + self.exchanges as usize % 2, self.cut.longest_edge());
        (self.inboxes.on(rank).slice(index * room..(index + 1) * room), self.arrivals.on(rank).slice(index..))
    }
}

impl Cut {
    fn new(shape: [usize; 2], halo: usize, ranks: usize) -> Result<Cut> {
        let fits = |pieces: &[usize; 2]| (0..2).all(|axis| pieces[axis] == 1 || shape[axis] / pieces[axis] >= halo);
        let choices = (1..=ranks).filter(|&rows| ranks.is_multiple_of(rows)).map(|rows| [rows, ranks / rows]);
        let border = |pieces: &[usize; 2]| (shape[0] / pieces[0]) as u128 + (shape[1] / pieces[1]) as u128;
        let [rows, columns] = shape;
        let is_countable = [rows, columns, halo].iter().all(|&side| side < 1 << 28);
        choices
            .filter(fits)
            .min_by_key(border)
            .filter(|_| is_countable)
            .map(|pieces| Cut { shape, pieces, halo })
            .ok_or_else(|| {
                let summary =
                    format!("a grid of {rows} by {columns} with a halo of {halo} cannot be cut for {ranks} ranks");
                Error::new(ErrorCode::BadArgument, summary)
                    .fix("keep each side under 2^28, and each rank's share no thinner than the halo")
            })
    }

    fn range(self, axis: usize, piece: usize) -> Range<usize> {
        let edge = |piece: usize| piece * self.shape[axis] / self.pieces[axis];
        edge(piece)..edge(piece + 1)
    }

    fn block(self, rank: usize) -> Block {
        [self.range(0, rank / self.pieces[1]), self.range(1, rank % self.pieces[1])]
    }

    fn with_halo(self, rank: usize) -> [usize; 2] {
        self.block(rank).map(|range| range.len() + 2 * self.halo)
    }

    fn largest(self) -> [usize; 2] {
        [0, 1].map(|axis| self.shape[axis].div_ceil(self.pieces[axis]) + 2 * self.halo)
    }

    /// The cells that every rank has room for.
    fn room(self) -> usize {
        self.largest().iter().product::<usize>().max(1)
    }

    fn longest_edge(self) -> usize {
        self.largest()[0].max(self.largest()[1]) * self.halo
    }

    /// The ranks before and after one along an axis.
    fn neighbours(self, rank: usize, axis: usize) -> [Option<usize>; 2] {
        let (piece, step) =
            if axis == 0 { (rank / self.pieces[1], self.pieces[1]) } else { (rank % self.pieces[1], 1) };
        [(piece > 0).then(|| rank - step), (piece + 1 < self.pieces[axis]).then(|| rank + step)]
    }

    /// The indices in the array of all cells that make up a block of `count`, row by row.
    fn runs(self, [rows, columns]: &Block, count: usize) -> Result<Vec<Range<usize>>> {
        if rows.end > self.shape[0] || columns.end > self.shape[1] || rows.len() * columns.len() != count {
            let [height, width] = self.shape;
            let summary =
                format!("rows {rows:?} and columns {columns:?} are not {count} cells of a grid of {height} by {width}");
            return Err(Error::new(ErrorCode::OutOfBounds, summary));
        }
        let overlap = |a: &Range<usize>, b: &Range<usize>| a.start.max(b.start)..a.end.min(b.end);
        let mut runs = Vec::new();
        for band in 0..self.pieces[0] {
            for row in overlap(rows, &self.range(0, band)) {
                for rank in band * self.pieces[1]..(band + 1) * self.pieces[1] {
                    let ([own_rows, own_columns], width) = (self.block(rank), self.with_halo(rank)[1]);
                    let (wanted, row_start) =
                        (overlap(columns, &own_columns), (row - own_rows.start + self.halo) * width);
                    let first = rank * self.room() + row_start + self.halo + wanted.start - own_columns.start;
                    runs.extend((!wanted.is_empty()).then(|| first..first + wanted.len()));
                }
            }
        }
        Ok(runs)
    }
}
