//! The first page: traffic, the servers and the machine.

use std::time::Duration;

use jiff::Timestamp;
use maud::{Markup, html};

use super::{
    browser::{Fault, Page},
    chart::{self, Step},
    frame::{self, Section},
    machine, parts, servers,
    visit::Visit,
};
use crate::{
    audit::{Filter, Tally},
    sysmon::Vitals,
};

/// Each with the hours in a step, and the number of steps. The index has sums by the hour.
const RANGES: [(&str, i64, i64); 3] = [("24h", 1, 24), ("7d", 6, 28), ("30d", 24, 30)];
const ONE_STEP_FOR_ALL: Duration = Duration::from_secs(1_000_000 * 24 * 3600);

pub async fn page(v: &Visit<'_>) -> Page {
    let (gateway, caller) = (v.gateway(), v.onlooker()?);
    // A reading takes a fifth of a second, so it is left to the page's own updates.
    let vitals = match v.given("live") {
        Some(_) => Vitals::of(gateway.catalog.pool.monitor()).await,
        None => {
            gateway.catalog.revalidate(&*v.seat(&caller).await?);
            None
        }
    };
    let (range, hours, steps) =
        RANGES.into_iter().find(|it| it.0 == v.field("range")).unwrap_or(RANGES[0]);
    let is_complete = v.console.catch_up().await?;
    let traffic = traffic(v, hours * 3600, steps).await?;
    let (seat, status) = (v.seat(&caller).await?, gateway.status_from(&caller.viewpoint()).await?);

    let names = v.t(["24 hours", "7 days", "30 days"], ["24 小时", "7 天", "30 天"]);
    let ranges = RANGES
        .iter()
        .zip(names)
        .map(|(it, name)| (format!("./?range={}", it.0), name, it.0 == range));
    let controls = html! { (parts::live_switch(v)) (parts::tabs(ranges)) };
    let content = html! {
        div #traffic data-live="at-once" {
            @if let Some(error) = &status.config_error {
                div.notice.bad {
                    (v.t(
                        "The config has a mistake, so the last good one is still in force.",
                        "配置有误，仍在使用上一份有效配置。",
                    ))
                    pre { (error) }
                }
            }
            @if !gateway.journal.is_writable() {
                (parts::alert(v.t(
                    "The audit log cannot be written, so calls are refused.",
                    "审计日志无法写入，调用均被拒绝。",
                )))
            }
            (parts::indexing_notice(v, is_complete))
            (traffic)
        }
        h2 { (v.t("Servers", "服务器")) }
        div #servers data-live { (servers::list(v, &seat, vitals.as_ref())) }
        h2 { (v.t("This machine", "本机")) }
        div #machine .tiles data-live { (machine::tiles(v, vitals.as_ref())) }
    };
    Ok(frame::page(v, Section::Overview, v.t("Overview", "概览"), controls, content))
}

async fn traffic(v: &Visit<'_>, seconds: i64, count: i64) -> Result<Markup, Fault> {
    let first = Timestamp::now().as_second() / seconds - count + 1;
    let start = |step| Timestamp::from_second((first + step) * seconds).unwrap_or_default();
    let (index, filter) = (&v.console.index, Filter { since: Some(start(0)), ..Filter::default() });
    let (mut series, total) = tokio::try_join!(
        index.series(filter.clone(), Duration::from_secs(seconds as u64)),
        index.series(filter, ONE_STEP_FOR_ALL),
    )?;
    let total = total.into_values().next().unwrap_or_default();
    let tallies: Vec<_> =
        (0..count).map(start).map(|at| (at, series.remove(&at).unwrap_or_default())).collect();

    let tile = |title: &str, tone: &str, note: String, measure: fn(&Tally) -> (f64, String)| {
        let steps = tallies.iter().map(|(start, tally)| {
            let (value, text) = measure(tally);
            Step { start: *start, value, text }
        });
        html! { section.card.tile {
            h3 { (title) }
            p.figure { (measure(&total).1) " " small { (note) } }
            (chart::bars(v, title, tone, &steps.collect::<Vec<_>>()))
        } }
    };
    let share = format!("{:.1}%", 100.0 * total.errors as f64 / total.calls.max(1) as f64);
    let median = format!("{} {}", v.t("median", "中位数"), parts::duration(total.percentile(0.5)));
    Ok(html! { div.tiles {
        (tile(
            v.t("Calls", "调用"),
            "",
            String::new(),
            |it| (it.calls as f64, parts::count(it.calls)),
        ))
        (tile(
            v.t("Errors", "错误"),
            "bad",
            share,
            |it| (it.errors as f64, parts::count(it.errors)),
        ))
        (tile(v.t("Latency, 95th percentile", "延迟（P95）"), "", median, |it| {
            let time = it.percentile(0.95);
            (time.unwrap_or_default().as_secs_f64(), parts::duration(time))
        }))
    } })
}
