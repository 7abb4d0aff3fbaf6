//! The search index: BM25 over the fields of each tool. Each word of a query also matches its
//! synonyms and translations.

mod words;

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use crate::wire::{Json, Object};

/// BM25's parameters: how fast repeated terms stop adding to a score, and how much a long text is
/// penalized.
const K1: f32 = 1.6;
const B: f32 = 0.75;

/// The weights of a tool's fields.
const NAME: f32 = 3.0;
const PROSE: f32 = 1.0;
const ARGUMENTS: f32 = 0.3;

/// The weights of a related word: a synonym of a query word that is in the index, a synonym of one
/// that is not, and a translation.
const SYNONYM: f32 = 0.35;
const SUBSTITUTE: f32 = 0.5;
const TRANSLATION: f32 = 0.8;

/// A query or a field is cut to this length, because more text adds only noise and time.
const MAX_TEXT_BYTES: usize = 2_000;

/// An inverted index of the tools in one view.
pub(crate) struct Index {
    /// For each term, the tools that have it and what it adds to their score.
    postings: HashMap<String, Vec<(u32, f32)>>,
    tools: usize,
}

impl Index {
    /// Takes each tool's server, the name that the server knows it by, and its definition.
    pub(crate) fn new<'a>(tools: impl Iterator<Item = (&'a str, String, Object)>) -> Self {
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
                for term in words::terms(truncate(&text)) {
                    *length += weight;
                    let list = postings.entry(term).or_default();
                    match list.last_mut() {
                        Some((last, frequency)) if *last == tool => *frequency += weight,
                        _ => list.push((tool, weight)),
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

    /// Returns the positions of the best matching tools, best first.
    pub(crate) fn search(&self, query: &str, limit: usize) -> Vec<usize> {
        let terms: BTreeSet<_> = words::terms(truncate(query)).into_iter().collect();
        let (mut scores, mut best) = (vec![0.0_f32; self.tools], vec![0.0_f32; self.tools]);
        for term in &terms {
            let same_language = if self.postings.contains_key(term) { SYNONYM } else { SUBSTITUTE };
            let weight_of = |word: &str| match word.is_ascii() == term.is_ascii() {
                true => same_language,
                false => TRANSLATION,
            };
            let related = words::related(term).iter().filter(|word| !terms.contains(*word));
            let forms = related.map(|word| (word, weight_of(word))).chain([(term, 1.0)]);
            let lists = forms.filter_map(|(word, weight)| Some((self.postings.get(word)?, weight)));
            let lists: Vec<_> = lists.collect();
            // A word counts once for a tool, in whichever of its forms scores best.
            for (list, weight) in &lists {
                for &(tool, score) in *list {
                    best[tool as usize] = best[tool as usize].max(weight * score);
                }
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

/// Joins the name, the description and the allowed values of each argument.
fn arguments(tool: &Object) -> String {
    let schema: Value = tool.get("inputSchema").and_then(Json::decode).unwrap_or_default();
    let properties = schema["properties"].as_object().into_iter().flatten();
    let words = properties.flat_map(|(name, property)| {
        let choices = property["enum"].as_array().into_iter().flatten();
        choices.chain([&property["description"]]).filter_map(Value::as_str).chain([name.as_str()])
    });
    words.collect::<Vec<_>>().join(" ")
}

fn truncate(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]
}
