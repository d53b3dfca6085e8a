//! Draws results as an SVG file: a panel for each unit, with both axes logarithmic and a line for each benchmark,
//! and then a heat map for each fabric test.

use std::fs::{self, OpenOptions};
use std::path::{Path, PathBuf};

use farside::Result;
use plotters::coord::Shift;
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::catalog::Benchmark;
use super::fabric::{Survey, picture};
use super::report::Point;
use super::system;
use super::units::{self, Unit};

const WIDTH: u32 = 1040;
const LEGEND_WIDTH: u32 = 170;
const PANEL_HEIGHT: u32 = 380;
pub const FONT: &str = "sans-serif";
/// Colours that stay apart for the colour-blind. No panel has more benchmarks than this.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
];
const PANELS: [(Unit, &str); 3] =
    [(Unit::Nanoseconds, "Latency"), (Unit::OperationsPerSecond, "Rate"), (Unit::BytesPerSecond, "Bandwidth")];

pub type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Chart<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;
pub type Drawn = Result<(), DrawingAreaErrorKind<std::io::Error>>;

pub fn parse_path(text: &str) -> Result<PathBuf, &'static str> {
    let is_svg = Path::new(text).extension().is_some_and(|extension| extension.eq_ignore_ascii_case("svg"));
    if is_svg { Ok(text.into()) } else { Err("the plot is SVG, so its name must end in .svg") }
}

/// Finds a bad path before the benchmarks run, and leaves a good one as it was.
pub fn check_writable(path: &Path) -> Result<()> {
    let is_new = fs::symlink_metadata(path).is_err();
    let opened = OpenOptions::new().append(true).create(true).open(path);
    opened.and_then(|_| if is_new { fs::remove_file(path) } else { Ok(()) }).map_err(|cause| unwritable(path, cause))
}

pub fn write(path: &Path, points: &[Point], surveys: &[Survey]) -> Result<()> {
    let mut svg = String::new();
    draw(&mut svg, points, surveys).map_err(|cause| system("draw the plot", std::io::Error::other(cause)))?;
    fs::write(path, svg).map_err(|cause| unwritable(path, cause))
}

fn unwritable(path: &Path, cause: std::io::Error) -> farside::Error {
    system(&format!("write the plot to {}", path.display()), cause)
}

fn draw(svg: &mut String, points: &[Point], surveys: &[Survey]) -> Drawn {
    let of_unit = |unit| points.iter().filter(|point| point.benchmark.unit() == unit).collect::<Vec<_>>();
    let panels: Vec<_> =
        PANELS.iter().map(|&(unit, name)| (name, of_unit(unit))).filter(|(_, points)| !points.is_empty()).collect();
    let heights: Vec<u32> = panels.iter().map(|_| PANEL_HEIGHT).chain(surveys.iter().map(picture::height)).collect();
    let root = SVGBackend::with_string(svg, (WIDTH, heights.iter().sum())).into_drawing_area();
    root.fill(&WHITE)?;
    let mut areas = heights.iter().scan(root.clone(), |rest, &height| {
        let area;
        (area, *rest) = rest.split_vertically(height);
        Some(area)
    });
    panels.iter().zip(&mut areas).try_for_each(|((name, points), area)| draw_panel(&area, name, points))?;
    surveys.iter().zip(areas).try_for_each(|(survey, area)| picture::draw(&area, survey))?;
    root.present()
}

fn draw_panel(area: &Area<'_>, name: &str, points: &[&Point]) -> Drawn {
    let (area, legend) = area.split_horizontally(WIDTH - LEGEND_WIDTH);
    let Point { path, ranks, benchmark, .. } = points[0];
    let (sizes, values) = (SizeAxis::new(points), value_ticks(points));
    let across = sizes.ticks[0] - 0.5..sizes.ticks[sizes.ticks.len() - 1] + 0.5;
    let mut chart = ChartBuilder::on(&area)
        .caption(format!("{name} over {path}, {ranks} ranks"), (FONT, 22))
        .margin(14)
        .x_label_area_size(48)
        .y_label_area_size(84)
        .build_cartesian_2d(across, values[0].log10()..values[values.len() - 1].log10())?;
    chart.configure_mesh().x_labels(0).y_labels(0).x_desc("bytes per operation").axis_desc_style((FONT, 16)).draw()?;
    draw_grid(&mut chart, &sizes, &values, benchmark.unit())?;
    let lines = || points.chunk_by(|one, next| one.benchmark == next.benchmark);
    for (line, colour) in lines().zip(COLOURS) {
        draw_line(&mut chart, &sizes, line, colour)?;
    }
    draw_legend(&legend, lines().map(|line| line[0].benchmark))
}

/// The library's own ticks would fall on round logarithms, not on round sizes and figures.
fn draw_grid(chart: &mut Chart<'_, '_>, sizes: &SizeAxis, values: &[f64], unit: Unit) -> Drawn {
    let (across, up) = (chart.x_range(), chart.y_range());
    let mut rule = |from: (f64, f64), to, text: String, offset, anchor| {
        chart.draw_series(LineSeries::new([from, to], BLACK.mix(0.12)))?;
        let label = Text::new(text, offset, TextStyle::from((FONT, 15)).pos(anchor));
        chart.plotting_area().draw(&(EmptyElement::at(from) + label))
    };
    for &x in &sizes.ticks {
        rule((x, up.start), (x, up.end), sizes.label(x), (0, 8), Pos::new(HPos::Center, VPos::Top))?;
    }
    for &value in values {
        let (y, (scaled, symbol)) = (value.log10(), unit.scale(value));
        let text = format!("{} {symbol}", scaled as f32);
        rule((across.start, y), (across.end, y), text, (-8, 0), Pos::new(HPos::Right, VPos::Center))?;
    }
    Ok(())
}

fn draw_line(chart: &mut Chart<'_, '_>, sizes: &SizeAxis, points: &[&Point], colour: RGBColor) -> Drawn {
    let mut places: Vec<_> = match points[0].benchmark {
        // A barrier has no size, so its time runs across the panel.
        Benchmark::Barrier => vec![(chart.x_range().start, points[0]), (chart.x_range().end, points[0])],
        _ => points.iter().filter(|point| point.p99 > 0.0).map(|&point| (sizes.position(point.bytes), point)).collect(),
    };
    places.sort_by_key(|(_, point)| point.bytes);
    let medians: Vec<_> = places.iter().map(|&(x, point)| (x, point.median.log10())).collect();
    let tails: Vec<_> = places.iter().map(|&(x, point)| (x, point.p99.log10())).collect();
    if points[0].benchmark != Benchmark::Barrier {
        chart.draw_series(tails.iter().map(|&place| Circle::new(place, 2, colour.mix(0.6))))?;
        chart.draw_series(medians.iter().map(|&place| Circle::new(place, 3, colour.filled())))?;
    }
    chart.draw_series(DashedLineSeries::new(tails, 4, 4, colour.mix(0.6).into()))?;
    chart.draw_series(LineSeries::new(medians, colour.stroke_width(2))).map(drop)
}

/// The legend stands beside the chart, where it covers no data.
fn draw_legend(area: &Area<'_>, benchmarks: impl Iterator<Item = Benchmark>) -> Drawn {
    let mut y = 56;
    for (benchmark, colour) in benchmarks.zip(COLOURS) {
        area.draw(&PathElement::new([(0, y + 6), (24, y + 6)], colour.stroke_width(3)))?;
        area.draw(&Text::new(benchmark.to_string(), (32, y), (FONT, 16)))?;
        y += 24;
    }
    area.draw(&Text::new("solid: median", (0, y + 12), (FONT, 15)))?;
    area.draw(&Text::new("dashed: 99th percentile", (0, y + 32), (FONT, 15)))
}

/// Sizes by their logarithm, with 0 one tick left of the others.
struct SizeAxis {
    zero: Option<f64>,
    ticks: Vec<f64>,
}

impl SizeAxis {
    fn new(points: &[&Point]) -> SizeAxis {
        let sizes = || points.iter().filter(|point| point.benchmark != Benchmark::Barrier).map(|point| point.bytes);
        let positive = || sizes().filter(|&bytes| bytes > 0);
        let (Some(least), Some(most)) = (positive().min(), positive().max()) else {
            return SizeAxis { zero: Some(0.0), ticks: vec![0.0] };
        };
        let (first, last) = (least.ilog2(), most.next_power_of_two().ilog2());
        let step = (last - first).div_ceil(9).max(1);
        let zero = sizes().any(|bytes| bytes == 0).then(|| f64::from(first) - f64::from(step));
        let powers = (first..last + step).step_by(step as usize).map(f64::from);
        SizeAxis { zero, ticks: zero.into_iter().chain(powers).collect() }
    }

    fn position(&self, bytes: usize) -> f64 {
        self.zero.filter(|_| bytes == 0).unwrap_or((bytes as f64).log2())
    }

    fn label(&self, position: f64) -> String {
        units::size(if self.zero == Some(position) { 0 } else { 1 << position as u32 })
    }
}

/// Round values that enclose every figure: powers of ten, with their doubles and halves if there is room.
fn value_ticks(points: &[&Point]) -> Vec<f64> {
    let values = points.iter().flat_map(|point| [point.median, point.p99]).filter(|&value| value > 0.0);
    let (least, most) =
        values.map(|value| (value, value)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or((2.0, 2.0));
    let leading: &[f64] = if most / least < 1000.0 { &[1.0, 2.0, 5.0] } else { &[1.0] };
    let powers = least.log10().floor() as i32 - 1..=most.log10().floor() as i32 + 1;
    let ticks: Vec<f64> = powers.flat_map(|power| leading.iter().map(move |digit| digit * 10f64.powi(power))).collect();
    let (first, last) = (ticks.partition_point(|&tick| tick < least), ticks.partition_point(|&tick| tick <= most));
    ticks[first.saturating_sub(1)..ticks.len().min(last + 1)].to_vec()
}
