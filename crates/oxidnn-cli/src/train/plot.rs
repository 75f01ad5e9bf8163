//! The plot of loss and accuracy, as SVG.

use super::checkpoint::Epoch;
use std::fmt::{self, Write};
use std::ops::RangeInclusive;

const PANEL_WIDTH: f64 = 440.0;
const HEIGHT: f64 = 320.0;
/// Where the lines are drawn within a panel.
const LEFT: f64 = 60.0;
const RIGHT: f64 = 415.0;
const TOP: f64 = 45.0;
const BOTTOM: f64 = 270.0;
/// Between the ticks of an axis.
const MAX_STEPS: u32 = 6;
const BLUE: &str = "#0072b2";
const ORANGE: &str = "#d55e00";

struct Series {
    name: &'static str,
    colour: &'static str,
    /// Whether each point gets a dot.
    is_dotted: bool,
    /// Epochs and values.
    points: Vec<(f64, f64)>,
}

/// The horizontal axes span all `epochs`, finished or not.
pub(super) fn draw(history: &[Epoch], epochs: u32) -> Result<String, fmt::Error> {
    let held_out = |value: fn(&Epoch) -> f64| {
        let points = (1..).map(f64::from).zip(history.iter().map(value)).collect();
        Series { name: "held out", colour: ORANGE, is_dotted: true, points }
    };
    let mut training = Series { name: "training", colour: BLUE, is_dotted: false, points: vec![] };
    for (start, Epoch { loss_curve, .. }) in (0..).map(f64::from).zip(history) {
        let middle = |part: usize| start + (part as f64 + 0.5) / loss_curve.len() as f64;
        training.points.extend(loss_curve.iter().enumerate().map(|(at, &loss)| (middle(at), loss)));
    }
    let losses = [training, held_out(|epoch| epoch.held_out_loss)];
    let highest =
        losses.iter().flat_map(|series| &series.points).fold(0.01, |top, point| point.1.max(top));
    let accuracy = [held_out(|epoch| epoch.accuracy * 100.0)];
    let lowest = accuracy[0].points.iter().fold(100.0, |bottom, point| point.1.min(bottom));

    let (mut svg, width) = (String::new(), 2.0 * PANEL_WIDTH);
    writeln!(
        svg,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{HEIGHT}" viewBox="0 0 {width} {HEIGHT}" font-family="sans-serif" font-size="12">"#
    )?;
    writeln!(svg, r#"<rect width="{width}" height="{HEIGHT}" fill="white"/>"#)?;
    let across = Axis { low: 0.0, high: epochs.into(), step: round_step(epochs.into()).max(1.0) };
    let panels = [
        ("Loss", Axis::covering(0.0..=highest), &losses[..]),
        ("Accuracy (%)", Axis::covering((lowest - 2.0).max(0.0)..=100.0), &accuracy),
    ];
    for (left, (title, up, series)) in [0.0, PANEL_WIDTH].into_iter().zip(panels) {
        writeln!(svg, r#"<g transform="translate({left} 0)">"#)?;
        panel(&mut svg, title, [&across, &up], series)?;
        writeln!(svg, "</g>")?;
    }
    writeln!(svg, "</svg>")?;
    Ok(svg)
}

fn panel(svg: &mut String, title: &str, [across, up]: [&Axis; 2], all: &[Series]) -> fmt::Result {
    let x = |epoch| LEFT + across.share(epoch) * (RIGHT - LEFT);
    let y = |value| BOTTOM - up.share(value) * (BOTTOM - TOP);
    let text = |svg: &mut String, [x, y]: [f64; 2], anchor: &str, colour: &str, words: &str| {
        writeln!(
            svg,
            r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}" fill="{colour}">{words}</text>"#
        )
    };
    writeln!(svg, r#"<text x="{LEFT}" y="28" font-size="15" font-weight="bold">{title}</text>"#)?;
    for (value, label) in up.ticks() {
        writeln!(svg, r##"<path d="M{LEFT} {:.1}H{RIGHT}" stroke="#ddd"/>"##, y(value))?;
        text(svg, [LEFT - 8.0, y(value) + 4.0], "end", "black", &label)?;
    }
    for (epoch, label) in across.ticks() {
        writeln!(svg, r##"<path d="M{:.1} {BOTTOM}v5" stroke="#888"/>"##, x(epoch))?;
        text(svg, [x(epoch), BOTTOM + 19.0], "middle", "black", &label)?;
    }
    text(svg, [(LEFT + RIGHT) / 2.0, BOTTOM + 38.0], "middle", "black", "Epoch")?;

    for (place, Series { name, colour, is_dotted, points }) in (0..).zip(all.iter().rev()) {
        text(svg, [RIGHT - 65.0 * f64::from(place), 28.0], "end", colour, name)?;
        let points = Vec::from_iter(points.iter().map(|&(epoch, value)| (x(epoch), y(value))));
        let line = Vec::from_iter(points.iter().map(|(x, y)| format!("{x:.1},{y:.1}"))).join(" ");
        writeln!(
            svg,
            r#"<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>"#
        )?;
        if *is_dotted || points.len() == 1 {
            for (x, y) in points {
                writeln!(svg, r#"<circle cx="{x:.1}" cy="{y:.1}" r="3.5" fill="{colour}"/>"#)?;
            }
        }
    }
    Ok(())
}

struct Axis {
    low: f64,
    high: f64,
    step: f64,
}

impl Axis {
    /// It begins and ends on a tick.
    fn covering(values: RangeInclusive<f64>) -> Self {
        let (low, high) = values.into_inner();
        let step = round_step(high - low);
        Axis { low: (low / step).floor() * step, high: (high / step).ceil() * step, step }
    }

    fn share(&self, value: f64) -> f64 {
        (value - self.low) / (self.high - self.low)
    }

    fn ticks(&self) -> impl Iterator<Item = (f64, String)> {
        let decimals = (-self.step.log10().floor()).max(0.0) as usize;
        let values = (0..=MAX_STEPS + 1).map(|tick| self.low + f64::from(tick) * self.step);
        let values = values.filter(|&value| self.share(value) < 1.001);
        values.map(move |value| (value, format!("{value:.decimals$}")))
    }
}

/// The least of 1, 2 and 5 times a power of ten that spans `length` in a few steps.
fn round_step(length: f64) -> f64 {
    let least = length / f64::from(MAX_STEPS);
    let power = 10f64.powf(least.log10().floor());
    [1.0, 2.0, 5.0].into_iter().find(|factor| factor * power >= least).unwrap_or(10.0) * power
}
