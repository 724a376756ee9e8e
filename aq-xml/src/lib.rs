#![doc = include_str!("../README.md")]

mod budget;
mod chars;
mod charset;
mod error;
mod limits;
mod output;
mod parse;
mod resolver;
mod tree;
mod uri;
mod xpath;
mod xslt;

pub use error::{Error, ErrorKind};
pub use limits::Limits;
pub use output::{Method, Output};
pub use parse::Parser;
pub use resolver::{LocalFiles, Resolver};
pub use tree::{Document, Node, NodeKind};
pub use xpath::{FunctionResult, Value, XPath, XPathBuilder};
pub use xslt::{DocumentCall, Reach, Stylesheet, StylesheetBuilder, Transformation};
