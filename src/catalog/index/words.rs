//! Splits English and Chinese text into search terms. The only dictionary is a small thesaurus.

use std::{
    collections::{HashMap, HashSet},
    sync::LazyLock,
};

use regex::Regex;
use rust_stemmers::{Algorithm, Stemmer};

const STOP_WORDS: &str = "a about above after again all also am an and any are as at be because \
    been before being between both but by can could d did do does doing for from further give had \
    has have having he help her here him his how i if in into is it its just know let like ll m me \
    might more most much must my need no nor not of on once only or other our out over own please \
    provide re s she should so some such t tell than that the their them then there these they this \
    those through to too under until up us ve very want was we were what when where which while who \
    whom why will with would you your";

/// The related words of each stem. Each line of the file has words that ask for the same kind of
/// tool.
static THESAURUS: LazyLock<HashMap<String, Vec<String>>> = LazyLock::new(|| {
    let mut related: HashMap<_, Vec<_>> = HashMap::new();
    for line in include_str!("thesaurus.txt").lines() {
        let group: HashSet<_> = line.split_whitespace().map(stem).collect();
        for word in &group {
            let others = group.iter().filter(|other| *other != word).cloned();
            related.entry(word.clone()).or_default().extend(others);
        }
    }
    related
});

pub(crate) fn related(term: &str) -> &'static [String] {
    THESAURUS.get(term).map_or(&[], Vec::as_slice)
}

/// Returns the search terms of a text. Words are split at changes of case and reduced to their
/// stems. Chinese has no spaces, so each pair of characters counts as a word, and so does any
/// longer sequence that is in the thesaurus.
pub(crate) fn terms(text: &str) -> Vec<String> {
    static PIECES: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\p{Han}+|\p{Lu}*\p{Ll}+|\p{Lu}+|[\p{Lo}--\p{Han}]+|[0-9]+")
            .expect("a valid pattern")
    });
    static STOPS: LazyLock<HashSet<&str>> = LazyLock::new(|| STOP_WORDS.split(' ').collect());
    let mut terms = Vec::new();
    for piece in PIECES.find_iter(text).map(|piece| piece.as_str()) {
        if piece.starts_with(is_cjk) {
            let characters: Vec<_> = piece.chars().collect();
            terms.extend(characters.windows(characters.len().min(2)).map(String::from_iter));
            let longer =
                (3..=4).flat_map(|length| characters.windows(length)).map(String::from_iter);
            terms.extend(longer.filter(|word| THESAURUS.contains_key(word)));
        } else {
            let words = split_acronym(piece).map(str::to_lowercase);
            let is_term = |word: &&String| !word.is_empty() && !STOPS.contains(word.as_str());
            terms.extend(words.iter().filter(is_term).map(|word| stem(word)));
        }
    }
    terms
}

/// Whether a letter is Chinese, Japanese or Korean. All of those have code points from U+2E80 on.
fn is_cjk(c: char) -> bool {
    c >= '\u{2e80}'
}

/// Splits an acronym from the word after it: `PDFReader` is two words, but `PDFs` is one.
fn split_acronym(piece: &str) -> [&str; 2] {
    let is_acronym = |stem: &&str| stem.len() > 1 && stem.ends_with(char::is_uppercase);
    match piece.rfind(char::is_uppercase) {
        Some(last) if piece.len() - last > 2 => piece.split_at(last).into(),
        _ => [piece.strip_suffix('s').filter(is_acronym).unwrap_or(piece), ""],
    }
}

fn stem(word: &str) -> String {
    Stemmer::create(Algorithm::English).stem(word).into_owned()
}
