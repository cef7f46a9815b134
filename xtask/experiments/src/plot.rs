//! Line plots as SVG files.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use plotters::prelude::*;

/// Okabe and Ito's palette, which colour-blind readers can tell apart.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
];
const FONT: &str = "sans-serif";
const CHART_SIZE: (u32, u32) = (620, 380);
const LEGEND_LINE_HEIGHT: u32 = 20;

/// The `--plots FOLDER` option, to flatten into an experiment's arguments.
#[derive(Debug, Clone, clap::Args)]
pub struct PlotFolder {
    /// Where to write plots; docs/plots updates the documentation's.
    #[arg(long = "plots", value_name = "FOLDER", default_value = "target/plots")]
    pub path: PathBuf,
}

/// A line plot.
///
/// ```no_run
/// # let folder = ixy_experiments::PlotFolder { path: "target/plots".into() };
/// ixy_experiments::Plot::new("Latency against load", "Mpps", "µs")
///     .log_y()
///     .line("busy", [(0.1, 2.0), (1.0, 3.0)])
///     .save(&folder, "latency")?;
/// # anyhow::Ok(())
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Plot {
    title: String,
    x: Axis,
    y: Axis,
    lines: Vec<(String, Vec<(f64, f64)>)>,
}

#[derive(Debug, Clone)]
struct Axis {
    label: String,
    logarithmic: bool,
}

impl Axis {
    fn position(&self, value: f64) -> f64 {
        if self.logarithmic { value.log10() } else { value }
    }

    /// The positions of round values, the first and last of which enclose `positions`.
    fn ticks(&self, positions: impl Iterator<Item = f64> + Clone) -> Vec<f64> {
        let high = positions.clone().fold(f64::MIN, f64::max);
        let low = positions.fold(if self.logarithmic { f64::MAX } else { 0.0 }, f64::min);
        let span = if high > low { high - low } else { 1.0 };
        let step = if self.logarithmic {
            1.0
        } else {
            let unit = 10f64.powf((span / 8.0).log10().floor());
            [1.0, 2.0, 5.0].into_iter().find(|n| span / (n * unit) <= 8.0).unwrap_or(10.0) * unit
        };
        let first = (low / step).floor() as i64;
        let last = ((high / step).ceil() as i64).max(first + 1);
        (first..=last).map(|index| index as f64 * step).collect()
    }

    fn text(&self, position: f64) -> String {
        let value = if self.logarithmic { 10f64.powf(position) } else { position };
        format!("{value:.9}").trim_end_matches('0').trim_end_matches('.').to_string()
    }
}

impl Plot {
    /// An empty plot with linear axes that include zero.
    pub fn new(title: &str, x_label: &str, y_label: &str) -> Self {
        let axis = |label: &str| Axis { label: label.into(), logarithmic: false };
        Self { title: title.into(), x: axis(x_label), y: axis(y_label), lines: Vec::new() }
    }

    /// Makes the horizontal axis logarithmic.
    pub fn log_x(mut self) -> Self {
        self.x.logarithmic = true;
        self
    }

    /// Makes the vertical axis logarithmic.
    pub fn log_y(mut self) -> Self {
        self.y.logarithmic = true;
        self
    }

    /// Adds a line. Points that the axes cannot show, such as NaN, are left out.
    pub fn line(mut self, name: &str, points: impl IntoIterator<Item = (f64, f64)>) -> Self {
        self.lines.push((name.into(), points.into_iter().collect()));
        self
    }

    /// Writes `NAME.svg` into the folder, and says so on stderr.
    ///
    /// # Errors
    ///
    /// If the plot has no points, or the file cannot be written.
    pub fn save(&self, folder: &PlotFolder, name: &str) -> Result<()> {
        let (path, svg) = (folder.path.join(format!("{name}.svg")), self.render()?);
        std::fs::create_dir_all(&folder.path)
            .and_then(|()| std::fs::write(&path, svg))
            .with_context(|| format!("cannot write {}", path.display()))?;
        eprintln!("wrote {}", path.display());
        Ok(())
    }

    fn positions(&self, points: &[(f64, f64)]) -> Vec<(f64, f64)> {
        let positions = points.iter().map(|&(x, y)| (self.x.position(x), self.y.position(y)));
        positions.filter(|(x, y)| x.is_finite() && y.is_finite()).collect()
    }

    fn render(&self) -> Result<String> {
        let lines: Vec<_> = self.lines.iter().map(|(_, points)| self.positions(points)).collect();
        let points = || lines.iter().flatten();
        ensure!(points().next().is_some(), "the plot \"{}\" has no points", self.title);
        let x_ticks = self.x.ticks(points().map(|point| point.0));
        let y_ticks = self.y.ticks(points().map(|point| point.1));
        let range = |ticks: &[f64]| ticks[0]..ticks[ticks.len() - 1];

        let mut svg = String::new();
        let legend_height = LEGEND_LINE_HEIGHT * (lines.len() as u32).div_ceil(2) + 8;
        let size = (CHART_SIZE.0, CHART_SIZE.1 + legend_height);
        {
            let root = SVGBackend::with_string(&mut svg, size).into_drawing_area();
            root.fill(&WHITE)?;
            let (top, legend) = root.split_vertically(CHART_SIZE.1);
            let mut chart = ChartBuilder::on(&top)
                .caption(&self.title, (FONT, 19))
                .margin(12)
                .margin_right(28)
                .x_label_area_size(42)
                .y_label_area_size(62)
                .build_cartesian_2d(range(&x_ticks), range(&y_ticks))?;
            chart
                .configure_mesh()
                .max_light_lines(0)
                .x_labels(x_ticks.len())
                .y_labels(y_ticks.len())
                .x_desc(&self.x.label)
                .y_desc(&self.y.label)
                .x_label_formatter(&|&position| self.x.text(position))
                .y_label_formatter(&|&position| self.y.text(position))
                .label_style((FONT, 15))
                .draw()?;
            for (index, (points, (name, _))) in lines.iter().zip(&self.lines).enumerate() {
                let colour = COLOURS[index % COLOURS.len()];
                let stroke = colour.stroke_width(2);
                chart.draw_series(LineSeries::new(points.iter().copied(), stroke))?;
                if points.len() <= 20 {
                    chart.draw_series(
                        points.iter().map(|&at| Circle::new(at, 3, colour.filled())),
                    )?;
                }
                let (column, row) = (index as i32 % 2, index as i32 / 2);
                let (x, y) = (74 + 270 * column, 8 + LEGEND_LINE_HEIGHT as i32 * row);
                legend.draw(&PathElement::new([(x, y), (x + 20, y)], stroke))?;
                legend.draw(&Text::new(name.as_str(), (x + 26, y - 5), (FONT, 15)))?;
            }
            root.present()?;
        }
        Ok(svg)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plot_shows_its_names_and_round_ticks() {
        let line = [(0.0, 0.0), (0.3, 2.0), (0.9, 700.0)];
        let svg = Plot::new("Title", "Load", "µs").log_y().line("busy", line).render().unwrap();
        for text in ["Title", "Load", "busy", "0.2", "1000"] {
            assert!(svg.contains(&format!("\n{text}\n")), "{text} is not in {svg}");
        }
        assert!(Plot::new("Empty", "x", "y").line("none", [(f64::NAN, 1.0)]).render().is_err());
    }
}
