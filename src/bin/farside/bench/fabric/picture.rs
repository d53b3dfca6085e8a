//! Draws a survey's heat map as a panel of the plot.

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::super::plot::{Area, Drawn, FONT};
use super::heat::{self, HeatMap};
use super::{Survey, text};

/// By grade, from light to dark, so that they survive grey print and colour-blindness.
const COLOURS: [RGBColor; 5] = [
    RGBColor(226, 238, 246),
    RGBColor(253, 212, 158),
    RGBColor(252, 141, 89),
    RGBColor(215, 48, 31),
    RGBColor(110, 0, 0),
];
const MOST_COLUMNS: usize = 128;
const MOST_NAMED: usize = 8;
/// The grid's corner, which leaves room for names, and its greatest width.
const LEFT: i32 = 170;
const TOP: i32 = 190;
const SIDE: i32 = 512;
const LINE: i32 = 22;

pub fn height(survey: &Survey) -> u32 {
    let map = HeatMap::new(survey, MOST_COLUMNS);
    (TOP + (side(&map) * map.rows.len() as i32).max((MOST_NAMED as i32 + 9) * LINE) + LINE) as u32
}

/// The side of a cell.
fn side(map: &HeatMap) -> i32 {
    (SIDE / map.columns.len() as i32).min(96)
}

pub fn draw(area: &Area<'_>, survey: &Survey) -> Drawn {
    let map = HeatMap::new(survey, MOST_COLUMNS);
    let (side, style) =
        (side(&map), |size: i32, across| TextStyle::from((FONT, size)).pos(Pos::new(across, VPos::Center)));
    let title = format!("{} over {}, {}", survey.test, survey.path, text::extent(survey));
    area.draw_text(&title, &style(22, HPos::Left), (24, 24))?;
    area.draw_text(&map.caption(), &style(15, HPos::Left), (24, 50))?;
    // Only as many names as have room.
    let step = (14_usize).div_ceil(side as usize);
    for (column, name) in (0..).zip(&map.columns).step_by(step) {
        let upright = style(14, HPos::Left).transform(FontTransform::Rotate270);
        area.draw_text(&shortened(name), &upright, (LEFT + column * side + side / 2, TOP - 6))?;
    }
    for (row, (name, cells)) in map.rows.iter().enumerate() {
        let y = TOP + row as i32 * side;
        if row % step == 0 {
            area.draw_text(&shortened(name), &style(14, HPos::Right), (LEFT - 6, y + side / 2))?;
        }
        for (x, cell) in (0..).zip(cells).filter_map(|(column, cell)| Some((LEFT + column * side, (*cell)?))) {
            let gap = i32::from(side > 8);
            area.draw(&Rectangle::new([(x, y), (x + side - gap, y + side - gap)], COLOURS[cell.grade].filled()))?;
            if side >= 64 {
                let ink = style(15, HPos::Center).color(if cell.grade >= 3 { &WHITE } else { &BLACK });
                area.draw_text(&survey.show(cell.value), &ink, (x + side / 2, y + side / 2))?;
            }
        }
    }

    let (x, mut y) = (LEFT + side * map.columns.len() as i32 + 20, TOP - LINE / 2);
    let mut line = |text: &str, colour: Option<RGBColor>| {
        y += LINE;
        colour.map_or(Ok(()), |colour| area.draw(&Rectangle::new([(x, y - 8), (x + 16, y + 8)], colour.filled())))?;
        area.draw_text(text, &style(15, HPos::Left), (x + if colour.is_some() { 24 } else { 0 }, y))
    };
    line(&format!("Of the typical speed, {}:", survey.show(survey.typical)), None)?;
    heat::legend().iter().zip(COLOURS).try_for_each(|(range, colour)| line(range, Some(colour)))?;
    let (culprits, limit) = (text::abridged(text::culprits(survey), MOST_NAMED), text::limit(survey));
    line(" ", None)?;
    line(&if culprits.is_empty() { format!("Nothing is {limit}.") } else { format!("Slow, {limit}:") }, None)?;
    culprits.iter().try_for_each(|culprit| line(culprit, None))
}

/// A long name loses its domain, and then its start: hosts differ in their last digits.
fn shortened(name: &str) -> String {
    const LONGEST: usize = 18;
    let name = if name.len() > LONGEST { name.split('.').next().unwrap_or(name) } else { name };
    name.chars().skip(name.chars().count().saturating_sub(LONGEST)).collect()
}
