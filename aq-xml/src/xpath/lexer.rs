//! Splits an expression into tokens.

use super::ast::{Comparison, Operator};
use super::number;
use crate::chars;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Token<'t> {
    /// Punctuation, or one of the operators `/`, `//`, `|`, `and` and `or`.
    Symbol(&'t str),
    Comparison(Comparison),
    Operator(Operator),
    Literal(&'t str),
    Number(f64),
    Variable(&'t str),
    /// A qualified name, `prefix:*` or `*`.
    Name(&'t str),
    /// A name and the `(` after it.
    Call(&'t str),
    /// A name and the `::` after it.
    Axis(&'t str),
    /// Something that starts no token.
    Invalid,
    End,
}

impl Token<'_> {
    /// Whether an operator comes next, so that `*` multiplies and `div` divides.
    fn ends_operand(self) -> bool {
        match self {
            Self::Symbol(symbol) => matches!(symbol, ")" | "]" | "." | ".."),
            Self::Literal(_) | Self::Number(_) | Self::Variable(_) | Self::Name(_) => true,
            _ => false,
        }
    }
}

/// The tokens with their offsets, up to and including `End` or `Invalid`.
pub(super) fn tokens(text: &str) -> Vec<(Token<'_>, usize)> {
    let mut tokens: Vec<(Token<'_>, usize)> = Vec::new();
    let mut rest = text;
    loop {
        rest = chars::trim_start(rest);
        let after_operand = tokens.last().is_some_and(|(token, _)| token.ends_operand());
        let (token, length) = next(rest, after_operand);
        tokens.push((token, text.len() - rest.len()));
        if matches!(token, Token::End | Token::Invalid) {
            return tokens;
        }
        rest = &rest[length..];
    }
}

fn next(text: &str, after_operand: bool) -> (Token<'_>, usize) {
    match text.as_bytes() {
        [] => (Token::End, 0),
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => {
            let length = number_len(text);
            (Token::Number(number::parse(&text[..length])), length)
        }
        [quote @ (b'"' | b'\''), ..] => match text[1..].find(char::from(*quote)) {
            Some(length) => (Token::Literal(&text[1..=length]), length + 2),
            None => (Token::Invalid, 0),
        },
        [b'/', b'/', ..] | [b'.', b'.', ..] => (Token::Symbol(&text[..2]), 2),
        [b'(' | b')' | b'[' | b']' | b'.' | b'@' | b',' | b'/' | b'|', ..] => {
            (Token::Symbol(&text[..1]), 1)
        }
        [b'=', ..] => (Token::Comparison(Comparison::Equal), 1),
        [b'!', b'=', ..] => (Token::Comparison(Comparison::NotEqual), 2),
        [b'<', b'=', ..] => (Token::Comparison(Comparison::LessOrEqual), 2),
        [b'<', ..] => (Token::Comparison(Comparison::Less), 1),
        [b'>', b'=', ..] => (Token::Comparison(Comparison::GreaterOrEqual), 2),
        [b'>', ..] => (Token::Comparison(Comparison::Greater), 1),
        [b'+', ..] => (Token::Operator(Operator::Add), 1),
        [b'-', ..] => (Token::Operator(Operator::Subtract), 1),
        [b'*', ..] if after_operand => (Token::Operator(Operator::Multiply), 1),
        [b'*', ..] => (Token::Name("*"), 1),
        [b'$', ..] => match qname_len(&text[1..]) {
            0 => (Token::Invalid, 0),
            length => (Token::Variable(&text[1..=length]), length + 1),
        },
        _ if after_operand => operator_name(text),
        _ => name(text),
    }
}

/// The length of the number that `text` starts with.
pub(super) fn number_len(text: &str) -> usize {
    let digits = |from| from + text.bytes().skip(from).take_while(u8::is_ascii_digit).count();
    let whole = digits(0);
    if text[whole..].starts_with('.') { digits(whole + 1) } else { whole }
}

fn operator_name(text: &str) -> (Token<'_>, usize) {
    let length = chars::ncname_len(text);
    match &text[..length] {
        word @ ("and" | "or") => (Token::Symbol(word), length),
        "div" => (Token::Operator(Operator::Divide), length),
        "mod" => (Token::Operator(Operator::Remainder), length),
        _ => (Token::Invalid, 0),
    }
}

fn qname_len(text: &str) -> usize {
    let first = chars::ncname_len(text);
    match text[first..].strip_prefix(':').map(chars::ncname_len) {
        Some(second @ 1..) if first > 0 => first + 1 + second,
        _ => first,
    }
}

fn name(text: &str) -> (Token<'_>, usize) {
    let (name, rest) = text.split_at(qname_len(text));
    let next = chars::trim_start(rest);
    let through = |bytes: usize| text.len() - next.len() + bytes;
    if name.is_empty() {
        (Token::Invalid, 0)
    } else if rest.starts_with(":*") && !name.contains(':') {
        (Token::Name(&text[..name.len() + 2]), name.len() + 2)
    } else if next.starts_with('(') {
        (Token::Call(name), through(1))
    } else if next.starts_with("::") {
        (Token::Axis(name), through(2))
    } else {
        (Token::Name(name), name.len())
    }
}
