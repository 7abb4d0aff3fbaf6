//! Bounds how many events of one kind are recorded, since strangers can cause some kinds.

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;

const WINDOW: Duration = Duration::from_secs(60);
const PER_WINDOW: u64 = 100;

#[derive(Default)]
pub struct Flood(HashMap<&'static str, Window>);

struct Window {
    began: Instant,
    seen: u64,
}

impl Flood {
    pub fn admits(&mut self, kind: &'static str) -> bool {
        let window = self.0.entry(kind).or_insert(Window { began: Instant::now(), seen: 0 });
        window.seen += 1;
        window.seen <= PER_WINDOW
    }

    /// Ends the windows whose time is up, or else `all`, and says how many events each left out.
    pub fn end_windows(&mut self, all: bool) -> Vec<(&'static str, u64)> {
        let ended = self.0.extract_if(|_, window| all || window.began.elapsed() >= WINDOW);
        let left_out = ended.map(|(kind, window)| (kind, window.seen.saturating_sub(PER_WINDOW)));
        left_out.filter(|&(_, count)| count > 0).collect()
    }
}
