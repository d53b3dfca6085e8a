//! Draws the sweep: for each operation, both libraries' times against the size.

use std::error::Error;
use std::path::Path;

use plotters::prelude::*;

use crate::common::{C, GASNET, Report, Unit};
use crate::plots::{OURS_IN_C, PEER};
use crate::probes::Conduit;
use crate::sweep::{OPERATIONS, row_name, size_name, sizes};

/// Leaves out a conduit whose sweep was not measured.
pub fn draw(report: &Report, folder: &Path) -> Result<(), Box<dyn Error>> {
    for conduit in [Conduit::Smp, Conduit::Udp] {
        let curves = |operation| [C, GASNET].map(|label| curve(report, conduit, operation, label));
        let mut panels = OPERATIONS.map(|operation| (operation, curves(operation))).to_vec();
        panels.retain(|(_, [ours, _])| !ours.is_empty());
        if panels.is_empty() {
            continue;
        }
        let file = folder.join(format!("sweep-{}.svg", conduit.name()));
        let area = SVGBackend::new(&file, (1000, 720)).into_drawing_area();
        area.fill(&WHITE)?;
        let title = format!("Time by size on {}, from C: farside in blue, GASNet in orange", conduit.name());
        let places = area.titled(&title, ("sans-serif", 20))?.split_evenly((3, 4));
        for ((operation, curves), place) in panels.into_iter().zip(places) {
            let times = || curves.iter().flatten().map(|&(_, time)| time);
            let (least, most) = (times().fold(f64::MAX, f64::min), times().fold(0.0, f64::max));
            let powers = 3..sizes(operation).last().map_or(3, |bytes| bytes.ilog2());
            let mut chart = (ChartBuilder::on(&place).caption(operation, ("sans-serif", 16)).margin(10))
                .x_label_area_size(20)
                .y_label_area_size(52)
                .build_cartesian_2d(powers, (least / 1.2..most * 1.2).log_scale())?;
            (chart.configure_mesh().max_light_lines(1).light_line_style(TRANSPARENT).x_labels(5).y_labels(5))
                .x_label_formatter(&|&power| size_name(1 << power))
                .y_label_formatter(&|&time| Unit::Nanoseconds.show(time))
                .draw()?;
            for (curve, colour) in curves.into_iter().zip([OURS_IN_C, PEER]) {
                chart.draw_series(LineSeries::new(curve, colour.stroke_width(2)))?;
            }
        }
        area.present()?;
    }
    Ok(())
}

/// Each size as a power of two, with its median time.
fn curve(report: &Report, conduit: Conduit, operation: &str, label: &str) -> Vec<(u32, f64)> {
    let point = |bytes: usize| {
        let row = report.rows.iter().find(|row| row.name == row_name(conduit, operation, bytes))?;
        Some((bytes.ilog2(), row.figures().find(|figure| figure.label == label)?.samples.as_ref().ok()?.median()))
    };
    sizes(operation).filter_map(point).collect()
}
