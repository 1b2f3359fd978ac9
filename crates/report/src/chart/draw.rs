//! Charts as SVG, by plotters. Their text is small enough for a phone, and needs no script.

use hopbench_model::plan::DatapathId;
use hopbench_model::results::CaseResult;
use hopbench_model::units::{COUNT, PERCENT, Scale};
use plotters::coord::Shift;
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::{Across, Bar, Body, Series, Value};

const WIDTH: u32 = 460;
const ROW_HEIGHT: u32 = 54;
/// The characters of a label that fit the width.
const LABEL_LEN: usize = 72;

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Plot<'a> = DrawingArea<SVGBackend<'a>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;
type Drawn = Result<(), Box<dyn std::error::Error>>;

#[derive(Clone, Copy, PartialEq)]
pub struct Colour(u32);

impl Colour {
    pub const INK: Colour = Colour(0x222222);
    /// From Okabe and Ito's palette, after a grey for the frames that arrived.
    pub const FATES: [Colour; 6] = [
        Colour(0xd5d5d5),
        Colour(0xe69f00),
        Colour(0xd55e00),
        Colour(0x0072b2),
        Colour(0x56b4e9),
        Colour(0x000000),
    ];

    /// That of its datapath, from Paul Tol's muted palette. Both palettes are made for colour-blind readers.
    pub fn of(result: &CaseResult) -> Colour {
        Colour(match result.datapath().unwrap_or(DatapathId::None) {
            DatapathId::None => 0x888888,
            DatapathId::Bridge => 0xcc6677,
            DatapathId::Route => 0xddcc77,
            DatapathId::Tc => 0x6699cc,
            DatapathId::Macvlan => 0x997700,
            DatapathId::Netkit => 0x004488,
            DatapathId::Xdp => 0x332288,
            DatapathId::AfXdp => 0x88ccee,
            DatapathId::OvsKernel => 0x882255,
            DatapathId::OvsAfxdp => 0x999933,
            DatapathId::OvsDpdk => 0x117733,
            DatapathId::Testpmd => 0xaa4499,
            DatapathId::Command | DatapathId::External => 0x44aa99,
        })
    }

    pub fn css(self) -> String {
        format!("#{:06x}", self.0)
    }

    fn rgb(self) -> RGBColor {
        let [_, red, green, blue] = self.0.to_be_bytes();
        RGBColor(red, green, blue)
    }
}

fn font(size: u32) -> TextStyle<'static> {
    ("sans-serif", size).into_font().color(&Colour::INK.rgb())
}

fn shortened(text: &str, most: usize) -> String {
    let text: Vec<char> = text.replace(char::is_control, " ").chars().collect();
    if text.len() <= most {
        return text.into_iter().collect();
    }
    // What tells long names apart is as often at their end.
    text[..most / 2].iter().chain(&['…']).chain(&text[text.len() - most / 2..]).collect()
}

fn svg(size: (u32, u32), draw: impl FnOnce(&Area) -> Drawn) -> String {
    let mut text = String::new();
    let area = SVGBackend::with_string(&mut text, size).into_drawing_area();
    draw(&area).and_then(|()| Ok(area.present()?)).expect("a string takes any drawing");
    drop(area);
    text
}

/// The corners of a series' marker.
fn marker(style: usize) -> Vec<(i32, i32)> {
    match style % 6 {
        0 => vec![(-2, -4), (2, -4), (4, -2), (4, 2), (2, 4), (-2, 4), (-4, 2), (-4, -2)],
        1 => vec![(0, -6), (5, 4), (-5, 4)],
        2 => vec![(-4, -4), (4, -4), (4, 4), (-4, 4)],
        3 => vec![(0, -6), (6, 0), (0, 6), (-6, 0)],
        4 => vec![(0, 6), (5, -4), (-5, -4)],
        _ => vec![(-5, -5), (5, 5), (5, -5), (-5, 5)],
    }
}

/// `path` and `points` are where they are drawn.
fn trace(plot: &Plot, series: &Series, path: Vec<(f64, f64)>, points: &[(f64, Value)]) -> Drawn {
    let colour = series.colour.rgb();
    match series.style {
        Some(0) => plot.draw(&PathElement::new(path, colour.stroke_width(2))),
        Some(style) => plot.draw(&plotters::element::DashedPathElement::new(
            path,
            14 / (style as u32 + 1),
            4,
            colour.stroke_width(2),
        )),
        None => plot.draw(&PathElement::new(path, colour.mix(0.6))),
    }?;
    for (&(x, Value { median, low, high, mark }), style) in
        points.iter().zip(series.style.into_iter().cycle())
    {
        plot.draw(&PathElement::new([(x, low), (x, high)], colour))?;
        let corners = marker(style);
        let outline = PathElement::new(
            corners.iter().chain(&corners[..1]).copied().collect::<Vec<_>>(),
            colour.stroke_width(2),
        );
        let fill = Polygon::new(corners, if mark.is_empty() { colour } else { WHITE });
        plot.draw(
            &(EmptyElement::at((x, median)) + fill + outline + Text::new(mark, (6, -16), font(15))),
        )?;
    }
    Ok(())
}

/// A sample of a series' line and marker, for its legend.
pub fn key(series: &Series) -> String {
    svg((44, 14), |area| {
        let chart = ChartBuilder::on(area).build_cartesian_2d(0.0..1.0, 0.0..1.0)?;
        trace(
            chart.plotting_area(),
            series,
            vec![(0.0, 0.5), (1.0, 0.5)],
            &[(0.5, Value::plain(0.5))],
        )
    })
}

/// A value at a tick, without the zeros that say nothing there.
fn tick(scale: Scale, value: f64) -> String {
    let text = scale.show(value.max(0.0));
    let (number, unit) = text.split_at(text.find([' ', '%', 'x']).unwrap_or(text.len()));
    match number {
        _ if value <= 0.0 => "0".into(),
        _ if number.contains('.') => {
            format!("{}{unit}", number.trim_end_matches('0').trim_end_matches('.'))
        }
        _ if value >= 1e4 && unit.is_empty() => {
            hopbench_traffic::Count(value.round() as u64).to_string()
        }
        _ => text,
    }
}

fn extent(values: impl Iterator<Item = f64>) -> (f64, f64) {
    values.fold((f64::MAX, f64::MIN), |(least, most), value| (least.min(value), most.max(value)))
}

/// An axis that is logarithmic is drawn in the logarithms, to that base.
fn lines(
    area: &Area,
    across: &Across,
    scale: Scale,
    is_logarithmic: bool,
    series: &[Series],
) -> Drawn {
    let points = || series.iter().flat_map(|series| &series.points);
    let base: f64 =
        if points().all(|point| (64.0..=9216.0).contains(&point.0)) { 2.0 } else { 10.0 };
    let x_of =
        |x: f64| if matches!(across, Across::Logarithmic(_)) { x.max(1.0).log(base) } else { x };
    let y_of = |y: f64| if is_logarithmic { y.max(1.0).log10() } else { y };
    let ((left, right), (bottom, top)) = (
        extent(points().map(|point| x_of(point.0))),
        extent(points().flat_map(|point| [point.1.low, point.1.high].map(y_of))),
    );
    let (xs, x_ticks) = match across {
        Across::Linear(..) => (0.0..1.08 * right.max(1e-9), 5),
        Across::Logarithmic(_) => (
            left.floor() - 0.15..right.max(left.floor() + 1.0) + 0.3,
            (right - left.floor()) as usize + 2,
        ),
        Across::Names(names) => (-0.4..names.len() as f64 - 0.6, names.len().min(7)),
    };
    let (ys, y_ticks) = match is_logarithmic {
        true => (bottom.floor()..top.floor() + 1.0, (top.floor() - bottom.floor()) as usize + 2),
        false => (0.0..if top > 0.0 { 1.1 * top } else { 0.01 }, 6),
    };
    let whole = |at: f64| Some(at.round()).filter(|whole| (whole - at).abs() < 1e-6);
    let x_label = |&x: &f64| match across {
        Across::Linear(_, scale) => tick(*scale, x),
        Across::Logarithmic(_) => {
            whole(x).map(|power| tick(COUNT, base.powf(power))).unwrap_or_default()
        }
        Across::Names(names) => {
            let name = whole(x).and_then(|nth| names.get(nth as usize));
            name.map(|name| shortened(name, 56 / names.len().min(7))).unwrap_or_default()
        }
    };
    let y_label = |&y: &f64| match is_logarithmic {
        true => whole(y).map(|power| tick(scale, 10f64.powf(power))).unwrap_or_default(),
        false => tick(scale, y),
    };
    let name = match across {
        Across::Linear(name, _) | Across::Logarithmic(name) => name,
        Across::Names(_) => "",
    };

    let mut chart = ChartBuilder::on(area)
        .margin(10)
        .x_label_area_size(if name.is_empty() { 24 } else { 42 })
        .y_label_area_size(66)
        .build_cartesian_2d(xs, ys)?;
    let mut mesh = chart.configure_mesh();
    mesh.max_light_lines(0)
        .bold_line_style(BLACK.mix(0.1))
        .label_style(font(15))
        .axis_desc_style(font(15))
        .x_desc(name);
    mesh.x_labels(x_ticks)
        .y_labels(y_ticks)
        .x_label_formatter(&x_label)
        .y_label_formatter(&y_label)
        .draw()?;
    for series in series {
        let place = |&(x, value): &(f64, Value)| {
            (
                x_of(x),
                Value {
                    median: y_of(value.median),
                    low: y_of(value.low),
                    high: y_of(value.high),
                    ..value
                },
            )
        };
        let points: Vec<_> = series.points.iter().map(place).collect();
        trace(
            chart.plotting_area(),
            series,
            points.iter().map(|(x, value)| (*x, value.median)).collect(),
            &points,
        )?;
    }
    Ok(())
}

/// Rows from the top down, each with its label and its text above it. `draw` gets the span of its bar.
fn rows(
    area: &Area,
    scale: Scale,
    most: f64,
    texts: &[(&str, &str)],
    draw: impl Fn(&Plot, usize, [f64; 2]) -> Drawn,
) -> Drawn {
    let count = texts.len() as f64;
    let mut chart = ChartBuilder::on(area)
        .margin_left(8)
        .margin_right(30)
        .x_label_area_size(24)
        .build_cartesian_2d(0.0..most.max(1e-9), 0.0..count)?;
    let mut mesh = chart.configure_mesh();
    mesh.disable_y_mesh().max_light_lines(0).bold_line_style(BLACK.mix(0.1)).label_style(font(15));
    mesh.x_labels(5).x_label_formatter(&|&x| tick(scale, x)).draw()?;
    let plot = chart.plotting_area();
    for (nth, (label, text)) in texts.iter().enumerate() {
        let (top, anchor) = (count - nth as f64, Pos::new(HPos::Left, VPos::Top));
        plot.draw(&Text::new(
            shortened(label, LABEL_LEN),
            (0.0, top - 0.08),
            font(15).pos(anchor),
        ))?;
        let bold = ("sans-serif", 15, FontStyle::Bold).into_font().color(&Colour::INK.rgb());
        plot.draw(&Text::new(text.to_string(), (0.0, top - 0.36), bold.pos(anchor)))?;
        draw(plot, nth, [top - 0.88, top - 0.64])?;
    }
    Ok(())
}

fn bar(plot: &Plot, bar: &Bar, [bottom, top]: [f64; 2]) -> Drawn {
    let (Value { median, low, high, mark }, colour, middle) =
        (bar.value, bar.colour.rgb(), bottom.midpoint(top));
    let corners = [(0.0, bottom), (median, top)];
    plot.draw(&Rectangle::new(
        corners,
        colour.mix(if mark.is_empty() { 1.0 } else { 0.15 }).filled(),
    ))?;
    plot.draw(&Rectangle::new(corners, colour))?;
    // A white edge lets the range be seen on a dark bar.
    if low < high {
        for style in [WHITE.stroke_width(3), BLACK.stroke_width(1)] {
            plot.draw(&PathElement::new([(low, middle), (high, middle)], style))?;
        }
    }
    for (x, style) in bar
        .reference
        .into_iter()
        .flat_map(|x| [(x, WHITE.stroke_width(5)), (x, BLACK.stroke_width(3))])
    {
        plot.draw(&PathElement::new([(x, bottom - 0.04), (x, top + 0.04)], style))?;
    }
    Ok(())
}

impl Body {
    pub fn svg(&self) -> String {
        let size = |rows: usize| (WIDTH, 24 + ROW_HEIGHT * rows as u32);
        match self {
            Body::Lines { across, scale, is_logarithmic, series } => {
                svg((WIDTH, 290), |area| lines(area, across, *scale, *is_logarithmic, series))
            }
            Body::Bars { scale, bars } => svg(size(bars.len()), |area| {
                let most = extent(
                    bars.iter().flat_map(|bar| bar.reference.into_iter().chain([bar.value.high])),
                )
                .1;
                let texts: Vec<_> = bars.iter().map(|bar| (&*bar.label, &*bar.text)).collect();
                rows(area, *scale, 1.02 * most, &texts, |plot, nth, span| {
                    bar(plot, &bars[nth], span)
                })
            }),
            Body::Shares { parts, rows: all } => svg(size(all.len()), |area| {
                let texts: Vec<_> = all.iter().map(|row| (&*row.0, &*row.1)).collect();
                rows(area, PERCENT, 100.0, &texts, |plot, nth, [bottom, top]| {
                    let mut start = 0.0;
                    for (share, (_, colour)) in
                        all[nth].2.iter().zip(parts).filter(|part| *part.0 > 0.0)
                    {
                        plot.draw(&Rectangle::new(
                            [(start, bottom), (start + share, top)],
                            colour.rgb().filled(),
                        ))?;
                        start += share;
                    }
                    Ok(())
                })
            }),
        }
    }
}
