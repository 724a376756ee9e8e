//! Results: events go through namespace fix-up to XML, HTML, text or a new tree.

mod copy;
mod elements;
mod emitter;
mod escape;
mod html;
mod serializer;

use std::collections::HashSet;

pub(crate) use elements::NamespaceSet;
pub(crate) use emitter::Emitter;

use crate::budget::Budget;
use crate::charset::Charset;
use crate::error::{Result, bail};
use crate::tree::{ExpandedName, Node, QName};

/// How a result is written: the `method` of `xsl:output`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Method {
    /// XML: a document, or any mix of elements and text.
    Xml,
    /// HTML 4.
    Html,
    /// The text alone, without escaping.
    Text,
}

/// The merged `xsl:output` declarations.
#[derive(Default)]
pub(crate) struct Settings {
    pub(crate) method: Option<Method>,
    pub(crate) version: Option<String>,
    pub(crate) encoding: Option<String>,
    pub(crate) charset: Charset,
    pub(crate) omit_declaration: bool,
    pub(crate) standalone: Option<bool>,
    pub(crate) doctype_public: Option<String>,
    pub(crate) doctype_system: Option<String>,
    pub(crate) cdata_elements: HashSet<ExpandedName>,
    pub(crate) indent: Option<bool>,
    pub(crate) media_type: Option<String>,
    /// Whether the main stylesheet declares XSLT 2.0 or later, which changes some defaults.
    pub(crate) is_later: bool,
}

impl Settings {
    /// Refuses a result that starts with this element, if that chooses the method `xhtml`.
    pub(crate) fn check_first_element(&self, name: QName<'_>) -> Result<()> {
        let is_xhtml = name.uri == "http://www.w3.org/1999/xhtml" && name.local() == "html";
        if is_xhtml && self.is_later && self.method.is_none() {
            bail!(
                Unsupported,
                "XSLT 2.0 writes an XHTML <html> by the output method `xhtml`, which is not \
                 supported; choose method=\"xml\" or method=\"html\" in xsl:output"
            );
        }
        Ok(())
    }

    fn encoding(&self) -> &str {
        self.encoding.as_deref().unwrap_or("UTF-8")
    }
}

/// The result of a transformation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Output {
    text: String,
    method: Method,
    charset: Charset,
    encoding: Option<String>,
    media_type: Option<String>,
}

impl Output {
    /// The result as text. An XML declaration in it still names [`Self::encoding`].
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Like [`Self::as_str`], without a copy.
    pub fn into_string(self) -> String {
        self.text
    }

    /// The result in the encoding that the stylesheet asks for.
    pub fn into_bytes(self) -> Vec<u8> {
        self.charset.encode(self.text)
    }

    /// The method that the stylesheet asks for, or else the one that suits the result.
    pub fn method(&self) -> Method {
        self.method
    }

    /// The name of the encoding of [`Self::into_bytes`].
    pub fn encoding(&self) -> &str {
        self.encoding.as_deref().unwrap_or("UTF-8")
    }

    /// The media type that the stylesheet gives, or else that of the method.
    pub fn media_type(&self) -> &str {
        self.media_type.as_deref().unwrap_or(match self.method {
            Method::Xml => "text/xml",
            Method::Html => "text/html",
            Method::Text => "text/plain",
        })
    }
}

pub(crate) fn to_xml(node: Node<'_>) -> String {
    use crate::NodeKind::{Attribute, Namespace};
    let settings =
        Settings { method: Some(Method::Xml), omit_declaration: true, ..Settings::default() };
    let budget = Budget::unlimited();
    let mut emitter = Emitter::serializing(&settings, &budget, 0);
    let copied = match node.kind() {
        Attribute | Namespace => emitter.text(node.value(), false),
        _ => emitter.copy(node),
    };
    // Nothing can fail here: there is no limit, and UTF-8 holds every character.
    copied.and_then(|()| emitter.into_output()).map(Output::into_string).unwrap_or_default()
}
