//! A compiled stylesheet. Names of templates, modes, keys and variables have become indexes.

use std::collections::{HashMap, HashSet};

use hashbrown::HashTable;

use super::decimal::{Picture, Symbols};
use super::later_picture::LaterPicture;
use super::library::Function;
use super::{Reach, XSLT_NAMESPACE, document_calls};
use crate::error::{Error, ErrorKind, Result, error, excerpt};
use crate::output::Settings;
use crate::tree::{Document, ExpandedName, Node, NodeTest, QName};
use crate::xpath::ast::{Expr, Step};
use crate::xpath::extension::Extensions;
use crate::xpath::number;
use crate::xpath::typed::sequence_type::SequenceType;
use crate::{Parser, chars};

#[derive(Default)]
pub(super) struct Program {
    /// The stylesheet's files, the main one first.
    pub(super) modules: Vec<Document>,
    /// Has the limits and the resolver.
    pub(super) parser: Parser,
    pub(super) extensions: Extensions,
    pub(super) templates: Vec<Template>,
    /// In order of preference, so that of two that match the one with the lower index wins.
    pub(super) rules: Vec<Rule>,
    /// The default mode comes first.
    pub(super) modes: Vec<Mode>,
    pub(super) globals: Vec<Global>,
    pub(super) keys: Vec<Vec<KeyDefinition>>,
    pub(super) key_names: HashMap<ExpandedName, usize>,
    pub(super) attribute_sets: Vec<Vec<AttributeSet>>,
    pub(super) decimal_formats: HashMap<ExpandedName, Symbols>,
    pub(super) default_decimal_format: Symbols,
    /// Each test with whether it strips, in order of preference.
    pub(super) space_rules: Vec<(NodeTest, bool)>,
    /// The prefixes and URIs that literal result elements copy.
    pub(super) namespace_sets: Vec<Vec<(String, String)>>,
    pub(super) calls: Vec<Call>,
    pub(super) document_calls: Vec<document_calls::Call>,
    pub(super) output: Settings,
    /// What fails if it is reached, and may be.
    pub(super) unsupported: Vec<Unsupported>,
    /// Whether any part declares XSLT 2.0 or later. Some rules then change for all parts.
    pub(super) is_later: bool,
    /// The names of `xsl:function` declarations, none of which can be called.
    pub(super) declared_functions: HashSet<ExpandedName>,
    pub(super) calls_extensions: bool,
}

pub(super) struct Unsupported {
    pub(super) error: Error,
    pub(super) reach: Reach,
    pub(super) is_later: bool,
    /// Whether it is a call that no extension function is meant to answer.
    pub(super) is_mistake: bool,
}

impl Program {
    /// The stylesheet's element or attribute at `place`.
    #[inline]
    pub(super) fn node(&self, place: Place) -> Node<'_> {
        self.modules[place.module].node(place.node)
    }
}

/// A node of the stylesheet, which gives a position, a base URI and namespaces.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Place {
    pub(super) module: usize,
    pub(super) node: u32,
}

/// The version of XSLT that an element declares.
pub(super) fn declared_version(element: Node<'_>) -> Option<f64> {
    let is_xslt = element.namespace_uri() == Some(XSLT_NAMESPACE);
    if is_xslt && element.local_name() == "output" {
        return None;
    }
    element.attribute_in(if is_xslt { "" } else { XSLT_NAMESPACE }, "version").map(number::parse)
}

/// Places an error at a node of a stylesheet, and says so if a later XSLT may be the cause.
#[cold]
pub(super) fn locate(mut error: Error, node: Node<'_>) -> Error {
    use ErrorKind::{Stylesheet, Unsupported, XPath};
    let document = node.document();
    if error.line().is_none()
        && matches!(error.kind(), XPath | Stylesheet | Unsupported)
        && !error.message().contains("XSLT 2.0")
        && node.ancestors_or_self().find_map(declared_version) >= Some(2.0)
    {
        error = error.note(
            "the stylesheet declares XSLT 2.0 or later, of which little more is supported \
             than version 1.0 has; if this is new there, write it as in 1.0",
        );
    }
    error.at(document.name(), node.position())
}

/// Expands a qualified name with the prefixes in scope at `node`, but not its default namespace.
pub(super) fn expand(name: &str, node: Node<'_>) -> Result<ExpandedName> {
    let (prefix, local) = chars::split_qname(chars::trim(name))
        .ok_or_else(|| error!(Stylesheet, "`{}` is not a valid name", excerpt(name)))?;
    Ok(ExpandedName::new(if prefix.is_empty() { "" } else { namespace(prefix, node)? }, local))
}

pub(super) fn namespace<'n>(prefix: &str, node: Node<'n>) -> Result<&'n str> {
    node.lookup_namespace(prefix)
        .ok_or_else(|| error!(Stylesheet, "the prefix `{}` is not declared", excerpt(prefix)))
}

pub(super) type Body = Vec<Instruction>;

pub(super) struct Template {
    /// The name and default of each parameter. They take the first slots of the frame.
    pub(super) params: Vec<Argument>,
    pub(super) body: Body,
    pub(super) frame_size: usize,
}

/// One alternative of a template's pattern.
pub(super) struct Rule {
    pub(super) place: Place,
    pub(super) path: PathPattern,
    /// Whether the pattern is one step without predicates, which the mode's index all but decides.
    pub(super) is_one_test: bool,
    pub(super) template: usize,
    pub(super) mode: usize,
    pub(super) priority: f64,
    pub(super) precedence: Precedence,
}

/// The import precedence of a stylesheet. Those that it imports have `lowest_imported..own`.
#[derive(Clone, Copy)]
pub(super) struct Precedence {
    pub(super) own: usize,
    pub(super) lowest_imported: usize,
}

/// The indexes of a mode's rules, in ascending order, by what their last step can match.
#[derive(Default)]
pub(super) struct Mode {
    pub(super) by_name: HashTable<(ExpandedName, Vec<usize>)>,
    /// The rules that need no particular name, for each `NodeKind`.
    pub(super) by_kind: [Vec<usize>; 7],
}

pub(super) type Pattern = Vec<PathPattern>;

pub(super) struct PathPattern {
    /// What the path starts from: the context node for anything, the root, `id()` or `key()`.
    pub(super) anchor: Expr,
    /// The runs of steps between the `//`. Only the first can be empty.
    pub(super) segments: Vec<Vec<Step>>,
    /// Whether it gives the same answer for a node throughout a transformation.
    pub(super) is_stable: bool,
}

impl PathPattern {
    /// The step, if the pattern is one step without predicates.
    pub(super) fn only_step(&self) -> Option<&Step> {
        match (&self.anchor, &self.segments[..]) {
            (Expr::ContextNode, [steps]) if steps.len() == 1 => {
                steps.first().filter(|step| !step.has_predicates())
            }
            _ => None,
        }
    }

    pub(super) fn last_step(&self) -> Option<&Step> {
        self.segments.last()?.last()
    }
}

pub(super) struct Global {
    pub(super) name: ExpandedName,
    pub(super) is_param: bool,
    pub(super) is_later: bool,
    pub(super) value: Binding,
    pub(super) frame_size: usize,
}

pub(super) struct KeyDefinition {
    pub(super) place: Place,
    pub(super) pattern: Pattern,
    pub(super) value: Expr,
    pub(super) is_later: bool,
}

/// One `xsl:attribute-set` element.
pub(super) struct AttributeSet {
    pub(super) uses: Vec<usize>,
    pub(super) body: Body,
    pub(super) frame_size: usize,
}

/// One call of an XSLT or EXSLT function.
pub(super) struct Call {
    pub(super) place: Place,
    pub(super) function: Function,
    pub(super) prepared: Prepared,
    pub(super) is_later: bool,
}

/// What was worked out from literal arguments while compiling.
pub(super) enum Prepared {
    Nothing,
    Key(usize),
    Picture(Box<Picture>),
    LaterPicture(Box<LaterPicture>),
}

/// The value of a variable or a parameter.
pub(super) struct Binding {
    pub(super) place: Place,
    pub(super) source: Source,
    /// The type in its `as` attribute.
    pub(super) declared: Option<Box<SequenceType>>,
}

pub(super) enum Source {
    Select(Expr),
    Content(Body),
}

pub(super) struct Argument {
    pub(super) name: usize,
    pub(super) value: Binding,
}

pub(super) struct Instruction {
    pub(super) place: Place,
    pub(super) action: Action,
}

impl Instruction {
    pub(super) fn take_action(&mut self) -> Action {
        std::mem::replace(&mut self.action, Action::ApplyImports)
    }
}

impl Drop for Instruction {
    /// Instructions nest as deep as the stylesheet does, so dropping them checks the stack.
    fn drop(&mut self) {
        crate::budget::with_stack(|| drop(self.take_action()));
    }
}

pub(super) enum Action {
    ValueOf {
        value: Expr,
        unescaped: bool,
    },
    LiteralElement(Box<LiteralElement>),
    Element {
        name: Box<ComputedName>,
        attribute_sets: Vec<usize>,
        body: Body,
    },
    Attribute {
        name: Box<ComputedName>,
        value: Source,
    },
    Comment(Source),
    ProcessingInstruction {
        name: Box<Expr>,
        data: Source,
    },
    Copy {
        attribute_sets: Vec<usize>,
        body: Body,
    },
    CopyOf {
        select: Expr,
        is_later: bool,
    },
    ApplyTemplates {
        selection: Box<Selection>,
        mode: usize,
        arguments: Vec<Argument>,
    },
    ApplyImports,
    CallTemplate {
        template: usize,
        arguments: Vec<Argument>,
    },
    ForEach {
        selection: Box<Selection>,
        body: Body,
    },
    Choose {
        branches: Vec<Branch>,
        otherwise: Body,
    },
    Variable {
        slot: usize,
        value: Binding,
    },
    Number(Box<Numbering>),
    Message {
        body: Body,
        terminates: bool,
    },
    /// Something that is an error only if it is reached.
    Fail(Error),
}

pub(super) struct Branch {
    pub(super) place: Place,
    pub(super) test: Expr,
    pub(super) body: Body,
}

pub(super) struct LiteralName {
    pub(super) qualified: String,
    pub(super) local_start: usize,
    pub(super) uri: String,
}

impl LiteralName {
    #[inline]
    pub(super) fn as_qname(&self) -> QName<'_> {
        QName { qualified: &self.qualified, local_start: self.local_start, uri: &self.uri }
    }
}

pub(super) struct LiteralElement {
    pub(super) name: LiteralName,
    pub(super) namespace_set: usize,
    pub(super) attribute_sets: Vec<usize>,
    pub(super) attributes: Vec<(LiteralName, Expr)>,
    pub(super) body: Body,
}

pub(super) struct ComputedName {
    pub(super) name: Expr,
    pub(super) namespace: Option<Expr>,
}

pub(super) struct Selection {
    pub(super) nodes: Selected,
    pub(super) sorts: Vec<Sort>,
}

/// The two commonest selections need no evaluation.
pub(super) enum Selected {
    Children,
    AttributesAndChildren,
    Expression(Expr),
}

pub(super) struct Sort {
    pub(super) place: Place,
    pub(super) key: Expr,
    pub(super) is_later: bool,
    pub(super) lang: Option<Expr>,
    pub(super) data_type: Option<Expr>,
    pub(super) order: Option<Expr>,
    pub(super) case_order: Option<Expr>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Level {
    Single,
    Multiple,
    Any,
}

pub(super) struct Numbering {
    pub(super) value: Option<Expr>,
    pub(super) level: Level,
    pub(super) is_later: bool,
    pub(super) count: Option<Pattern>,
    pub(super) from: Option<Pattern>,
    pub(super) format: Option<Expr>,
    pub(super) lang: Option<Expr>,
    pub(super) letter_value: Option<Expr>,
    pub(super) grouping_separator: Option<Expr>,
    pub(super) grouping_size: Option<Expr>,
}
