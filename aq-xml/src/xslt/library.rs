//! The functions that a stylesheet has beyond XPath's: XSLT's own, and EXSLT's.

use std::ops::RangeInclusive;

use super::dates::Field;
use crate::tree::ExpandedName;
use crate::xpath::ast::Type;
use crate::xpath::functions::OPTIONAL_NODE;

#[derive(Clone, Copy)]
pub(super) enum Function {
    Current,
    Document,
    Key,
    FormatNumber,
    GenerateId,
    UnparsedEntityUri,
    Ask(Question),
    NodeSet,
    ObjectType,
    Dates(Dates),
    Math(Math),
    Sets(Sets),
    Strings(Strings),
}

/// `system-property()`, `element-available()` and `function-available()`.
#[derive(Clone, Copy)]
pub(super) enum Question {
    Property,
    Element,
    Function,
}

#[derive(Clone, Copy)]
pub(super) enum Dates {
    Now,
    Field(Field),
    Add,
    AddDuration,
    Difference,
    Duration,
    Seconds,
    Sum,
    Format,
    Parse,
}

#[derive(Clone, Copy)]
pub(super) enum Math {
    Unary(fn(f64) -> f64),
    Binary(fn(f64, f64) -> f64),
    /// The number that this function picks from all.
    Extreme(fn(f64, f64) -> f64),
    /// The nodes that have that number.
    ExtremeNodes(fn(f64, f64) -> f64),
    Constant,
    Random,
}

#[derive(Clone, Copy)]
pub(super) enum Sets {
    Difference,
    Intersection,
    Distinct,
    HasSameNode,
    Leading,
    Trailing,
}

#[derive(Clone, Copy)]
pub(super) enum Strings {
    Tokenize,
    Split,
    Replace,
    Padding,
    Align,
    Concat,
    EncodeUri,
    DecodeUri,
}

/// A function, how many arguments it takes, and what it returns.
type Signature = (Function, RangeInclusive<usize>, Type);

pub(super) fn lookup(name: &ExpandedName) -> Option<Signature> {
    match (&*name.uri, &*name.local) {
        ("", local) => xslt(local),
        // Stylesheets written for MSXML and Xalan use those processors' names.
        ("http://exslt.org/common" | "urn:schemas-microsoft-com:xslt", "node-set")
        | ("http://xml.apache.org/xalan", "nodeset") => {
            Some((Function::NodeSet, 1..=1, Type::Nodes))
        }
        ("http://exslt.org/common", "object-type") => {
            Some((Function::ObjectType, 1..=1, Type::String))
        }
        ("http://exslt.org/dates-and-times", local) => dates(local),
        ("http://exslt.org/math", local) => math(local),
        ("http://exslt.org/sets", local) => sets(local),
        ("http://exslt.org/strings", local) => strings(local),
        _ => None,
    }
}

/// Whether all the functions of this namespace are here, so that any other name is a mistake.
pub(super) fn is_complete(uri: &str) -> bool {
    let module = uri.strip_prefix("http://exslt.org/");
    matches!(module, Some("common" | "dates-and-times" | "math" | "sets" | "strings"))
}

fn xslt(name: &str) -> Option<Signature> {
    Some(match name {
        "current" => (Function::Current, 0..=0, Type::Nodes),
        "document" => (Function::Document, 1..=2, Type::Nodes),
        "key" => (Function::Key, 2..=2, Type::Nodes),
        "format-number" => (Function::FormatNumber, 2..=3, Type::String),
        "generate-id" => (Function::GenerateId, OPTIONAL_NODE, Type::String),
        "unparsed-entity-uri" => (Function::UnparsedEntityUri, 1..=1, Type::String),
        "system-property" => (Function::Ask(Question::Property), 1..=1, Type::Any),
        "element-available" => (Function::Ask(Question::Element), 1..=1, Type::Boolean),
        "function-available" => (Function::Ask(Question::Function), 1..=1, Type::Boolean),
        _ => return None,
    })
}

fn dates(name: &str) -> Option<Signature> {
    let (function, arguments, result) = match name {
        "date-time" => (Dates::Now, 0..=0, Type::String),
        "add" => (Dates::Add, 2..=2, Type::String),
        "add-duration" => (Dates::AddDuration, 2..=2, Type::String),
        "difference" => (Dates::Difference, 2..=2, Type::String),
        "duration" => (Dates::Duration, 0..=1, Type::String),
        "seconds" => (Dates::Seconds, 0..=1, Type::Number),
        "sum" => (Dates::Sum, 1..=1, Type::String),
        "format-date" => (Dates::Format, 2..=2, Type::String),
        "parse-date" => (Dates::Parse, 2..=2, Type::String),
        _ => (Dates::Field(Field::named(name)?), 0..=1, Type::Any),
    };
    Some((Function::Dates(function), arguments, result))
}

fn math(name: &str) -> Option<Signature> {
    let (function, arguments) = match name {
        "abs" => (Math::Unary(f64::abs), 1),
        "sqrt" => (Math::Unary(f64::sqrt), 1),
        "log" => (Math::Unary(f64::ln), 1),
        "exp" => (Math::Unary(f64::exp), 1),
        "sin" => (Math::Unary(f64::sin), 1),
        "cos" => (Math::Unary(f64::cos), 1),
        "tan" => (Math::Unary(f64::tan), 1),
        "asin" => (Math::Unary(f64::asin), 1),
        "acos" => (Math::Unary(f64::acos), 1),
        "atan" => (Math::Unary(f64::atan), 1),
        "atan2" => (Math::Binary(f64::atan2), 2),
        "power" => (Math::Binary(f64::powf), 2),
        "min" => (Math::Extreme(f64::min), 1),
        "max" => (Math::Extreme(f64::max), 1),
        "lowest" => (Math::ExtremeNodes(f64::min), 1),
        "highest" => (Math::ExtremeNodes(f64::max), 1),
        "constant" => (Math::Constant, 2),
        "random" => (Math::Random, 0),
        _ => return None,
    };
    let result = if matches!(function, Math::ExtremeNodes(_)) { Type::Nodes } else { Type::Number };
    Some((Function::Math(function), arguments..=arguments, result))
}

fn sets(name: &str) -> Option<Signature> {
    let (function, arguments, result) = match name {
        "difference" => (Sets::Difference, 2, Type::Nodes),
        "intersection" => (Sets::Intersection, 2, Type::Nodes),
        "distinct" => (Sets::Distinct, 1, Type::Nodes),
        "has-same-node" => (Sets::HasSameNode, 2, Type::Boolean),
        "leading" => (Sets::Leading, 2, Type::Nodes),
        "trailing" => (Sets::Trailing, 2, Type::Nodes),
        _ => return None,
    };
    Some((Function::Sets(function), arguments..=arguments, result))
}

fn strings(name: &str) -> Option<Signature> {
    let (function, arguments, result) = match name {
        "tokenize" => (Strings::Tokenize, 1..=2, Type::Nodes),
        "split" => (Strings::Split, 1..=2, Type::Nodes),
        "replace" => (Strings::Replace, 3..=3, Type::Nodes),
        "padding" => (Strings::Padding, 1..=2, Type::String),
        "align" => (Strings::Align, 2..=3, Type::String),
        "concat" => (Strings::Concat, 1..=1, Type::String),
        "encode-uri" => (Strings::EncodeUri, 2..=3, Type::String),
        "decode-uri" => (Strings::DecodeUri, 1..=2, Type::String),
        _ => return None,
    };
    Some((Function::Strings(function), arguments, result))
}
