//! Line and bar charts as SVG. The page's style sheet adds dashes, and sets the colours of text and grid.

use anyhow::{Context, Result};
use plotters::coord::Shift;
use plotters::coord::combinators::LogCoord;
use plotters::coord::ranged1d::{AsRangedCoord, ValueFormatter};
use plotters::prelude::*;

use crate::table::rounded;

/// The first six are Okabe and Ito's, which colour-blind readers can tell apart. `html.css` picks
/// the dashes of a line by its colour.
const COLORS: [RGBColor; 8] = [
    RGBColor(0x00, 0x72, 0xB2),
    RGBColor(0xD5, 0x5E, 0x00),
    RGBColor(0x00, 0x9E, 0x73),
    RGBColor(0xCC, 0x79, 0xA7),
    RGBColor(0xE6, 0x9F, 0x00),
    RGBColor(0x56, 0xB4, 0xE9),
    RGBColor(0xA6, 0x76, 0x1D),
    RGBColor(0x8C, 0x8C, 0x8C),
];

/// A line for each series, whose values are shares from 0 to 1.
pub(crate) fn lines<X: AsRangedCoord<Value = f64>>(
    description: &str,
    (x, x_title, x_label): (X, &str, fn(f64) -> String),
    lines: &[Vec<(f64, f64)>],
) -> Result<String>
where
    X::CoordDescType: ValueFormatter<f64>,
{
    svg((520, 300), description, |area| {
        let mut chart = frame(area).build_cartesian_2d(x, 0.0..1.0)?;
        chart
            .configure_mesh()
            .disable_x_mesh()
            .max_light_lines(0)
            .axis_style(TRANSPARENT)
            .x_desc(x_title)
            .x_labels(7)
            .x_label_formatter(&|&value| x_label(value))
            .y_labels(6)
            .y_label_formatter(&|share| format!("{:.0}%", share * 100.0))
            .draw()?;
        for (points, color) in lines.iter().zip(COLORS.iter().cycle()) {
            chart.draw_series(LineSeries::new(points.iter().copied(), color))?;
        }
        Ok(())
    })
}

/// A line for each series of times in milliseconds against pods, and a level one at the `goal`.
pub(crate) fn times_by_pods(
    description: &str,
    lines: &[Vec<(f64, f64)>],
    goal: Option<f64>,
) -> Result<String> {
    let points = || lines.iter().flatten();
    let [least, most] =
        [f64::min, f64::max].map(|pick| points().map(|it| it.0).reduce(pick).unwrap_or(1.0));
    let (pods, times) = (least - 0.5..most + 0.5, time_axis(points().map(|it| it.1).chain(goal)));
    svg((520, 300), description, |area| {
        let mut chart = frame(area).build_cartesian_2d(pods.clone(), times)?;
        chart
            .configure_mesh()
            .disable_x_mesh()
            .max_light_lines(0)
            .axis_style(TRANSPARENT)
            .x_desc("pods")
            .x_labels(8)
            .x_label_formatter(&|&pods| {
                if pods.fract() == 0.0 { short(pods) } else { String::new() }
            })
            .y_label_formatter(&|&time| time_label(time))
            .draw()?;
        if let Some(goal) = goal {
            let grey = COLORS[COLORS.len() - 1];
            chart.draw_series(LineSeries::new([(pods.start, goal), (pods.end, goal)], grey))?;
        }
        for (points, color) in lines.iter().zip(COLORS.iter().cycle()) {
            chart.draw_series(
                LineSeries::new(points.iter().copied(), color.filled()).point_size(3),
            )?;
        }
        Ok(())
    })
}

/// A logarithmic axis that holds these `times`, in milliseconds.
pub(crate) fn time_axis(times: impl Iterator<Item = f64> + Clone) -> LogCoord<f64> {
    // The labels are at powers of ten, so the axis starts and ends at one.
    let low = 10_f64.powf(times.clone().reduce(f64::min).unwrap_or(1.0).max(0.01).log10().floor());
    let high = 10_f64.powf(times.fold(2.0 * low, f64::max).log10().ceil());
    // Rounding must not drop the label at either end.
    (low * 0.999..high * 1.001).log_scale().into()
}

pub(crate) fn time_label(ms: f64) -> String {
    if ms < 999.0 { short(ms) + " ms" } else { short(ms / 1e3) + " s" }
}

/// A bar for each `pods_in_a_bar` of the `loads`, as high as the greatest of them, on an axis up to `most`.
pub(crate) fn bars(
    series: usize,
    loads: &[f64],
    pods_in_a_bar: usize,
    most: f64,
) -> Result<String> {
    svg((260, 160), "The load on each pod", |area| {
        let pods = 0.5..loads.len() as f64 + 0.5;
        let mut chart = frame(area).build_cartesian_2d(pods, 0.0..most.max(1.0))?;
        chart
            .configure_mesh()
            .disable_x_mesh()
            .max_light_lines(0)
            .axis_style(TRANSPARENT)
            .x_desc("pod")
            .x_labels(loads.len().min(if loads.len() < 100 { 8 } else { 4 }))
            .x_label_formatter(&|&pod| short(pod))
            .y_labels(5)
            .y_label_formatter(&|&load| short(load))
            .draw()?;
        let style = COLORS[series % COLORS.len()].filled();
        chart.draw_series(loads.chunks(pods_in_a_bar).enumerate().map(|(bar, loads)| {
            let (left, width) = ((bar * pods_in_a_bar) as f64 + 0.5, loads.len() as f64);
            let height = loads.iter().copied().fold(0.0, f64::max);
            Rectangle::new([(left + 0.12 * width, 0.0), (left + 0.88 * width, height)], style)
        }))?;
        Ok(())
    })
}

/// The colour of a series, spelt as in the charts.
pub(crate) fn color(series: usize) -> String {
    let RGBColor(red, green, blue) = COLORS[series % COLORS.len()];
    format!("#{red:02X}{green:02X}{blue:02X}")
}

/// As in `1.5k`.
pub(crate) fn short(value: f64) -> String {
    let unit = [(1e9, "G"), (1e6, "M"), (1e3, "k")].into_iter().find(|&(size, _)| value >= size);
    let (size, suffix) = unit.unwrap_or((1.0, ""));
    format!("{}{suffix}", rounded(value / size))
}

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

fn frame<'a, 'b>(area: &'a Area<'b>) -> ChartBuilder<'a, 'a, SVGBackend<'b>> {
    let mut builder = ChartBuilder::on(area);
    builder.margin_top(10).margin_right(22).x_label_area_size(42).y_label_area_size(46);
    builder
}

/// What `draw` draws, in an element that scales with the page and has `description` for screen readers.
fn svg(
    (width, height): (u32, u32),
    description: &str,
    draw: impl FnOnce(&Area<'_>) -> Result<()>,
) -> Result<String> {
    let mut svg = String::new();
    draw(&SVGBackend::with_string(&mut svg, (width, height)).into_drawing_area())?;
    let (_, content) = svg.split_once('>').context("the chart is empty")?;
    Ok(format!(
        r#"<svg viewBox="0 0 {width} {height}" role="img" aria-label="{description}">{content}"#
    ))
}
