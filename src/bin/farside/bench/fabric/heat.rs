//! Lays a survey out as a grid of senders by receivers, for the terminal and the plot.

use super::survey::{Figure, Survey, quantile};

/// A figure's grade is the number of these fractions of the typical figure that it falls short of.
pub const GRADES: [f64; 4] = [0.85, 0.7, 0.5, 0.25];

pub struct HeatMap {
    /// How many ends share a row or a column. A cell shows the worst of its figures.
    pub group: usize,
    /// The name of each column's first end.
    pub columns: Vec<String>,
    /// Each sender, and last the totals of many-to-one.
    pub rows: Vec<(String, Vec<Option<Cell>>)>,
}

#[derive(Clone, Copy)]
pub struct Cell {
    pub value: f64,
    pub grade: usize,
    pub is_slow: bool,
}

impl HeatMap {
    pub fn new(survey: &Survey, most_columns: usize) -> HeatMap {
        let group = survey.ends.len().div_ceil(most_columns);
        let columns: Vec<String> = survey.ends.iter().step_by(group).cloned().collect();
        let has_totals = survey.figures.iter().any(|figure| figure.from.is_none());
        let names = columns.iter().cloned().chain(has_totals.then(|| "all".into()));
        let mut rows: Vec<_> = names.map(|name| (name, vec![None::<Cell>; columns.len()])).collect();
        let shares = || survey.figures.iter().filter(|figure| !survey.judges(figure)).map(|figure| figure.value);
        let typical_share = if has_totals { quantile(shares(), 0.5) } else { 0.0 };
        for figure @ &Figure { from, to, value } in &survey.figures {
            let merit = survey.merit(value, if survey.judges(figure) { survey.typical } else { typical_share });
            let grade = GRADES.iter().filter(|&&bound| merit < bound).count();
            let cell = &mut rows[from.map_or(columns.len(), |from| from / group)].1[to / group];
            if cell.is_none_or(|cell| survey.merit(value, cell.value) < 1.0) {
                *cell = Some(Cell { value, grade, is_slow: survey.is_slow(figure) });
            }
        }
        HeatMap { group, columns, rows }
    }

    /// What the rows and columns stand for.
    pub fn caption(&self) -> String {
        match self.group {
            1 => "Rows send to columns.".into(),
            group => format!("Rows send to columns, {group} to each from the one named; a cell shows its worst pair."),
        }
    }
}

/// The range of each grade, in words.
pub fn legend() -> [String; 5] {
    std::array::from_fn(|grade| match grade {
        0 => format!("{}% or more", GRADES[0] * 100.0),
        _ => format!("under {}%", GRADES[grade - 1] * 100.0),
    })
}
