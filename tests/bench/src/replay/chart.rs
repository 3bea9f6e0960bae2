//! Nodes over time, as SVG: a panel for each load.

use super::load::{DAY, HOUR};

const WIDTH: usize = 860;
const LEFT: usize = 44;
/// So that each point is two minutes.
const PLOT_WIDTH: usize = 720;
const PLOT_HEIGHT: usize = 160;
const PANEL_HEIGHT: usize = 226;
const LEGEND_HEIGHT: usize = 36;
/// In the order in which they are drawn. The colours stay apart for colour-blind readers.
const SERIES: [(&str, &str); 3] =
    [("Lower bound", "#999999"), ("Model of nomad-autoscaler, at 70%", "#e69f00"), ("Muster", "#0072b2")];

/// The nodes in each second of a day: the lower bound, the model's and Muster's.
pub struct Panel {
    pub title: &'static str,
    pub series: [Vec<usize>; 3],
}

pub fn draw(panels: &[Panel]) -> String {
    let height = LEGEND_HEIGHT + PANEL_HEIGHT * panels.len();
    let mut lines = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" font-family="sans-serif" font-size="12">"#
        ),
        "<title>Nodes over a simulated day</title>".into(),
        format!(r#"<rect width="{WIDTH}" height="{height}" fill="white"/>"#),
    ];
    for ((name, colour), x) in SERIES.into_iter().rev().zip([LEFT, LEFT + 100, LEFT + 370]) {
        lines.push(format!(r#"<rect x="{x}" y="16" width="22" height="4" fill="{colour}"/>"#));
        lines.push(format!(r#"<text x="{}" y="22">{name}</text>"#, x + 28));
    }
    for (at, panel) in panels.iter().enumerate() {
        lines.push(format!(r#"<g transform="translate({LEFT} {})">"#, LEGEND_HEIGHT + 30 + at * PANEL_HEIGHT));
        lines.extend(draw_panel(panel));
        lines.push("</g>".into());
    }
    lines.join("\n") + "\n</svg>\n"
}

fn draw_panel(Panel { title, series }: &Panel) -> Vec<String> {
    let step = series.iter().flatten().max().map_or(1, |most| most.div_ceil(20).max(1)) * 5;
    let y = |nodes: usize| PLOT_HEIGHT - nodes * PLOT_HEIGHT / (4 * step);
    let mut lines = vec![format!(r#"<text y="-12" font-weight="bold">{title}: nodes</text>"#)];
    for nodes in (0..=4).map(|line| line * step) {
        lines.push(format!(r##"<path d="M0 {}h{PLOT_WIDTH}" stroke="#dddddd"/>"##, y(nodes)));
        lines.push(format!(r#"<text x="-8" y="{}" text-anchor="end">{nodes}</text>"#, y(nodes) + 4));
    }
    for hour in (0..=24).step_by(4) {
        let (x, y) = (hour * PLOT_WIDTH / 24, PLOT_HEIGHT + 18);
        lines.push(format!(r#"<text x="{x}" y="{y}" text-anchor="middle">{hour:02}:00</text>"#));
    }
    for (at, (nodes, (_, colour))) in series.iter().zip(SERIES).enumerate() {
        let mut points = Vec::from_iter(nodes.iter().copied().step_by(DAY.end as usize / PLOT_WIDTH).enumerate());
        points.dedup_by_key(|(_, nodes)| *nodes);
        let steps = String::from_iter(points.iter().map(|(x, nodes)| format!("H{x}V{}", y(*nodes))));
        lines.push(if at == 0 {
            format!(r#"<path d="M0 {0}{steps}H{PLOT_WIDTH}V{0}Z" fill="{colour}" fill-opacity="0.4"/>"#, y(0))
        } else {
            let start = y(nodes.first().copied().unwrap_or_default());
            format!(r#"<path d="M0 {start}{steps}H{PLOT_WIDTH}" fill="none" stroke="{colour}" stroke-width="1.5"/>"#)
        });
        let (x, y, hours) = (PLOT_WIDTH + 14, 80 + 18 * [2, 0, 1][at], nodes.iter().sum::<usize>() / HOUR as usize);
        lines.push(format!(r#"<text x="{x}" y="{y}" fill="{colour}" font-weight="bold">{hours}</text>"#));
    }
    lines.push(format!(r#"<text x="{}" y="62">Node-hours</text>"#, PLOT_WIDTH + 14));
    lines
}
