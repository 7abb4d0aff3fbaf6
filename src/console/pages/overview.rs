//! The overview, which is an administrator's start page: traffic, servers, hosts and the machine.

use std::time::Duration;

use jiff::Timestamp;
use maud::{Markup, html};

use super::{
    AdminRequest, PageResult, Section, UserRequest, chart, hosts, layout, machine, servers, ui,
};
use crate::{
    audit::{CallStats, Filter},
    sysmon::DashboardStats,
};

/// The time ranges of the charts: the name, the hours in one step, and the number of steps. A step
/// is a whole number of hours, because the index stores sums by the hour.
const RANGES: [(&str, i64, i64); 3] = [("24h", 1, 24), ("7d", 6, 28), ("30d", 24, 30)];
/// A step so long that a series has a single entry, which is the total.
const ONE_STEP_FOR_ALL: Duration = Duration::from_secs(1_000_000 * 24 * 3600);

pub(crate) async fn page(req: AdminRequest) -> PageResult {
    let (gateway, caller) = (req.gateway(), req.caller()?);
    // Reading the machine takes a fifth of a second, so only the page's live updates do it.
    let stats = match req.non_empty("live") {
        Some(_) => DashboardStats::of(&req.console.app.monitor).await,
        None => {
            gateway.catalog.revalidate(&*req.bind(&caller).await?);
            None
        }
    };
    let (range, hours, steps) =
        RANGES.into_iter().find(|it| it.0 == req.field("range")).unwrap_or(RANGES[0]);
    let is_complete = req.console.update_index().await?;
    let traffic = traffic(&req, hours * 3600, steps).await?;
    let bound = req.bind(&caller).await?;
    let status = req.console.app.status(&caller.selector).await?;

    let names = req.t(["24 hours", "7 days", "30 days"], ["24 小时", "7 天", "30 天"]);
    let tab = |id: &str, name| (format!("./?range={id}"), name, id == range);
    let ranges = RANGES.iter().zip(names).map(|(it, name)| tab(it.0, name));
    let controls = html! { (ui::live_switch(&req)) (ui::tabs(ranges)) };
    let content = html! {
        div #traffic data-live="at-once" {
            @if let Some(error) = &status.config_error {
                div.notice.bad {
                    (req.t(
                        "The config has a mistake, so the last good one is still in force.",
                        "配置有误，仍在使用上一份有效配置。",
                    ))
                    pre { (error) }
                }
            }
            @if !gateway.journal.is_writable() {
                (ui::alert(req.t(
                    "The audit log cannot be written, so calls are refused.",
                    "审计日志无法写入，调用均被拒绝。",
                )))
            }
            (ui::indexing_notice(&req, is_complete))
            (traffic)
        }
        h2 { (req.t("Servers", "服务器")) }
        div #servers data-live { (servers::list(&req, &bound, stats.as_ref())) }
        @if req.console.is_standalone() { (hosts::tables(&req).await) }
        h2 { (req.t("This machine", "本机")) }
        div #machine .tiles data-live { (machine::tiles(&req, stats.as_ref())) }
    };
    Ok(layout::page(&req, Section::Overview, req.t("Overview", "概览"), controls, content))
}

/// Renders the charts of calls, errors and latency, over `count` steps of `seconds` each.
async fn traffic(req: &UserRequest, seconds: i64, count: i64) -> PageResult<Markup> {
    let first = Timestamp::now().as_second() / seconds - count + 1;
    let start = |step| Timestamp::from_second((first + step) * seconds).unwrap_or_default();
    let index = &req.console.index;
    let filter = Filter { since: Some(start(0)), ..Filter::default() };
    let (mut series, total) = tokio::try_join!(
        index.series(filter.clone(), Duration::from_secs(seconds as u64)),
        index.series(filter, ONE_STEP_FOR_ALL),
    )?;
    let total = total.into_values().next().unwrap_or_default();
    let by_step: Vec<_> =
        (0..count).map(start).map(|at| (at, series.remove(&at).unwrap_or_default())).collect();

    let tile =
        |title: &str, tone: &str, caption: String, measure: fn(&CallStats) -> (f64, String)| {
            let steps = by_step.iter().map(|(start, stats)| {
                let (value, text) = measure(stats);
                chart::Step { start: *start, value, text }
            });
            html! { section.card.tile {
                h3 { (title) }
                p.figure { (measure(&total).1) " " small { (caption) } }
                (chart::bars(req, title, tone, &steps.collect::<Vec<_>>()))
            } }
        };
    let error_rate = format!("{:.1}%", 100.0 * total.errors as f64 / total.calls.max(1) as f64);
    let median = format!("{} {}", req.t("median", "中位数"), ui::duration(total.percentile(0.5)));
    let calls = |it: &CallStats| (it.calls as f64, ui::count(it.calls));
    let errors = |it: &CallStats| (it.errors as f64, ui::count(it.errors));
    Ok(html! { div.tiles {
        (tile(req.t("Calls", "调用"), "", String::new(), calls))
        (tile(req.t("Errors", "错误"), "bad", error_rate, errors))
        (tile(req.t("Latency, 95th percentile", "延迟（P95）"), "", median, |it| {
            let time = it.percentile(0.95);
            (time.unwrap_or_default().as_secs_f64(), ui::duration(time))
        }))
    } })
}
