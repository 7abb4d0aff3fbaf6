//! BM25 over the fields of each tool, with each word of a query standing also for its relatives.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use super::words;
use crate::wire::Object;

const K1: f32 = 1.6;
const B: f32 = 0.75;

const NAME: f32 = 3.0;
const PROSE: f32 = 1.0;
const ARGUMENTS: f32 = 0.3;

/// What a related word counts for: beside the query's own, in its absence, and as a translation.
const SYNONYM: f32 = 0.35;
const STAND_IN: f32 = 0.5;
const TRANSLATION: f32 = 0.8;

/// More than this of a query or a field adds only noise and time.
const LONGEST_TEXT: usize = 2_000;

pub struct Index {
    /// For each term, the tools that have it and what it adds to their score.
    postings: HashMap<String, Vec<(u32, f32)>>,
    tools: usize,
}

impl Index {
    /// Takes each tool's server, the name that the server knows it by, and its definition.
    pub fn new<'a>(tools: impl Iterator<Item = (&'a str, String, Object)>) -> Self {
        let mut postings: HashMap<String, Vec<(u32, f32)>> = HashMap::new();
        let mut lengths = Vec::new();
        for (tool, (server, name, definition)) in (0..).zip(tools) {
            let text = |key| definition.text(key).unwrap_or_default().into_owned();
            let exposed = text("name");
            let alias = if exposed.ends_with(&name) { String::new() } else { exposed };
            let fields = [
                (name, NAME),
                (alias, PROSE),
                (server.into(), PROSE),
                (text("title"), PROSE),
                (text("description"), PROSE),
                (arguments(&definition), ARGUMENTS),
            ];
            let length = lengths.push_mut(0.0);
            for (text, weight) in fields {
                for term in words::terms(cut(&text)) {
                    *length += weight;
                    match postings.entry(term).or_default() {
                        list if list.last().is_none_or(|last| last.0 != tool) => {
                            list.push((tool, weight))
                        }
                        list => list.last_mut().into_iter().for_each(|last| last.1 += weight),
                    }
                }
            }
        }

        let count = lengths.len() as f32;
        let average = lengths.iter().sum::<f32>() / count;
        for list in postings.values_mut() {
            let rarity = (1.0 + (count - list.len() as f32 + 0.5) / (list.len() as f32 + 0.5)).ln();
            for (tool, frequency) in list {
                let verbosity = 1.0 - B + B * lengths[*tool as usize] / average;
                *frequency = rarity * *frequency * (K1 + 1.0) / (*frequency + K1 * verbosity);
            }
        }
        Self { postings, tools: lengths.len() }
    }

    /// The positions of the best tools, best first.
    pub fn search(&self, query: &str, limit: usize) -> Vec<usize> {
        let terms: BTreeSet<_> = words::terms(cut(query)).into_iter().collect();
        let (mut scores, mut best) = (vec![0.0_f32; self.tools], vec![0.0_f32; self.tools]);
        for term in &terms {
            let same_language = if self.postings.contains_key(term) { SYNONYM } else { STAND_IN };
            let relatives =
                words::related(term).iter().filter(|relative| !terms.contains(*relative));
            let relatives = relatives.map(|relative| {
                (
                    relative,
                    if relative.is_ascii() == term.is_ascii() {
                        same_language
                    } else {
                        TRANSLATION
                    },
                )
            });
            let lists = relatives
                .chain([(term, 1.0)])
                .filter_map(|(word, weight)| Some((self.postings.get(word)?, weight)));
            let lists: Vec<_> = lists.collect();
            // A word counts once for a tool, in whichever of its forms scores best.
            for (list, weight) in &lists {
                list.iter().for_each(|&(tool, score)| {
                    best[tool as usize] = best[tool as usize].max(weight * score)
                });
            }
            for &(tool, _) in lists.iter().flat_map(|(list, _)| *list) {
                scores[tool as usize] += std::mem::take(&mut best[tool as usize]);
            }
        }
        let mut found: Vec<_> = (0..self.tools).filter(|&tool| scores[tool] > 0.0).collect();
        let best_first = |left: &usize, right: &usize| {
            scores[*right].total_cmp(&scores[*left]).then(left.cmp(right))
        };
        if found.len() > limit {
            found.select_nth_unstable_by(limit, best_first);
            found.truncate(limit);
        }
        found.sort_unstable_by(best_first);
        found
    }
}

/// The name, description and choices of each argument.
fn arguments(tool: &Object) -> String {
    let schema: Value =
        tool.get("inputSchema").and_then(|schema| schema.decode()).unwrap_or_default();
    let words =
        schema["properties"].as_object().into_iter().flatten().flat_map(|(name, property)| {
            let texts =
                property["enum"].as_array().into_iter().flatten().chain([&property["description"]]);
            texts.filter_map(Value::as_str).chain([name.as_str()])
        });
    words.collect::<Vec<_>>().join(" ")
}

fn cut(text: &str) -> &str {
    &text[..text.floor_char_boundary(LONGEST_TEXT)]
}
