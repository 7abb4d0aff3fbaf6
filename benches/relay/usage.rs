//! What a process has used, without its children. Not a number if there is none to ask.

use std::fs;

/// User and system time of all its threads.
pub fn cpu_micros(pid: Option<u32>) -> f64 {
    const MICROS_PER_TICK: f64 = 10_000.0;
    figure(pid, "stat", |stat| {
        let ticks = stat.rsplit(')').next()?.split_whitespace().skip(11).take(2);
        Some(ticks.flat_map(str::parse::<f64>).sum::<f64>() * MICROS_PER_TICK)
    })
}

pub fn memory_kib(pid: Option<u32>, name: &str) -> f64 {
    figure(pid, "status", |status| {
        status.split_once(name)?.1.split_whitespace().nth(1)?.parse().ok()
    })
}

fn figure(pid: Option<u32>, file: &str, read: impl Fn(&str) -> Option<f64>) -> f64 {
    let text = pid.and_then(|pid| fs::read_to_string(format!("/proc/{pid}/{file}")).ok());
    text.and_then(|text| read(&text)).unwrap_or(f64::NAN)
}
