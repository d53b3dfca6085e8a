//! The readings of a run, and the JSON file that keeps them.

use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::probe::{Failure, Outcome};
use super::rows::Row;
use super::samples::Samples;

/// What one probe read.
#[derive(Serialize, Deserialize)]
pub struct Figure {
    pub label: String,
    pub samples: Outcome<Samples>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    pub title: String,
    pub rows: Vec<Row<Figure>>,
}

impl Report {
    pub fn load(file: &Path) -> Result<Report, String> {
        let fail = |why: &dyn std::fmt::Display| format!("cannot load {}: {why}", file.display());
        let report: Report =
            serde_json::from_slice(&fs::read(file).map_err(|cause| fail(&cause))?).map_err(|cause| fail(&cause))?;
        let is_empty = report.figures().any(|figure| figure.samples.as_ref().is_ok_and(|samples| samples.0.is_empty()));
        if is_empty { Err(fail(&"a figure has no readings")) } else { Ok(report) }
    }

    pub fn save(&self, file: &Path) -> Result<(), String> {
        let text = serde_json::to_string(self).expect("a report is plain data");
        fs::write(file, text + "\n").map_err(|cause| format!("cannot save {}: {cause}", file.display()))
    }

    /// Adds the rows of `later`, which replace any of the same name.
    pub fn merge(&mut self, later: Report) {
        self.title = later.title;
        for row in later.rows {
            match self.rows.iter_mut().find(|earlier| earlier.name == row.name) {
                Some(earlier) => *earlier = row,
                None => self.rows.push(row),
            }
        }
    }

    pub fn is_broken(&self) -> bool {
        self.figures().any(|figure| matches!(figure.samples, Err(Failure::Broken(_))))
    }

    fn figures(&self) -> impl Iterator<Item = &Figure> {
        self.rows.iter().flat_map(Row::all_figures)
    }
}
