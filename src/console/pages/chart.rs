//! A bar chart over time, as SVG.

use jiff::Timestamp;
use maud::{Markup, html};

use super::{PageRequest, ui::local_time};

const HEIGHT: f64 = 100.0;
/// The height of the lowest bar, so that one call among thousands is still visible.
const MIN_HEIGHT: f64 = 3.0;

/// One bar of a chart.
pub(crate) struct Step {
    pub start: Timestamp,
    pub value: f64,
    /// The value, with its unit.
    pub text: String,
}

pub(crate) fn bars(req: &PageRequest, title: &str, tone: &str, steps: &[Step]) -> Markup {
    let peak = steps.iter().filter(|it| it.value > 0.0).max_by(|a, b| a.value.total_cmp(&b.value));
    let height = |step: &Step| {
        let peak = peak.filter(|_| step.value > 0.0);
        peak.map_or(0.0, |peak| (HEIGHT * step.value / peak.value).round().max(MIN_HEIGHT))
    };
    let when = |step: &Step| local_time(step.start, "%m-%d %H:%M");
    let highest =
        peak.map(|peak| format!("{} {}", req.t("peak", "峰值"), peak.text)).unwrap_or_default();
    html! {
        svg class={ "chart " (tone) } viewBox={ "0 0 " (steps.len() * 10) " " (HEIGHT) }
            preserveAspectRatio="none" role="img" aria-label={ (title) " " (highest) } {
            @for (at, step) in steps.iter().enumerate() {
                g {
                    title { (when(step)) "  " (step.text) }
                    rect.track x=(at * 10 + 1) width="8" height=(HEIGHT) {}
                    rect x=(at * 10 + 1) width="8" y=(HEIGHT - height(step))
                        height=(height(step)) {}
                }
            }
        }
        p.axis {
            span { (steps.first().map(when).unwrap_or_default()) }
            span { (highest) }
            span { (req.t("now", "现在")) }
        }
    }
}
