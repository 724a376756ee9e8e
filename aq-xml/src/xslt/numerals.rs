//! The formats of `xsl:number`.

use super::collation::primary_language;
use super::decimal::write_grouped;

/// The zero of each script that has decimal digits in the Basic Multilingual Plane's main blocks.
const ZEROS: &str = "0٠۰߀०০੦૦୦௦౦೦൦๐໐༠၀០᠐０";
const LATIN: &str = "abcdefghijklmnopqrstuvwxyz";
const ALPHABETS: [&str; 8] = [
    LATIN,
    "αβγδεζηθικλμνξοπρστυφχψω",
    "абвгдежзиклмнопрстуфхцчшщыэюя",
    "אבגדהוזחטיכלמנסעפצקרשת",
    "アイウエオカキクケコサシスセソタチツテトナニヌネノハヒフヘホマミムメモヤユヨラリルレロワヰヱヲン",
    "イロハニホヘトチリヌルヲワカヨタレソツネナラムウヰノオクヤマケフコエテアサキユメミシヱヒモセス",
    "あいうえおかきくけこさしすせそたちつてとなにぬねのはひふへほまみむめもやゆよらりるれろわゐゑをん",
    "いろはにほへとちりぬるをわかよたれそつねならむうゐのおくやまけふこえてあさきゆめみしゑひもせす",
];
/// Traditional systems with one letter for each of 1 to 9, 10 to 90, and so on.
const ADDITIVE: [&str; 4] = [
    "αβγδεϛζηθικλμνξοπϟρστυφχψωϡ",
    "авгдеѕзиѳіклмнѯопчрстуфхѱѡц",
    "אבגדהוזחטיכלמנסעפצקרשת",
    "აბგდევზჱთიკლმნჲოპჟრსტჳფქღყშჩცძწჭხჴჯჰ",
];

pub(super) struct Format<'f> {
    pub(super) picture: &'f str,
    pub(super) lang: &'f str,
    /// `letter-value`, if it is given.
    pub(super) is_alphabetic: Option<bool>,
    /// The size of a group, which is 0 for none, and the separator.
    pub(super) grouping: (usize, &'f str),
}

impl Format<'_> {
    /// Passes `emit` the formatted list piece by piece.
    pub(super) fn write<E>(
        &self,
        numbers: &[u64],
        mut emit: impl FnMut(&str) -> Result<(), E>,
    ) -> Result<(), E> {
        let split = |text: &'_ str, alphanumeric: bool| {
            text.find(|c: char| c.is_alphanumeric() != alphanumeric).unwrap_or(text.len())
        };
        let (prefix, mut rest) = self.picture.split_at(split(self.picture, false));
        let suffix =
            &self.picture[self.picture.trim_end_matches(|c: char| !c.is_alphanumeric()).len()..];
        emit(prefix)?;
        let (mut separator, mut token, mut next_separator) = (".", "1", ".");
        for (index, &number) in numbers.iter().enumerate() {
            if !rest.is_empty() {
                separator = next_separator;
                (token, rest) = rest.split_at(split(rest, true));
                (next_separator, rest) = rest.split_at(split(rest, false));
            }
            if index > 0 {
                emit(separator)?;
            }
            emit(&self.numeral(number, token))?;
        }
        emit(suffix)
    }

    fn numeral(&self, number: u64, token: &str) -> String {
        let lower = token.to_lowercase();
        match self.in_letters(number, &lower).filter(|_| number > 0) {
            Some(letters) if lower != token => letters.to_uppercase(),
            Some(letters) => letters,
            None => {
                let zero = zero_of(token);
                let width = zero.map_or(1, |_| token.chars().count());
                let mut out = String::new();
                write_grouped(
                    &number.to_string(),
                    width,
                    zero.unwrap_or('0'),
                    self.grouping,
                    &mut out,
                );
                out
            }
        }
    }

    /// The number in the lower-case sequence that starts with `token`, if there is one.
    fn in_letters(&self, number: u64, token: &str) -> Option<String> {
        let first: char = token.parse().ok()?;
        let starting =
            |lists: &[&'static str]| lists.iter().copied().find(|it| it.starts_with(first));
        let letters = match (first, primary_language(self.lang).as_str()) {
            ('i', _) if self.is_alphabetic != Some(true) => return roman(number),
            ('a', "sv" | "fi") => "abcdefghijklmnopqrstuvwxyzåäö",
            ('a', "da" | "nb" | "nn" | "no") => "abcdefghijklmnopqrstuvwxyzæøå",
            ('a', "es") => "abcdefghijklmnñopqrstuvwxyz",
            ('b'..='z', _) => &LATIN[LATIN.find(first)?..],
            _ => match (starting(&ADDITIVE), starting(&ALPHABETS), self.is_alphabetic) {
                (Some(letters), _, Some(false)) | (Some(letters), None, _) => {
                    return additive(number, letters);
                }
                (_, alphabet, _) => alphabet?,
            },
        };
        alphabetic(number, letters)
    }
}

/// The zero digit of a token such as `1` or `001`.
fn zero_of(token: &str) -> Option<char> {
    let mut digits = token.chars();
    let one = u32::from(digits.next_back()?);
    let zero = ZEROS.chars().find(|&zero| u32::from(zero) + 1 == one)?;
    digits.all(|digit| digit == zero).then_some(zero)
}

/// a, b, … z, aa, ab, …
fn alphabetic(mut number: u64, letters: &str) -> Option<String> {
    let base = u64::try_from(letters.chars().count()).ok().filter(|&base| base > 1)?;
    let mut numeral = String::new();
    while number > 0 {
        numeral.insert(0, letters.chars().nth(usize::try_from((number - 1) % base).ok()?)?);
        number = (number - 1) / base;
    }
    Some(numeral)
}

fn additive(number: u64, letters: &str) -> Option<String> {
    let values = (0..4).flat_map(|power| (1..=9).map(move |digit| digit * 10_u64.pow(power)));
    let mut table: Vec<(u64, String)> = values.zip(letters.chars().map(String::from)).collect();
    let limit = if table.len() > 27 { 10_000 } else { 1_000 };
    table.reverse();
    // Hebrew writes 15 and 16 as 9 + 6 and 9 + 7.
    (number < limit).then(|| greedy(number, &table).replace("יה", "טו").replace("יו", "טז"))
}

fn roman(number: u64) -> Option<String> {
    let values = [1000, 900, 500, 400, 100, 90, 50, 40, 10, 9, 5, 4, 1];
    let table: Vec<_> =
        values.into_iter().zip("m cm d cd c xc l xl x ix v iv i".split(' ')).collect();
    (number < 5_000).then(|| greedy(number, &table))
}

/// Takes the largest value that fits, again and again.
fn greedy(mut number: u64, table: &[(u64, impl AsRef<str>)]) -> String {
    let mut numeral = String::new();
    for (value, letters) in table {
        while number >= *value {
            numeral.push_str(letters.as_ref());
            number -= value;
        }
    }
    numeral
}
