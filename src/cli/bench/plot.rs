//! Each stage's latency by percentile as SVG. Both axes are logarithmic, so the tail gets most of the space.

use crate::cli::text;
use crate::cli::trial::{TOTAL, TrialResults};

const LEFT: f64 = 70.0;
const RIGHT: f64 = 640.0;
const TOP: f64 = 50.0;
const BOTTOM: f64 = 400.0;

/// The horizontal axis, in nines: 99% is two.
const PERCENTILES: [(f64, &str); 5] = [(FIRST, "50%"), (1.0, "90%"), (2.0, "99%"), (3.0, "99.9%"), (LAST, "99.99%")];
const FIRST: f64 = std::f64::consts::LOG10_2;
const LAST: f64 = 4.0;
const POINTS: u32 = 120;

/// Okabe and Ito's palette, which colour-blind readers can tell apart.
const COLOURS: [&str; 6] = ["#000000", "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9"];

pub(super) fn draw(results: &TrialResults) -> String {
    let stages = results.status.latencies().iter().filter(|latency| latency.count() > 0);
    let mut curves = vec![(TOTAL, sample(|quantile| results.total_at(quantile)))];
    curves.extend(stages.map(|it| (it.stage().name(), sample(|quantile| it.quantile(quantile).as_secs_f64()))));

    let powers = || curves.iter().flat_map(|(_, powers)| powers.iter().copied());
    let low = powers().fold(f64::MAX, f64::min).floor();
    let high = powers().fold(low + 1.0, f64::max).ceil();
    let x = |part: f64| LEFT + part * (RIGHT - LEFT);
    let y = |power: f64| BOTTOM - (power - low) / (high - low) * (BOTTOM - TOP);

    let mut svg = vec![
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 780 440" font-family="sans-serif" font-size="13">"#
            .into(),
        r#"<rect width="780" height="440" fill="white"/>"#.into(),
        label(
            LEFT,
            28.0,
            "start",
            &format!("Latency by percentile at {} records a second", text::count(results.rate())),
        ),
    ];
    for power in (low as i32..=high as i32).map(f64::from) {
        svg.push(line(&[(LEFT, y(power)), (RIGHT, y(power))], "#dddddd", 1));
        svg.push(label(LEFT - 8.0, y(power) + 4.0, "end", &text::seconds(10_f64.powf(power))));
    }
    for (nines, name) in PERCENTILES {
        let at = x((nines - FIRST) / (LAST - FIRST));
        svg.push(line(&[(at, TOP), (at, BOTTOM)], "#dddddd", 1));
        svg.push(label(at, BOTTOM + 20.0, "middle", name));
    }
    for (row, ((name, powers), colour)) in curves.iter().zip(COLOURS.iter().cycle()).enumerate() {
        let points: Vec<_> = (0..).zip(powers).map(|(at, &it)| (x(f64::from(at) / f64::from(POINTS)), y(it))).collect();
        let legend = TOP + 10.0 + 22.0 * row as f64;
        svg.push(line(&points, colour, 2));
        svg.push(line(&[(RIGHT + 14.0, legend), (RIGHT + 36.0, legend)], colour, 2));
        svg.push(label(RIGHT + 42.0, legend + 4.0, "start", name));
    }
    svg.join("\n") + "\n</svg>\n"
}

/// The power of ten of the seconds at each point along the horizontal axis.
fn sample(seconds_at: impl Fn(f64) -> f64) -> Vec<f64> {
    let nines = |point| FIRST + f64::from(point) / f64::from(POINTS) * (LAST - FIRST);
    (0..=POINTS).map(|point| seconds_at(1.0 - 10_f64.powf(-nines(point))).max(1e-8).log10()).collect()
}

fn line(points: &[(f64, f64)], colour: &str, width: u32) -> String {
    let points: Vec<_> = points.iter().map(|(x, y)| format!("{x:.1},{y:.1}")).collect();
    format!(r#"<polyline points="{}" fill="none" stroke="{colour}" stroke-width="{width}"/>"#, points.join(" "))
}

fn label(x: f64, y: f64, anchor: &str, text: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{text}</text>"#)
}
