//! Splits the text of an expression into tokens.

use std::fmt::Display;

use aq_model::{Error, ErrorKind};
use unicode_ident::{is_xid_continue, is_xid_start};

use super::ast::Dialect;

/// The error is boxed to keep the frames of the recursive parser small.
pub(super) type Parsed<T> = Result<T, Box<Error>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Word,
    /// A name in double quotes.
    QuotedName,
    Text,
    Number,
    Symbol,
    End,
}

#[derive(Clone, Copy)]
pub(super) struct Token<'s> {
    pub(super) kind: Kind,
    /// As written, with any quotes.
    pub(super) text: &'s str,
    pub(super) offset: usize,
}

impl Token<'_> {
    /// Whether this is the given keyword or symbol.
    pub(super) fn is(&self, text: &str) -> bool {
        self.text.eq_ignore_ascii_case(text)
    }

    /// The content of a string or quoted name.
    pub(super) fn unquoted(&self) -> String {
        let quote = &self.text[..1];
        self.text[1..self.text.len() - 1].replace(&quote.repeat(2), quote)
    }
}

/// Longer symbols come before those that they start with.
const SYMBOLS: &[&str] = &["<>", "<=", ">=", "=", "<", ">", "+", "-", "*", "/", "(", ")", ","];
const SQL_SYMBOLS: &[&str] = &["!=", "^=", "||", ".", "[", "]"];

/// An error at a byte offset of the source.
pub(super) fn error_at(source: &str, offset: usize, problem: impl Display) -> Box<Error> {
    let position = source[..offset].chars().count() + 1;
    let message = format!("at position {position}: {problem}");
    Box::new(Error::new(ErrorKind::InvalidExpression, message).with_position(position))
}

/// The tokens, of which the last is [`Kind::End`].
pub(super) fn tokenize(source: &str, dialect: Dialect) -> Parsed<Vec<Token<'_>>> {
    let is_sql = dialect != Dialect::Selector;
    let mut tokens = Vec::new();
    let mut rest = source;
    loop {
        rest = rest.trim_start_matches(|c: char| c.is_ascii_whitespace());
        let offset = source.len() - rest.len();
        let fail = |problem: &str| error_at(source, offset, problem);
        let Some(first) = rest.chars().next() else {
            tokens.push(Token { kind: Kind::End, text: "", offset });
            return Ok(tokens);
        };
        let (kind, length) = match first {
            '-' if is_sql && rest.starts_with("--") => {
                rest = rest.split_once('\n').map_or("", |(_, after)| after);
                continue;
            }
            '/' if is_sql && rest.starts_with("/*") => {
                let end = rest[2..].split_once("*/");
                rest = end.ok_or_else(|| fail("expected */ to close this comment"))?.1;
                continue;
            }
            '\'' => {
                let length = quoted_length(rest, '\'');
                (Kind::Text, length.ok_or_else(|| fail("expected a ' to close this string"))?)
            }
            '"' => {
                let length = quoted_length(rest, '"');
                (Kind::QuotedName, length.ok_or_else(|| fail("expected a \" to close this name"))?)
            }
            _ if starts_number(rest) => (Kind::Number, number_length(rest)),
            _ if starts_word(first) => {
                let continues = |c| is_xid_continue(c) || starts_word(c) || (is_sql && c == '#');
                (Kind::Word, rest.find(|c| !continues(c)).unwrap_or(rest.len()))
            }
            _ => {
                let mut symbols = SYMBOLS.iter().chain(if is_sql { SQL_SYMBOLS } else { &[] });
                let symbol =
                    symbols.find(|symbol| rest.starts_with(**symbol)).ok_or_else(|| {
                        fail(&format!("expected a name, a value or an operator, found {first:?}"))
                    })?;
                (Kind::Symbol, symbol.len())
            }
        };
        tokens.push(Token { kind, text: &rest[..length], offset });
        rest = &rest[length..];
    }
}

/// As in Java: a letter, connecting punctuation or a currency sign.
fn starts_word(symbol: char) -> bool {
    is_xid_start(symbol)
        || matches!(symbol, '_' | '‿' | '⁀' | '⁔' | '︳' | '︴' | '﹍'..='﹏' | '＿')
        || matches!(symbol, '$' | '¢'..='¥' | '\u{58f}' | '\u{60b}' | '\u{7fe}' | '\u{7ff}')
        || matches!(symbol, '৲' | '৳' | '৻' | '૱' | '௹' | '฿' | '៛' | '₠'..='\u{20c0}' | '꠸')
        || matches!(symbol, '\u{fdfc}' | '﹩' | '＄' | '￠' | '￡' | '￥' | '￦')
}

fn starts_number(text: &str) -> bool {
    text.strip_prefix('.').unwrap_or(text).starts_with(|c: char| c.is_ascii_digit())
}

/// Takes trailing letters too, so that `4x` is one bad number rather than two tokens.
fn number_length(text: &str) -> usize {
    let bytes = text.as_bytes();
    let is_hex = matches!(bytes, [b'0', b'x' | b'X', ..]);
    let continues = |pair: &[u8]| match pair[1] {
        b'+' | b'-' => !is_hex && pair[0].eq_ignore_ascii_case(&b'e'),
        byte => byte == b'.' || byte.is_ascii_alphanumeric(),
    };
    1 + bytes.windows(2).take_while(|pair| continues(pair)).count()
}

fn quoted_length(text: &str, quote: char) -> Option<usize> {
    let mut length = 0;
    // A doubled quote reads as a string that ends and starts again.
    while text[length..].starts_with(quote) {
        length += text[length + 1..].find(quote)? + 2;
    }
    Some(length)
}
