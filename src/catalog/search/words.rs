//! Text to search terms, in English and Chinese, with no dictionary but a small thesaurus.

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

/// Each line holds words that ask for the same kind of tool.
static THESAURUS: LazyLock<HashMap<String, Vec<String>>> = LazyLock::new(|| {
    let mut related: HashMap<_, Vec<_>> = HashMap::new();
    for line in include_str!("thesaurus.txt").lines() {
        let group: HashSet<_> = line.split_whitespace().map(stem).collect();
        for word in &group {
            related
                .entry(word.clone())
                .or_default()
                .extend(group.iter().filter(|other| *other != word).cloned());
        }
    }
    related
});

pub fn related(term: &str) -> &'static [String] {
    THESAURUS.get(term).map_or(&[], Vec::as_slice)
}

/// Words are split at changes of case and reduced to their stems. Chinese has no spaces, so each
/// pair of characters counts as a word, and so does any longer one that the thesaurus has.
pub fn terms(text: &str) -> Vec<String> {
    static PIECES: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\p{Han}+|\p{Lu}*\p{Ll}+|\p{Lu}+|[\p{Lo}--\p{Han}]+|[0-9]+")
            .expect("a valid pattern")
    });
    static STOPS: LazyLock<HashSet<&str>> = LazyLock::new(|| STOP_WORDS.split(' ').collect());
    let mut terms = Vec::new();
    for piece in PIECES.find_iter(text).map(|piece| piece.as_str()) {
        if piece.starts_with(is_unspaced) {
            let characters: Vec<_> = piece.chars().collect();
            terms.extend(characters.windows(characters.len().min(2)).map(String::from_iter));
            let longer =
                (3..=4).flat_map(|length| characters.windows(length)).map(String::from_iter);
            terms.extend(longer.filter(|word| THESAURUS.contains_key(word)));
        } else {
            let words = split_acronym(piece).map(str::to_lowercase);
            terms.extend(
                words
                    .iter()
                    .filter(|word| !word.is_empty() && !STOPS.contains(word.as_str()))
                    .map(|word| stem(word)),
            );
        }
    }
    terms
}

/// Chinese, Japanese and Korean letters all lie above this.
fn is_unspaced(c: char) -> bool {
    c >= '\u{2e80}'
}

/// `PDFReader` is two words, but `PDFs` is one.
fn split_acronym(piece: &str) -> [&str; 2] {
    match piece.rfind(char::is_uppercase) {
        Some(last) if piece.len() - last > 2 => piece.split_at(last).into(),
        _ => [
            piece
                .strip_suffix('s')
                .filter(|stem| stem.len() > 1 && stem.ends_with(char::is_uppercase))
                .unwrap_or(piece),
            "",
        ],
    }
}

fn stem(word: &str) -> String {
    Stemmer::create(Algorithm::English).stem(word).into_owned()
}
