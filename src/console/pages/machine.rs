//! The overview's tiles for the machine's CPU, memory and GPUs.

use maud::{Markup, html};

use super::{PageRequest, ui::NO_VALUE};
use crate::sysmon::DashboardStats;

pub(crate) fn tiles(req: &PageRequest, stats: Option<&DashboardStats>) -> Markup {
    let cores = stats.map(|it| format!("{} {}", it.cores, req.t("cores", "核")));
    let memory = stats.and_then(|it| it.memory);
    let used = memory.map(|it| format!("{} / {}", it.used_bytes, it.total_bytes));
    let gpus = stats.and_then(|it| it.gpus.as_deref());
    html! {
        (tile("CPU", stats.map(|it| it.cpu.0), cores))
        (tile(req.t("Memory", "内存"), memory.map(|it| it.used_percent.0), used))
        @for gpu in gpus.unwrap_or_default() {
            @let title = gpu.model.as_ref().map_or("GPU".into(), |model| format!("GPU {model}"));
            @let used = gpu.memory.map(|it| format!("{} / {}", it.used_bytes, it.total_bytes));
            (tile(&title, gpu.used_percent.map(|it| it.0), used))
        }
        @if gpus.is_none_or(<[_]>::is_empty) {
            (tile("GPU", None, gpus.map(|_| req.t("none found", "未发现").into())))
        }
    }
}

fn tile(title: &str, percent: Option<f64>, caption: Option<String>) -> Markup {
    html! { section.card.tile {
        h3 { (title) }
        p.figure {
            (percent.map_or(NO_VALUE.into(), |percent| format!("{percent:.0}%")))
            " " small { (caption.unwrap_or_default()) }
        }
        progress max="100" value=(percent.unwrap_or_default()) aria-label=(title) {}
    } }
}
