//! The crate's tests, through its public API. Most are tables of inputs and expected results.
#![cfg(test)]

mod dates;
mod encodings;
mod errors;
mod exslt;
mod files;
mod formatting;
mod instructions;
mod later_versions;
mod limits;
mod namespaces;
mod output;
mod parsing;
mod properties;
mod reach;
mod support;
mod xpath;
