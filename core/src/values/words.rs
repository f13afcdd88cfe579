//! How text becomes the *terms* that a search looks for.
//!
//! Text is split into words by Unicode's rules (UAX #29), and each word loses its case and
//! diacritics. A stored word has a term for each of its prefixes, and one for the whole word, which
//! ends in a space: `Über` has `u`, `ub`, `ube`, `uber` and `uber `. So a search is a set of
//! equalities, on a list that queries and indexes name like a property: `title.__words__`.

use std::collections::BTreeSet;

use caseless::Caseless;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::canonical_combining_class;
use unicode_segmentation::UnicodeSegmentation;

use super::error::{Error, Result};
use super::limits::{SEARCH_WORDS, WORD_CHARACTERS};

const SUFFIX: &str = ".__words__";
/// Raise this with any change to the terms that this file makes. Every index of terms is then built
/// anew.
const RULES: u32 = 1;
/// Stretches an Arabic word, and is no letter of it.
const TATWEEL: char = '\u{640}';

/// The name by which queries and indexes refer to the terms of a property.
pub fn words_of(property: &str) -> String {
    format!("{property}{SUFFIX}")
}

/// The searched property, if `name` refers to its terms: `title`, of `title.__words__`.
pub fn searched_property(name: &str) -> Option<&str> {
    name.strip_suffix(SUFFIX)
}

/// The version of these rules, and the Unicode version of each table that they use.
pub(crate) fn tokenizer_version() -> String {
    let (segmentation, ..) = unicode_segmentation::UNICODE_VERSION;
    let (normalization, ..) = unicode_normalization::UNICODE_VERSION;
    let (case_folding, ..) = caseless::UNICODE_VERSION;
    format!("{RULES}/{segmentation}/{normalization}/{case_folding}")
}

/// Calls `visit` with each term of a stored text. A term may come more than once.
pub(crate) fn each_stored_term(text: &str, mut visit: impl FnMut(&str)) {
    for mut word in BTreeSet::from_iter(words(text)) {
        word.push(' ');
        for (start, character) in word.char_indices() {
            visit(&word[..start + character.len_utf8()]);
        }
    }
}

/// The terms that a text must have to match a search: each word whole, but the last as a prefix.
pub(crate) fn search_terms(search: &str) -> Result<BTreeSet<String>> {
    let mut terms = BTreeSet::new();
    let mut words = words(search).peekable();
    while let Some(word) = words.next() {
        let whole = format!("{word} ");
        // A text that has a whole word has it as a prefix too.
        let is_prefix = words.peek().is_none() && !terms.contains(&whole);
        terms.insert(if is_prefix { word } else { whole });
        if terms.len() > SEARCH_WORDS {
            return Err(Error::bad_input(format!("a search has at most {SEARCH_WORDS} words")));
        }
    }
    Ok(terms)
}

fn words(text: &str) -> impl Iterator<Item = String> {
    text.unicode_words().map(fold).filter(|word| !word.is_empty())
}

/// The start of a word, without case or diacritics.
fn fold(word: &str) -> String {
    if word.is_ascii() {
        return word[..word.len().min(WORD_CHARACTERS)].to_ascii_lowercase();
    }
    let letters = word.nfkd().filter(|character| !is_ignored(*character)).default_case_fold();
    letters.flat_map(plain_form).take(WORD_CHARACTERS).collect()
}

fn is_ignored(character: char) -> bool {
    // Accents, and the vowel points of Hebrew, Arabic and Syriac. The other marks are parts of
    // letters, as in Devanagari, Thai and kana.
    let is_diacritic = matches!(canonical_combining_class(character), 1 | 10..=36 | 200..);
    // Unicode's rules leave these in the word before them, and nobody types them in a search.
    let is_hyphen_or_joiner =
        matches!(character, '\u{ad}' | '\u{200c}' | '\u{200d}' | '\u{2060}' | '\u{feff}');
    let is_direction_mark = matches!(
        character,
        '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
    );
    let is_variation_selector =
        matches!(character, '\u{fe00}'..='\u{fe0f}' | '\u{e0100}'..='\u{e01ef}');
    let is_invisible = is_hyphen_or_joiner || is_direction_mark || is_variation_selector;
    is_diacritic || is_invisible || character == TATWEEL || character == ' '
}

/// How people type the characters that Unicode does not decompose.
fn plain_form(character: char) -> impl Iterator<Item = char> {
    let (first, second) = match character {
        'æ' => ('a', Some('e')),
        'œ' => ('o', Some('e')),
        'đ' => ('d', None),
        'ħ' => ('h', None),
        'ı' => ('i', None),
        'ł' => ('l', None),
        'ø' => ('o', None),
        '‘' | '’' | 'ʻ' | 'ʼ' => ('\'', None),
        other => (other, None),
    };
    std::iter::once(first).chain(second)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(text: &str, search: &str) -> bool {
        let mut stored = BTreeSet::new();
        each_stored_term(text, |term| _ = stored.insert(term.to_owned()));
        search_terms(search).unwrap().is_subset(&stored)
    }

    #[test]
    fn every_word_is_wanted_whole_but_the_last() {
        assert!(matches("Async Rust, in depth", "depth async ru"));
        assert!(!matches("Async Rust, in depth", "asy rust"));
        assert!(!matches("Async Rust, in depth", "async go"));
        assert!(!matches("Trust", "rust"));
    }

    #[test]
    fn case_and_diacritics_are_ignored_in_both() {
        for (one, other) in [
            ("Crème BRÛLÉE", "cre\u{300}me brulee"),
            ("Straße", "STRASSE"),
            ("ΟΔΟΣ", "οδός"),
            ("İstanbul ılık", "istanbul ILIK"),
            ("Łódź Ærø", "lodz aero"),
            ("ﬁne Ｒｕｓｔ™", "fine rust"),
            ("don’t hy\u{ad}phen", "don't hyphen"),
            ("שָׁלוֹם", "שלום"),
            ("مُحَمَّد", "محمد"),
            ("كتـــاب", "كتاب"),
            ("by \u{2068}Ann\u{2069} \u{202a}Bo\u{202c} today", "by ann bo today"),
            ("葛\u{e0100}城", "葛城"),
            ("пʼять", "п'ять"),
        ] {
            assert!(matches(one, other) && matches(other, one), "{one} and {other}");
        }
    }

    #[test]
    fn marks_that_are_parts_of_letters_count() {
        assert!(!matches("कम", "काम"));
        assert!(!matches("カキ", "ガキ"));
        assert!(matches("東京の天気", "東京") && matches("한국어 사전", "한국"));
    }

    #[test]
    fn only_the_start_of_a_long_word_counts() {
        let long = |end: &str| format!("{}{end} x", "é".repeat(WORD_CHARACTERS));
        assert!(matches(&long("a"), &long("b")));
    }

    #[test]
    fn a_repeated_word_counts_once_towards_the_limit() {
        let most = Vec::from_iter((0..SEARCH_WORDS).map(|number| format!("w{number}"))).join(" ");
        assert_eq!(search_terms(&format!("{most} w0")).unwrap().len(), SEARCH_WORDS);
    }

    #[test]
    fn operators_and_symbols_are_not_words() {
        assert_eq!(search_terms("* \"\" -- % 🦀 \0").unwrap(), BTreeSet::new());
        assert!(!matches("cats", "cats OR dogs"));
    }
}
