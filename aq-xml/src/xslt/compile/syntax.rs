//! The elements of a stylesheet: their attributes, their children, and what they inherit.

use std::rc::Rc;

use super::{later, reach};
use crate::chars;
use crate::error::{Error, Result, error, excerpt};
use crate::tree::{ExpandedName, Node, NodeKind, XML_NAMESPACE};
use crate::xpath::later_versions::NEEDS_2_0;
use crate::xslt::program::{self, locate};
use crate::xslt::{Reach, XSLT_NAMESPACE};

const INSTRUCTIONS: &str = "apply-imports apply-templates attribute call-template choose comment \
    copy copy-of element fallback for-each if message number processing-instruction text value-of \
    variable";

const OTHER_ELEMENTS: &str = "attribute-set decimal-format import include key namespace-alias \
    otherwise output param preserve-space sort strip-space stylesheet template transform when \
    with-param";

const LATER_ELEMENTS: &str = "accumulator analyze-string assert break character-map context-item \
    document evaluate for-each-group fork function global-context-item import-schema iterate map \
    map-entry merge mode namespace next-iteration next-match on-empty on-non-empty package \
    perform-sort result-document sequence source-document try use-package where-populated";

/// Attributes of later versions that are often used in a stylesheet of 1.0 by mistake.
const LATER_ATTRIBUTES: &str = "as copy-namespaces default-mode expand-text ordinal required \
    select separator tunnel use-character-maps use-when xpath-default-namespace";

pub(super) fn lists(list: &str, name: &str) -> bool {
    list.split(' ').any(|listed| listed == name)
}

pub(in crate::xslt) fn is_instruction(local_name: &str) -> bool {
    lists(INSTRUCTIONS, local_name)
}

pub(super) fn is_later_element(local_name: &str) -> bool {
    lists(LATER_ELEMENTS, local_name)
}

/// Whether any version of XSLT has this element.
pub(in crate::xslt) fn is_standard_element(local_name: &str) -> bool {
    is_instruction(local_name) || lists(OTHER_ELEMENTS, local_name) || is_later_element(local_name)
}

/// The attributes of each XSLT element.
fn attributes_of(element: &str) -> &'static str {
    match element {
        "stylesheet" | "transform" => {
            "id version extension-element-prefixes exclude-result-prefixes"
        }
        "import" | "include" => "href",
        "strip-space" | "preserve-space" => "elements",
        "output" => {
            "method version encoding omit-xml-declaration standalone doctype-public doctype-system \
             cdata-section-elements indent media-type"
        }
        "key" => "name match use",
        "decimal-format" => {
            "name decimal-separator grouping-separator infinity minus-sign NaN percent per-mille \
             zero-digit digit pattern-separator"
        }
        "namespace-alias" => "stylesheet-prefix result-prefix",
        "attribute-set" => "name use-attribute-sets",
        "variable" | "param" | "with-param" => "name select",
        "template" => "match name priority mode",
        "apply-templates" => "select mode",
        "attribute" => "name namespace",
        "call-template" | "processing-instruction" => "name",
        "copy" => "use-attribute-sets",
        "copy-of" | "for-each" => "select",
        "element" => "name namespace use-attribute-sets",
        "if" | "when" => "test",
        "message" => "terminate",
        "number" => {
            "level count from value format lang letter-value grouping-separator grouping-size"
        }
        "sort" => "select lang data-type order case-order",
        "text" => "disable-output-escaping",
        "value-of" => "select disable-output-escaping",
        _ => "",
    }
}

/// What an element inherits from those around it.
#[derive(Clone)]
pub(super) struct Context<'d> {
    pub(super) module: usize,
    version: f64,
    preserves_space: bool,
    /// Whether this element or one around it declares XSLT 2.0 or later.
    is_inside_later: bool,
    /// The namespace of the element names in expressions that have no prefix.
    pub(super) default_namespace: &'d str,
    /// How surely the element runs when its template or global variable does.
    pub(super) reach: Reach,
    /// The namespaces that literal result elements do not copy.
    pub(super) excluded: Rc<Vec<&'d str>>,
    pub(super) extensions: Rc<Vec<&'d str>>,
}

#[derive(Clone)]
pub(super) struct Element<'d> {
    pub(super) node: Node<'d>,
    pub(super) context: Context<'d>,
}

pub(super) enum Child<'d> {
    Text(String),
    Element(Element<'d>),
}

impl<'d> Element<'d> {
    /// The outermost element of a file.
    pub(super) fn outermost(node: Node<'d>, module: usize) -> Result<Self> {
        let excluded = Rc::new(vec![XSLT_NAMESPACE]);
        let context = Context {
            module,
            version: 1.0,
            preserves_space: false,
            is_inside_later: false,
            default_namespace: "",
            reach: Reach::Always,
            excluded,
            extensions: Rc::default(),
        };
        Self::within(node, &context)
    }

    pub(super) fn within(node: Node<'d>, outer: &Context<'d>) -> Result<Self> {
        let mut element = Self { node, context: outer.clone() };
        if let Some(space) = node.attribute_in(XML_NAMESPACE, "space") {
            element.context.preserves_space = space == "preserve";
        }
        element.context.reach = outer.reach.min(reach::within_parent(node));
        let version = program::declared_version(node);
        element.context.is_inside_later |= version >= Some(2.0);
        let uri = match element.xslt_name() {
            Some("stylesheet" | "transform") => "",
            None => XSLT_NAMESPACE,
            Some(_) if element.context.is_inside_later => "",
            Some(_) => return Ok(element),
        };
        element.context.version = version.unwrap_or(outer.version);
        if element.context.is_inside_later
            && let Some(default) = node.attribute_in(uri, "xpath-default-namespace")
        {
            element.context.default_namespace = chars::trim(default);
        }
        let extensions = element.namespaces_named_by(uri, "extension-element-prefixes")?;
        let excluded = element.namespaces_named_by(uri, "exclude-result-prefixes")?;
        if !extensions.is_empty() || !excluded.is_empty() {
            Rc::make_mut(&mut element.context.excluded).extend(excluded.iter().chain(&extensions));
            Rc::make_mut(&mut element.context.extensions).extend(extensions);
        }
        Ok(element)
    }

    fn namespaces_named_by(&self, uri: &str, attribute: &str) -> Result<Vec<&'d str>> {
        let Some(attribute) = self.node.attribute_node(uri, attribute) else {
            return Ok(Vec::new());
        };
        let mut uris = Vec::new();
        for prefix in chars::words(attribute.value()) {
            match (prefix, program::namespace(prefix, self.node)) {
                ("#default", _) => uris.extend(self.node.lookup_namespace("")),
                ("#all", _) if self.is_forwards() => {
                    uris.extend(self.node.namespace_nodes().0.into_iter().map(Node::value));
                }
                (_, Ok(uri)) => uris.push(uri),
                (_, Err(_)) if self.ignores_faults() => return Ok(Vec::new()),
                (_, Err(error)) => return Err(locate(error, attribute)),
            }
        }
        Ok(uris)
    }

    /// The same element, where it runs no more surely than `reach`.
    pub(super) fn at_most(&self, reach: Reach) -> Self {
        let mut element = self.clone();
        element.context.reach = reach.min(self.context.reach);
        element
    }

    /// The same element, under the rules of XSLT 1.0.
    pub(super) fn in_version_1(&self) -> Self {
        let mut element = self.clone();
        element.context.version = 1.0;
        element
    }

    /// Whether what XSLT 1.0 does not know is tolerated here.
    pub(super) fn is_forwards(&self) -> bool {
        self.context.version != 1.0
    }

    /// Whether the rules of XSLT 2.0 or later apply here.
    pub(super) fn is_later(&self) -> bool {
        self.context.version >= 2.0
    }

    /// Whether what is unknown is ignored, as XSLT 1.0 asks. That would mislead where a real later
    /// version gives it a meaning.
    pub(super) fn ignores_faults(&self) -> bool {
        self.is_forwards() && !self.context.is_inside_later
    }

    /// The local name, if this is an XSLT element.
    pub(super) fn xslt_name(&self) -> Option<&'d str> {
        xslt_name(self.node)
    }

    pub(super) fn is(&self, xslt_name: &str) -> bool {
        self.xslt_name() == Some(xslt_name)
    }

    /// An error about this element, whose name goes before `problem`.
    pub(super) fn error(&self, problem: impl std::fmt::Display) -> Error {
        locate(error!(Stylesheet, "<{}> {problem}", excerpt(self.node.name())), self.node)
    }

    /// The error for an element that has no meaning where it stands.
    pub(super) fn misplaced(&self) -> Error {
        match self.xslt_name() {
            Some(name) if is_later_element(name) => {
                locate(error!(Unsupported, "<{}>: {NEEDS_2_0}", self.node.name()), self.node)
            }
            Some(name) if !is_standard_element(name) => self.error("is not an element of XSLT 1.0"),
            _ => self.error("is not allowed here"),
        }
    }

    /// Refuses the attributes that this XSLT element does not have.
    pub(super) fn check_attributes(&self) -> Result<()> {
        self.refuse_later_attributes("")?;
        let Some(attribute) = self
            .unknown_attributes("")
            .next()
            .filter(|_| !self.is_forwards() && !self.context.is_inside_later)
        else {
            return Ok(());
        };
        let (element, name) = (self.node.name(), excerpt(attribute.name()));
        let until = if lists(LATER_ATTRIBUTES, &name) { " before XSLT 2.0" } else { "" };
        Err(locate(error!(Stylesheet, "<{element}> has no attribute `{name}`{until}"), attribute))
    }

    /// Under a later version, refuses the attributes in the namespace `uri` that are not honoured.
    pub(super) fn refuse_later_attributes(&self, uri: &str) -> Result<()> {
        if !self.context.is_inside_later {
            return Ok(());
        }
        let refused = self.unknown_attributes(uri).find(|it| !later::is_honoured(self, *it));
        refused.map_or(Ok(()), |attribute| Err(later::refusal(self, attribute)))
    }

    fn unknown_attributes(&self, uri: &str) -> impl Iterator<Item = Node<'d>> {
        let known = self.xslt_name().map_or("", attributes_of);
        self.node
            .attributes()
            .filter(move |it| it.qname().uri == uri && !lists(known, it.local_name()))
    }

    pub(super) fn attribute(&self, name: &str) -> Option<Node<'d>> {
        self.node.attribute_node("", name)
    }

    pub(super) fn required(&self, name: &str) -> Result<Node<'d>> {
        self.attribute(name).ok_or_else(|| self.error(format_args!("needs the attribute `{name}`")))
    }

    /// Reads an optional attribute. Where faults are ignored, a bad value counts as none.
    pub(super) fn optional<T>(
        &self,
        name: &str,
        expected: &str,
        read: impl FnOnce(&'d str) -> Option<T>,
    ) -> Result<Option<T>> {
        let Some(attribute) = self.attribute(name) else { return Ok(None) };
        match read(attribute.value()) {
            None if !self.ignores_faults() => {
                let value = excerpt(attribute.value());
                let error = error!(Stylesheet, "`{name}` must be {expected}, not `{value}`");
                Err(locate(error, attribute))
            }
            value => Ok(value),
        }
    }

    pub(super) fn yes_or_no(&self, name: &str) -> Result<Option<bool>> {
        self.optional(name, "`yes` or `no`", |value| match chars::trim(value) {
            "yes" => Some(true),
            "no" => Some(false),
            "true" | "1" if self.is_later() => Some(true),
            "false" | "0" if self.is_later() => Some(false),
            _ => None,
        })
    }

    /// The value of the required attribute `name`.
    pub(super) fn name(&self) -> Result<ExpandedName> {
        qualified_name(self.required("name")?)
    }

    pub(super) fn mode(&self) -> Result<Option<ExpandedName>> {
        match self.attribute("mode") {
            Some(mode) if self.is_later() && mode.value() == "#default" => Ok(None),
            Some(mode) if self.is_later() && mode.value().contains(['#', ' ']) => {
                let value = excerpt(mode.value());
                Err(locate(error!(Unsupported, "the mode `{value}`: {NEEDS_2_0}"), mode))
            }
            Some(mode) if self.ignores_faults() => Ok(qualified_name(mode).ok()),
            mode => mode.map(qualified_name).transpose(),
        }
    }

    /// The elements and text inside. Comments do not count, nor does text that is only white space.
    pub(super) fn children(&self) -> Result<Vec<Child<'d>>> {
        let keeps_space = self.context.preserves_space || self.is("text");
        let mut children = Vec::new();
        for child in self.node.children() {
            match (child.kind(), children.last_mut()) {
                (NodeKind::Text, Some(Child::Text(text))) => text.push_str(child.value()),
                (NodeKind::Text, _) => children.push(Child::Text(child.value().to_owned())),
                (NodeKind::Element, _) => {
                    children.push(Child::Element(Self::within(child, &self.context)?));
                }
                _ => {}
            }
        }
        children
            .retain(|it| keeps_space || !matches!(it, Child::Text(text) if chars::is_blank(text)));
        Ok(children)
    }

    /// The children of an element that may hold no text.
    pub(super) fn child_elements(&self) -> Result<Vec<Self>> {
        let only_elements = |child| match child {
            Child::Element(element) => Some(Ok(element)),
            Child::Text(text) if chars::is_blank(&text) => None,
            Child::Text(text) => {
                let text = excerpt(chars::trim(&text));
                Some(Err(self.error(format_args!("may not contain text, but has `{text}`"))))
            }
        };
        self.children()?.into_iter().filter_map(only_elements).collect()
    }

    pub(super) fn expect_empty(&self) -> Result<()> {
        match self.child_elements()?.iter().find(|child| !child.is("fallback")) {
            Some(child) => Err(child.misplaced()),
            None => Ok(()),
        }
    }

    /// Splits the children into the `xsl:` elements of one name at the start, and the rest.
    pub(super) fn split_leading(&self, name: &str) -> Result<(Vec<Self>, Vec<Child<'d>>)> {
        let mut children = self.children()?;
        let is_wanted = |child: &Child<'_>| matches!(child, Child::Element(it) if it.is(name));
        let is_space = |child: &Child<'_>| matches!(child, Child::Text(it) if chars::is_blank(it));
        let run = children.iter().take_while(|child| is_wanted(child) || is_space(child)).count();
        let end = children[..run].iter().rposition(is_wanted).map_or(0, |last| last + 1);
        let mut leading = Vec::new();
        for child in children.drain(..end) {
            if let Child::Element(element) = child {
                element.check_attributes()?;
                leading.push(element);
            }
        }
        Ok((leading, children))
    }
}

pub(super) fn qualified_name(attribute: Node<'_>) -> Result<ExpandedName> {
    program::expand(attribute.value(), attribute).map_err(|error| locate(error, attribute))
}

/// The local name, if the node is in XSLT's namespace.
pub(super) fn xslt_name(node: Node<'_>) -> Option<&str> {
    (node.namespace_uri() == Some(XSLT_NAMESPACE)).then(|| node.local_name())
}
