//! XSLT 1.0: the public API here; `compile` builds a `Program`, and `run` executes it.

mod availability;
mod collation;
mod compile;
mod dates;
mod decimal;
mod document_calls;
mod later_picture;
mod library;
mod numerals;
mod program;
mod run;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use document_calls::DocumentCall;
use program::{Program, Unsupported};

use crate::error::{Error, Result};
use crate::xpath::extension::Extensions;
use crate::{Document, FunctionResult, Limits, Method, Output, Parser, Resolver, Value};

const XSLT_NAMESPACE: &str = "http://www.w3.org/1999/XSL/Transform";

/// How surely a part of a stylesheet runs. The variants sort from the least sure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// Nothing leads to it, or a test on the way to it is known to fail.
    Never,
    /// Only if a test holds.
    Conditional,
    /// For each node that a template rule matches or a loop selects.
    PerNode,
    /// Whenever the stylesheet's only template rule matches, as it is surely meant to.
    OnlyRule,
    /// In every transformation.
    Always,
}

/// A compiled XSLT 1.0 stylesheet. It is cheap to clone, and can be shared between threads.
///
/// ```
/// use aq_xml::{Document, Stylesheet};
///
/// let greeting = Stylesheet::compile(
///     r#"<xsl:stylesheet version="1.0" xmlns:xsl="http://www.w3.org/1999/XSL/Transform">
///          <xsl:output method="text"/>
///          <xsl:param name="word" select="'Hello'"/>
///          <xsl:template match="/"><xsl:value-of select="concat($word, ', ', .)"/></xsl:template>
///        </xsl:stylesheet>"#,
/// )?;
/// let name = Document::parse("<name>Ada</name>")?;
/// assert_eq!(greeting.transform(&name)?.as_str(), "Hello, Ada");
/// assert_eq!(greeting.transformation().param("word", "Hej").run(&name)?.as_str(), "Hej, Ada");
/// # Ok::<(), aq_xml::Error>(())
/// ```
#[derive(Clone)]
pub struct Stylesheet(Arc<Program>);

impl Stylesheet {
    /// Compiles a stylesheet with the default limits and no access to files.
    ///
    /// # Errors
    ///
    /// As [`StylesheetBuilder::compile`].
    pub fn compile(bytes: impl AsRef<[u8]>) -> Result<Self> {
        Self::builder().compile(bytes)
    }

    /// Starts to choose a name, limits, a resolver and functions for a stylesheet.
    pub fn builder() -> StylesheetBuilder {
        StylesheetBuilder::default()
    }

    /// The names of the top-level parameters, as [`Transformation::param`] takes them.
    pub fn params(&self) -> impl Iterator<Item = String> {
        self.0.globals.iter().filter(|global| global.is_param).map(|global| global.name.to_string())
    }

    /// The names of the stylesheet's own file, and of those that it imports or includes.
    pub fn modules(&self) -> impl Iterator<Item = &str> {
        self.0.modules.iter().map(Document::name)
    }

    /// The method that `xsl:output` asks for. Without one it is HTML for a result that starts with
    /// an `html` element, and else XML.
    pub fn method(&self) -> Option<Method> {
        self.0.output.method
    }

    /// The files that calls of `document()` name by literals, variables and the defaults of
    /// parameters, as a [`Resolver`] would be asked for them.
    pub fn documents(&self) -> impl Iterator<Item = String> {
        self.document_calls(&[]).into_iter().filter_map(|call| call.name)
    }

    /// The calls of `document()` that may need a file, if these parameters are given. A value of
    /// `None` stands for one that is not known yet.
    pub fn document_calls(&self, params: &[(&str, Option<&str>)]) -> Vec<DocumentCall> {
        document_calls::resolve(&self.0, params)
    }

    /// Whether it calls a function that [`StylesheetBuilder::function`] supplied.
    pub fn calls_supplied_functions(&self) -> bool {
        self.0.calls_extensions
    }

    /// The errors that XSLT raises only once they are reached, and that some document may reach:
    /// unknown functions and extensions, and what is not supported of a later version.
    ///
    /// What has an `xsl:fallback` is not among them, nor a branch that a test of
    /// `function-available()`, `element-available()` or `system-property()` rules out.
    pub fn unsupported(&self) -> impl Iterator<Item = &Error> {
        self.0.unsupported.iter().map(|found| &found.error)
    }

    /// Finds, before any document comes, what makes the stylesheet unfit for use.
    ///
    /// # Errors
    ///
    /// The first of [`Self::unsupported`] that every document reaches, that is in a part which
    /// declares XSLT 2.0 or later, or that calls a function with no prefix or in a module of EXSLT
    /// that is supported.
    pub fn check_supported(&self) -> Result<()> {
        self.check(|it| it.is_later || it.is_mistake || it.reach >= Reach::OnlyRule)
    }

    /// The part of [`Self::check_supported`] that is about XSLT 2.0 and later.
    ///
    /// # Errors
    ///
    /// The first of [`Self::unsupported`] in a part that declares such a version, other than a
    /// missing extension function.
    pub fn check_version(&self) -> Result<()> {
        self.check(|it| it.is_later && it.error.missing_function().is_none())
    }

    /// The part of [`Self::check_supported`] that registering a function would mend.
    ///
    /// # Errors
    ///
    /// The first missing extension function that every document reaches.
    pub fn check_functions(&self) -> Result<()> {
        self.check(|it| it.reach == Reach::Always && it.error.missing_function().is_some())
    }

    fn check(&self, is_unfit: impl Fn(&Unsupported) -> bool) -> Result<()> {
        let unfit = self.0.unsupported.iter().find(|it| is_unfit(it));
        unfit.map_or(Ok(()), |found| Err(found.error.clone()))
    }

    /// Transforms a document, with no parameters. Messages and warnings are discarded.
    ///
    /// # Errors
    ///
    /// As [`Transformation::run`].
    pub fn transform(&self, source: &Document) -> Result<Output> {
        self.transformation().run(source)
    }

    /// Starts to set up one transformation.
    pub fn transformation(&self) -> Transformation<'_> {
        Transformation {
            program: &self.0,
            limits: self.0.parser.limits,
            params: Vec::new(),
            on_message: Box::new(|_| {}),
        }
    }
}

impl fmt::Debug for Stylesheet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stylesheet").field("modules", &self.0.modules).finish_non_exhaustive()
    }
}

/// The choices that are made before a [`Stylesheet`] is compiled.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct StylesheetBuilder {
    parser: Parser,
    functions: Extensions,
}

impl StylesheetBuilder {
    /// Names the stylesheet by a path or URI, for errors and for resolving references in it.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.parser = self.parser.name(name);
        self
    }

    /// Replaces the default limits, for compiling and for each transformation.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.parser = self.parser.limits(limits);
        self
    }

    /// Grants files. Imports and includes are read once, while compiling; those of `document()`
    /// once in each transformation that asks for them.
    pub fn resolver(mut self, resolver: impl Resolver + 'static) -> Self {
        self.parser = self.parser.resolver(resolver);
        self
    }

    /// Supplies an extension function named `{uri}local`, as
    /// [`XPathBuilder::function`](crate::XPathBuilder::function) does. A result tree fragment
    /// reaches it as a string.
    pub fn function(
        mut self,
        name: &str,
        function: impl for<'a> Fn(&[Value<'a>]) -> FunctionResult<'a> + Send + Sync + 'static,
    ) -> Self {
        self.functions.insert(name, Box::new(function));
        self
    }

    /// Compiles a stylesheet from bytes, in the encoding that they declare.
    ///
    /// # Errors
    ///
    /// If it, or a file that it imports, cannot be read, is not well-formed, is not XSLT 1.0, or
    /// passes a limit.
    pub fn compile(&self, bytes: impl AsRef<[u8]>) -> Result<Stylesheet> {
        self.compile_with(|parser| parser.parse(bytes))
    }

    /// Compiles a stylesheet from text that is decoded already, whatever encoding it declares.
    ///
    /// # Errors
    ///
    /// As [`Self::compile`].
    pub fn compile_str(&self, text: &str) -> Result<Stylesheet> {
        self.compile_with(|parser| parser.parse_str(text))
    }

    fn compile_with(&self, parse: impl FnOnce(&Parser) -> Result<Document>) -> Result<Stylesheet> {
        let parser = Parser { keeps_positions: true, ..self.parser.clone() };
        let main = parse(&parser)?;
        let program =
            crate::budget::with_stack(|| compile::compile(main, parser, &self.functions))?;
        Ok(Stylesheet(Arc::new(program)))
    }
}

/// One use of a [`Stylesheet`], with its parameters.
#[must_use]
pub struct Transformation<'a> {
    program: &'a Program,
    limits: Limits,
    params: Vec<(String, Value<'a>)>,
    on_message: Box<dyn FnMut(&str) + 'a>,
}

impl<'a> Transformation<'a> {
    /// Sets a top-level parameter, named `local` or `{uri}local`. A string is a value, and is never
    /// read as XPath. A name that the stylesheet does not declare draws a warning.
    pub fn param(mut self, name: impl Into<String>, value: impl Into<Value<'a>>) -> Self {
        self.params.push((name.into(), value.into()));
        self
    }

    /// Replaces the stylesheet's limit on time, for this transformation.
    pub fn time(mut self, time: Duration) -> Self {
        self.limits = self.limits.time(time);
        self
    }

    /// Receives the text of each `xsl:message`, and a warning for each error that XSLT lets a
    /// processor recover from.
    pub fn on_message(mut self, receive: impl FnMut(&str) + 'a) -> Self {
        self.on_message = Box::new(receive);
        self
    }

    /// Transforms a document.
    ///
    /// # Errors
    ///
    /// If an instruction fails, the stylesheet stops itself, or a limit is passed. The position is
    /// that of the instruction.
    pub fn run(mut self, source: &Document) -> Result<Output> {
        run::run(self.program, self.limits, source, self.params, &mut *self.on_message)
    }
}

impl fmt::Debug for Transformation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transformation").field("params", &self.params).finish_non_exhaustive()
    }
}
