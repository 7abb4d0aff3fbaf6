//! Reads the CPU time and memory of a process, without its children. Gives NaN without a process.

use std::fs;

/// Returns the user and system time of all the threads of a process.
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
