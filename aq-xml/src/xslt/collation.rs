//! The dictionary order of `xsl:sort`: letters first, then accents and spacing, then case.

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::{decompose_canonical, is_combining_mark};

/// ASCII punctuation sorts before digits and letters, in this order.
const PUNCTUATION: &str = "_,;:!?/.`^~'\"()[]{}@$*\\&#%+<=>|";
/// The weight of the first letter or digit. Four are left free after each, for tailoring.
const LETTERS: u32 = 0x20_0000;
const PLAIN: u32 = 1;

/// The language of a tag such as `sv-FI`.
pub(super) fn primary_language(tag: &str) -> String {
    tag.split(['-', '_']).next().unwrap_or("").to_ascii_lowercase()
}

pub(super) struct Collation {
    /// Each entry is a plain letter, then the letters of their own that follow it.
    tailoring: &'static [&'static str],
    upper_first: bool,
    accents: Vec<u32>,
    cases: Vec<u32>,
}

impl Collation {
    pub(super) fn new(lang: &str, upper_first: bool) -> Self {
        let tailoring: &[&str] = match primary_language(lang).as_str() {
            "sv" | "fi" => &["zåäö"],
            "da" | "nb" | "nn" | "no" => &["zæøå"],
            "es" => &["nñ"],
            "pl" => &["aą", "cć", "eę", "lł", "nń", "oó", "sś", "zźż"],
            "cs" | "sk" | "sl" => &["cč", "rř", "sš", "zž"],
            "tr" => &["cç", "gğ", "hı", "oö", "sş", "uü"],
            _ => &[],
        };
        Self { tailoring, upper_first, accents: Vec::new(), cases: Vec::new() }
    }

    /// Appends a key that compares as `text` should sort.
    pub(super) fn append_key(&mut self, text: &str, key: &mut Vec<u32>) {
        if text.is_ascii() {
            for c in text.chars() {
                self.add(c.to_ascii_lowercase(), c.is_ascii_uppercase(), key);
            }
        } else {
            for c in text.nfc() {
                c.to_lowercase().for_each(|lower| self.add_letter(lower, lower != c, key));
            }
        }
        key.push(0);
        key.append(&mut self.accents);
        key.push(0);
        key.append(&mut self.cases);
    }

    fn add_letter(&mut self, c: char, is_upper: bool, key: &mut Vec<u32>) {
        let tailored = self.tailoring.iter().find_map(|letters| {
            let (_, rank) = letters.chars().zip(0..).find(|&(letter, _)| letter == c)?;
            Some(weight(letters.chars().next()?) + rank)
        });
        // Cyrillic short i is a letter of its own wherever it is used.
        if let Some(weight) = tailored.or((c == 'й').then(|| weight(c))) {
            return self.add_weight(weight, is_upper, key);
        }
        let plain = match c {
            'ß' => "ss",
            'æ' => "ae",
            'œ' => "oe",
            'þ' => "th",
            'ø' => "o",
            'ł' => "l",
            'đ' | 'ð' => "d",
            'ı' => "i",
            'ς' => "σ",
            _ => return decompose_canonical(c, |part| self.add(part, is_upper, key)),
        };
        plain.chars().for_each(|part| self.add(part, is_upper, key));
        self.accents.push(u32::from(c));
    }

    #[inline]
    fn add(&mut self, c: char, is_upper: bool, key: &mut Vec<u32>) {
        if c == '-' || c.is_whitespace() || (!c.is_ascii() && is_combining_mark(c)) {
            self.accents.push(u32::from(c));
        } else {
            self.add_weight(weight(c), is_upper, key);
        }
    }

    #[inline]
    fn add_weight(&mut self, weight: u32, is_upper: bool, key: &mut Vec<u32>) {
        key.push(weight);
        self.accents.push(PLAIN);
        self.cases.push(u32::from(is_upper != self.upper_first));
    }
}

#[inline]
fn weight(c: char) -> u32 {
    if c.is_alphanumeric() {
        return LETTERS + 5 * u32::from(c);
    }
    let listed = PUNCTUATION.chars().zip(1..).find(|&(mark, _)| mark == c);
    listed.map_or(64 + u32::from(c), |(_, rank)| rank)
}
