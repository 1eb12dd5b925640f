//! Axes, lines and bars as SVG. The page's style sheet gives them their colours.

use std::iter;

use crate::table::rounded;

const MARGIN_LEFT: f64 = 46.0;
const MARGIN_RIGHT: f64 = 22.0;
const MARGIN_TOP: f64 = 10.0;
const MARGIN_BOTTOM: f64 = 42.0;

/// How many looks the style sheet has for a series.
const SERIES_STYLES: usize = 8;

pub(super) struct Plot {
    width: f64,
    height: f64,
    x: Axis,
    y: Axis,
    elements: Vec<String>,
}

impl Plot {
    pub(super) fn new((width, height): (f64, f64), x: Axis, x_title: &str, y: Axis) -> Self {
        let mut plot = Self { width, height, x, y, elements: Vec::new() };
        let (right, bottom) = (width - MARGIN_RIGHT, height - MARGIN_BOTTOM);
        for (value, label) in &plot.y.ticks {
            let (y, end) = (plot.y_of(*value), MARGIN_LEFT - 6.0);
            plot.elements.push(format!(
                r#"<path class="grid" d="M{MARGIN_LEFT} {y:.1}H{right}"/><text class="y" x="{end}" y="{y:.1}">{label}</text>"#
            ));
        }
        for (value, label) in &plot.x.ticks {
            let (x, below) = (plot.x_of(*value), bottom + 18.0);
            plot.elements.push(format!(
                r#"<path class="grid" d="M{x:.1} {bottom}v5"/><text x="{x:.1}" y="{below}">{label}</text>"#
            ));
        }
        let (middle, below) = (MARGIN_LEFT.midpoint(right), height - 5.0);
        plot.elements.push(format!(r#"<text x="{middle}" y="{below}">{x_title}</text>"#));
        plot
    }

    pub(super) fn line(&mut self, series: usize, points: &[(f64, f64)]) {
        let points: Vec<String> = points
            .iter()
            .map(|&(x, y)| format!("{:.1},{:.1}", self.x_of(x), self.y_of(y)))
            .collect();
        self.elements.push(format!(
            r#"<polyline class="line {}" points="{}"/>"#,
            series_class(series),
            points.join(" ")
        ));
    }

    /// A bar from `left` to `right`, less a gap.
    pub(super) fn bar(&mut self, series: usize, (left, right): (f64, f64), value: f64) {
        let (room, top) = (self.x_of(right) - self.x_of(left), self.y_of(value));
        self.elements.push(format!(
            r#"<rect class="bar {}" x="{:.1}" y="{top:.1}" width="{:.1}" height="{:.1}"/>"#,
            series_class(series),
            self.x_of(left) + 0.12 * room,
            0.76 * room,
            self.y_of(0.0) - top,
        ));
    }

    /// The plot, with `description` for those who cannot see it.
    pub(super) fn into_svg(self, description: &str) -> String {
        let Self { width, height, elements, .. } = self;
        format!(
            r#"<svg viewBox="0 0 {width} {height}" role="img" aria-label="{description}">{}</svg>"#,
            elements.concat()
        )
    }

    fn x_of(&self, value: f64) -> f64 {
        MARGIN_LEFT + self.x.share(value) * (self.width - MARGIN_LEFT - MARGIN_RIGHT)
    }

    fn y_of(&self, value: f64) -> f64 {
        MARGIN_TOP + (1.0 - self.y.share(value)) * (self.height - MARGIN_TOP - MARGIN_BOTTOM)
    }
}

pub(super) fn series_class(series: usize) -> String {
    format!("s{}", series % SERIES_STYLES)
}

pub(super) struct Axis {
    low: f64,
    high: f64,
    /// What is spaced evenly along it.
    scale: fn(f64) -> f64,
    ticks: Vec<(f64, String)>,
}

impl Axis {
    /// From 0 to a round number that is at least `most`, and at least 1.
    pub(super) fn linear(most: f64) -> Self {
        let most = most.max(1.0);
        let step = round_numbers(most / 5.0).find(|step| 5.0 * step >= most).unwrap_or(most);
        let high = (most / step).ceil() * step;
        let ticks = (0..=5).map(|count| f64::from(count) * step).filter(|&tick| tick <= high);
        Self {
            low: 0.0,
            high,
            scale: |value| value,
            ticks: ticks.map(|tick| (tick, short(tick))).collect(),
        }
    }

    /// From 0 to 1, in percent.
    pub(super) fn shares() -> Self {
        let ticks =
            [0, 25, 50, 75, 100].map(|percent| (f64::from(percent) / 100.0, format!("{percent}%")));
        Self { ticks: ticks.to_vec(), ..Self::linear(1.0) }
    }

    /// A place for each of `count` things, numbered from 1. The first lies between 0 and 1.
    pub(super) fn places(count: usize) -> Self {
        let numbers = (1..=count).step_by(count.div_ceil(if count < 100 { 8 } else { 4 }).max(1));
        let ticks = numbers.map(|number| (number as f64 - 0.5, number.to_string())).collect();
        Self { high: count as f64, ticks, ..Self::linear(1.0) }
    }

    /// A logarithmic axis of milliseconds, between round numbers.
    pub(super) fn times(least: f64, most: f64) -> Self {
        let least = least.max(0.01);
        let low =
            round_numbers(least).take_while(|&number| number <= least).last().unwrap_or(least);
        let high =
            round_numbers(low).find(|&number| number >= most && number > low).unwrap_or(most);
        let all: Vec<f64> = round_numbers(low)
            .skip_while(|&tick| tick < low)
            .take_while(|&tick| tick <= high)
            .collect();
        let label = |ms: f64| {
            if ms < 1e3 { format!("{} ms", short(ms)) } else { format!("{} s", short(ms / 1e3)) }
        };
        // Every third round number is a power of ten.
        let step = if all.len() <= 8 { 1 } else { 3 * all.len().div_ceil(27) };
        let first = all
            .iter()
            .position(|tick| step == 1 || format!("{tick:.0e}").starts_with('1'))
            .unwrap_or(0);
        let ticks = all[first..].iter().step_by(step).map(|&tick| (tick, label(tick))).collect();
        Self { low, high, scale: f64::ln, ticks }
    }

    /// How far along `value` is, from 0 to 1.
    fn share(&self, value: f64) -> f64 {
        let [low, value, high] =
            [self.low, value.max(self.low).min(self.high), self.high].map(self.scale);
        (value - low) / (high - low)
    }
}

/// 1, 2 and 5 times each power of ten, from the power at or below `start`.
fn round_numbers(start: f64) -> impl Iterator<Item = f64> {
    let powers =
        iter::successors(Some(10_f64.powf(start.log10().floor())), |power| Some(power * 10.0));
    powers.flat_map(|power| [1.0, 2.0, 5.0].map(|digit| rounded(digit * power)))
}

fn short(value: f64) -> String {
    let unit = [(1e9, "G"), (1e6, "M"), (1e3, "k")].into_iter().find(|&(size, _)| value >= size);
    let (size, suffix) = unit.unwrap_or((1.0, ""));
    format!("{}{suffix}", rounded(value / size))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(axis: Axis) -> String {
        axis.ticks.into_iter().map(|(_, label)| label).collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn ticks_are_round_and_few() {
        assert_eq!(labels(Axis::linear(1730.0)), "0, 500, 1k, 1.5k, 2k");
        assert_eq!(labels(Axis::linear(0.0)), "0, 0.2, 0.4, 0.6, 0.8, 1");
        assert_eq!(labels(Axis::places(20)), "1, 4, 7, 10, 13, 16, 19");
        assert_eq!(
            labels(Axis::times(23.0, 1400.0)),
            "20 ms, 50 ms, 100 ms, 200 ms, 500 ms, 1 s, 2 s"
        );
        assert_eq!(labels(Axis::times(23.0, 140_000.0)), "100 ms, 1 s, 10 s, 100 s");
        assert_eq!(labels(Axis::times(0.0, 0.0)), "0.01 ms, 0.02 ms");
    }

    #[test]
    fn a_time_axis_is_logarithmic() {
        assert!((Axis::times(10.0, 1000.0).share(100.0) - 0.5).abs() < 1e-9);
    }
}
