//! EXSLT's math, sets and strings modules.

use std::collections::{BTreeSet, HashSet};
use std::f64::consts;
use std::hash::{BuildHasher, RandomState};

use super::Runtime;
use crate::budget::Budget;
use crate::charset::Charset;
use crate::error::{Result, bail, excerpt};
use crate::output::Emitter;
use crate::tree::{Node, NodeKind, QName};
use crate::uri;
use crate::xpath::ast::Expr;
use crate::xpath::eval::Focus;
use crate::xpath::functions::for_each_string;
use crate::xpath::number;
use crate::xpath::object::{Nodes, Object, Text};
use crate::xslt::library::{Math, Sets, Strings};

impl<'a> Runtime<'a> {
    #[inline(never)]
    pub(super) fn math(
        &mut self,
        function: Math,
        arguments: &'a [Expr],
        at: &Focus<'a>,
    ) -> Result<Object<'a>> {
        Ok(Object::Number(match function {
            Math::Unary(apply) => apply(arguments[0].number(self, at)?),
            Math::Binary(apply) => {
                apply(arguments[0].number(self, at)?, arguments[1].number(self, at)?)
            }
            Math::Constant => {
                constant(&arguments[0].string(self, at)?, arguments[1].number(self, at)?)
            }
            Math::Random => (RandomState::new().hash_one(0) >> 11) as f64 / number::EXACT_LIMIT,
            Math::Extreme(pick) | Math::ExtremeNodes(pick) => {
                let nodes = arguments[0].nodes(self, at)?;
                let read = |&node: &Node<'a>| Ok(number::parse(&Text::of(node, &self.budget)?));
                let values = nodes.iter().map(read).collect::<Result<Vec<f64>>>()?;
                let has_nan = values.iter().any(|value| value.is_nan());
                let extreme = values.iter().copied().reduce(pick).filter(|_| !has_nan);
                if let Math::ExtremeNodes(_) = function {
                    let found =
                        nodes.iter().zip(values).filter(|&(_, value)| Some(value) == extreme);
                    return Ok(Object::Nodes(Nodes::Owned(found.map(|(&node, _)| node).collect())));
                }
                extreme.unwrap_or(f64::NAN)
            }
        }))
    }

    #[inline(never)]
    pub(super) fn sets(
        &mut self,
        function: Sets,
        arguments: &'a [Expr],
        at: &Focus<'a>,
    ) -> Result<Object<'a>> {
        let mut nodes = arguments[0].nodes(self, at)?.into_vec();
        let others = arguments.get(1).map_or(Ok(Nodes::NONE), |it| it.nodes(self, at))?;
        self.budget.spend(nodes.len())?;
        let is_shared = |node: &Node<'a>| others.binary_search(node).is_ok();
        match (function, others.first().map(|first| nodes.binary_search(first))) {
            (Sets::HasSameNode, _) => return Ok(Object::Boolean(nodes.iter().any(is_shared))),
            (Sets::Difference, _) => nodes.retain(|node| !is_shared(node)),
            (Sets::Intersection, _) => nodes.retain(is_shared),
            (Sets::Distinct, _) => nodes = distinct(&nodes, &self.budget)?,
            (Sets::Leading | Sets::Trailing, None) => {}
            (Sets::Leading | Sets::Trailing, Some(Err(_))) => nodes.clear(),
            (Sets::Leading, Some(Ok(index))) => nodes.truncate(index),
            (Sets::Trailing, Some(Ok(index))) => drop(nodes.drain(..=index)),
        }
        Ok(Object::Nodes(Nodes::Owned(nodes)))
    }

    #[inline(never)]
    pub(super) fn strings(
        &mut self,
        function: Strings,
        arguments: &'a [Expr],
        at: &Focus<'a>,
    ) -> Result<Object<'a>> {
        let budget = &self.budget.clone();
        let mut string = |index: usize, default: &'static str| {
            arguments.get(index).map_or(Ok(Text::Borrowed(default)), |it| it.string(self, at))
        };
        let text = match function {
            Strings::Tokenize | Strings::Split => {
                let is_split = matches!(function, Strings::Split);
                let (text, separator) =
                    (string(0, "")?, string(1, if is_split { " " } else { " \t\r\n" })?);
                let tokens = self.new_nodes(|out| match &*separator {
                    "" => add_tokens(text.split_inclusive(|_| true), out),
                    _ if is_split => add_tokens(text.split(&*separator), out),
                    _ => {
                        let delimiters: BTreeSet<char> = separator.chars().collect();
                        add_tokens(text.split(|c| delimiters.contains(&c)), out)
                    }
                });
                return tokens.map(Object::Nodes);
            }
            Strings::Replace => return self.replace(arguments, at).map(Object::Nodes),
            Strings::Padding => {
                let pattern = string(1, " ")?;
                let length = number::to_index(arguments[0].number(self, at)?);
                let bytes =
                    length.div_ceil(pattern.chars().count().max(1)).saturating_mul(pattern.len());
                budget.check_output(bytes)?;
                pattern.chars().cycle().take(length).collect()
            }
            Strings::Align => align(&string(0, "")?, &string(1, "")?, &string(2, "left")?),
            Strings::Concat => {
                let mut joined = String::new();
                for_each_string(Object::Nodes(arguments[0].nodes(self, at)?), budget, |part| {
                    joined.push_str(&part);
                    budget.check_output(joined.len())
                })?;
                joined
            }
            Strings::EncodeUri => {
                let text = string(0, "")?;
                expect_utf8(&string(2, "UTF-8")?)?;
                let kept = if arguments[1].boolean(self, at)? { "" } else { ";/?:@&=+$,[]" };
                uri::percent_encode(&text, |byte| {
                    byte.is_ascii_alphanumeric()
                        || "-_.!~*'()".bytes().chain(kept.bytes()).any(|it| it == byte)
                })
            }
            Strings::DecodeUri => {
                expect_utf8(&string(1, "UTF-8")?)?;
                uri::percent_decode(&string(0, "")?).unwrap_or_default()
            }
        };
        budget.check_output(text.len())?;
        Ok(Object::Text(Text::Owned(text)))
    }

    /// `str:replace()`: the longest search string goes first, and replacements are not searched.
    fn replace(&mut self, arguments: &'a [Expr], at: &Focus<'a>) -> Result<Nodes<'a>> {
        let budget = &self.budget.clone();
        let text = arguments[0].string(self, at)?;
        let mut searches = Vec::new();
        for_each_string(arguments[1].object(self, at)?, budget, |search| {
            searches.push((searches.len(), search));
            Ok(())
        })?;
        searches.sort_by_key(|(_, search)| std::cmp::Reverse(search.chars().count()));
        let replacements = arguments[2].object(self, at)?;
        let replacements = self.node_set(replacements)?;
        self.new_nodes(|out| {
            // A stack of what is left to do, each piece with the first search that may split it.
            let mut pending = vec![Piece::Text(&text, 0)];
            while let Some(piece) = pending.pop() {
                let (text, rank) = match piece {
                    Piece::Text(text, rank) => (text, rank),
                    Piece::Replacement(index) => {
                        match replacements.get(index) {
                            Some(node) if node.kind() == NodeKind::Attribute => {
                                out.text(node.value(), false)?
                            }
                            Some(&node) => out.copy(node)?,
                            None => {}
                        }
                        continue;
                    }
                };
                let Some((index, search)) = searches.get(rank) else {
                    out.text(text, false)?;
                    continue;
                };
                // The empty string is found between characters.
                let found = match &**search {
                    "" => text.char_indices().nth(1).map(|(offset, _)| offset),
                    search => text.find(search),
                };
                budget.spend_on(search)?;
                budget.spend_on(&text[..found.unwrap_or(text.len())])?;
                if let Some(offset) = found {
                    pending.push(Piece::Text(&text[offset + search.len()..], rank));
                    pending.push(Piece::Replacement(*index));
                }
                pending.push(Piece::Text(&text[..found.unwrap_or(text.len())], rank + 1));
            }
            Ok(())
        })
    }
}

enum Piece<'t> {
    Text(&'t str, usize),
    Replacement(usize),
}

/// A constant, cut to its first `precision` characters.
fn constant(name: &str, precision: f64) -> f64 {
    let value = match name {
        "PI" => consts::PI,
        "E" => consts::E,
        "SQRRT2" | "SQRT2" => consts::SQRT_2,
        "LN2" => consts::LN_2,
        "LN10" => consts::LN_10,
        "LOG2E" => consts::LOG2_E,
        "SQRT1_2" => consts::FRAC_1_SQRT_2,
        _ => return f64::NAN,
    };
    let digits = value.to_string();
    number::parse(&digits[..number::to_index(precision).min(digits.len())])
}

fn distinct<'a>(nodes: &[Node<'a>], budget: &Budget) -> Result<Vec<Node<'a>>> {
    let (mut seen, mut kept, mut memory) = (HashSet::new(), Vec::new(), budget.charge(0)?);
    for &node in nodes {
        let text = Text::of(node, budget)?.into_cow();
        let bytes = text.len();
        if seen.insert(text) {
            budget.raise(&mut memory, bytes)?;
            kept.push(node);
        }
    }
    Ok(kept)
}

fn add_tokens<'t>(tokens: impl Iterator<Item = &'t str>, out: &mut Emitter<'_>) -> Result<()> {
    for token in tokens.filter(|token| !token.is_empty()) {
        out.start_element(QName::new("token", ""))?;
        out.text(token, false)?;
        out.end_element()?;
    }
    Ok(())
}

fn align(text: &str, padding: &str, alignment: &str) -> String {
    let (length, width) = (text.chars().count(), padding.chars().count());
    let before = match alignment {
        "right" => width.saturating_sub(length),
        "center" => width.saturating_sub(length) / 2,
        _ => 0,
    };
    let after = padding.chars().skip(before + length);
    padding.chars().take(before).chain(text.chars()).chain(after).take(width).collect()
}

fn expect_utf8(encoding: &str) -> Result<()> {
    if Charset::for_label(encoding) != Some(Charset::Utf8) {
        bail!(Unsupported, "URIs are escaped in UTF-8 only, not in `{}`", excerpt(encoding));
    }
    Ok(())
}
