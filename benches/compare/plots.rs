//! Draws chosen rows as panels of bars: one bar for each contender, from zero to its median.

use std::error::Error;
use std::path::Path;

use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::common::{BARE, C, Figure, GASNET, OPEN_MPI, RUST, Report, Row, Samples, UCX};

/// A row, and the heading of its panel.
type Panel = (&'static str, &'static str);

const PLOTS: [(&str, &str, [Panel; 6]); 3] = [
    (
        "smp.svg",
        "Shared memory, two ranks",
        [
            ("smp-put-8B", "8-byte put"),
            ("smp-am-round-trip", "Message round trip"),
            ("smp-am-rate", "Short messages"),
            ("smp-put-64MiB", "64 MiB put"),
            ("smp-barrier", "Barrier"),
            ("smp-allreduce-8B", "8-byte all-reduce"),
        ],
    ),
    (
        "udp.svg",
        "Loopback, two ranks: UDP, or TCP for UCX and Open MPI",
        [
            ("udp-put-8B", "8-byte put"),
            ("udp-am-round-trip", "Message round trip"),
            ("udp-put-rate", "Non-blocking 8-byte puts"),
            ("udp-put-1MiB-mtu1500", "1 MiB put at MTU 1500"),
            ("udp-barrier", "Barrier"),
            ("udp-allreduce-8B", "8-byte all-reduce"),
        ],
    ),
    (
        "programs.svg",
        "Whole programs, two ranks",
        [
            ("smp-gups-one-sided", "GUPS by atomics, shared memory"),
            ("smp-gups-batched", "GUPS by messages, shared memory"),
            ("smp-heat", "Stencil step, shared memory"),
            ("udp-gups-one-sided", "GUPS by atomics, loopback"),
            ("udp-gups-batched", "GUPS by messages, loopback"),
            ("udp-heat", "Stencil step, loopback"),
        ],
    ),
];

const INK: RGBColor = RGBColor(30, 30, 30);
const FAINT: RGBColor = RGBColor(105, 105, 105);
pub const OURS_IN_C: RGBColor = RGBColor(86, 180, 233);
pub const PEER: RGBColor = RGBColor(230, 159, 0);
const CONTENDERS: [(&str, RGBColor); 6] = [
    (RUST, RGBColor(0, 114, 178)),
    (C, OURS_IN_C),
    (GASNET, PEER),
    (UCX, PEER),
    (OPEN_MPI, PEER),
    (BARE, RGBColor(175, 175, 175)),
];

// In pixels.
const MARGIN: i32 = 14;
const HEADER: i32 = 56;
const PANEL_WIDTH: i32 = 290;
const PANEL_HEADER: i32 = 38;
const LINE: i32 = 18;
const LABEL_WIDTH: i32 = 90;
const LONGEST_BAR: i32 = 115;
const COLUMNS: usize = 3;

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn = Result<(), Box<dyn Error>>;

struct Bar<'a> {
    name: &'static str,
    colour: RGBColor,
    samples: &'a Samples,
}

/// Leaves out the panels whose rows were not measured, and the files that would have none.
pub fn draw(report: &Report, folder: &Path) -> Drawn {
    std::fs::create_dir_all(folder)?;
    for (file, title, panels) in PLOTS {
        let find = |(name, heading): Panel| Some((report.rows.iter().find(|row| row.name == name)?, heading));
        let panels: Vec<_> = panels.into_iter().filter_map(find).collect();
        if !panels.is_empty() {
            draw_plot(&folder.join(file), title, &panels)?;
        }
    }
    Ok(())
}

fn draw_plot(file: &Path, title: &str, panels: &[(&Row<Figure>, &str)]) -> Drawn {
    let height = |shelf: &[(&Row<Figure>, &str)]| {
        PANEL_HEADER + LINE * shelf.iter().map(|(row, _)| bars(row).len() as i32).max().unwrap_or(0) + MARGIN
    };
    let size = (MARGIN + PANEL_WIDTH * COLUMNS as i32, HEADER + panels.chunks(COLUMNS).map(height).sum::<i32>());
    let area = SVGBackend::new(file, (size.0 as u32, size.1 as u32)).into_drawing_area();
    area.fill(&WHITE)?;
    write(&area, title, (MARGIN, 18), 20, INK)?;
    let key =
        "Bars are medians, and lines join the quartiles. A peer that was run in several ways is shown at its best.";
    write(&area, key, (MARGIN, 38), 14, FAINT)?;
    let mut top = HEADER;
    for shelf in panels.chunks(COLUMNS) {
        for (column, (row, heading)) in (0..).zip(shelf) {
            draw_panel(&area, (MARGIN + PANEL_WIDTH * column, top), row, heading)?;
        }
        top += height(shelf);
    }
    Ok(area.present()?)
}

fn draw_panel(area: &Area<'_>, (left, top): (i32, i32), row: &Row<Figure>, heading: &str) -> Drawn {
    write(area, heading, (left, top + 9), 17, INK)?;
    let sense = if row.unit.is_rate() { "rate: longer is better" } else { "time: shorter is better" };
    write(area, sense, (left, top + 25), 14, FAINT)?;
    let bars = bars(row);
    let greatest = bars.iter().map(|bar| bar.samples.quantile(0.75)).fold(0.0, f64::max);
    let x = |value: f64| left + LABEL_WIDTH + (value / greatest * f64::from(LONGEST_BAR)).ceil() as i32;
    for (line, Bar { name, colour, samples }) in (0..).zip(bars) {
        let y = top + PANEL_HEADER + LINE * line + LINE / 2;
        let [low, median, high] = [0.25, 0.5, 0.75].map(|fraction| samples.quantile(fraction));
        write(area, name, (left, y), 15, INK)?;
        area.draw(&Rectangle::new([(x(0.0), y - 6), (x(median), y + 6)], colour.filled()))?;
        area.draw(&PathElement::new([(x(low), y), (x(high), y)], INK))?;
        write(area, &row.unit.show(median).replace(" us", " µs"), (x(high) + 5, y), 15, INK)?;
    }
    Ok(())
}

fn bars(row: &Row<Figure>) -> Vec<Bar<'_>> {
    let speed = |samples: &Samples| if row.unit.is_rate() { samples.median() } else { -samples.median() };
    let best = |(name, colour): (&'static str, RGBColor)| {
        let ways = row.figures().filter(|figure| figure.label.starts_with(name));
        let samples = ways.flat_map(|figure| &figure.samples).max_by(|a, b| speed(a).total_cmp(&speed(b)))?;
        // A barrier needs only half of the bare round trip in its row, which a bar would not say.
        let name = match name {
            BARE if row.name == "smp-barrier" => return None,
            BARE => "bare machine",
            _ => name,
        };
        Some(Bar { name, colour, samples })
    };
    CONTENDERS.into_iter().filter_map(best).collect()
}

fn write(area: &Area<'_>, text: &str, at: (i32, i32), size: u32, colour: RGBColor) -> Drawn {
    let style = ("sans-serif", size).into_font().color(&colour).pos(Pos::new(HPos::Left, VPos::Center));
    Ok(area.draw_text(text, &style, at)?)
}
