//! XSLT as a step. A stylesheet is stored with all the files that it refers to.

mod checks;
mod declarations;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use aq_core::expr::{Expression, Subject};
use aq_core::ext::{declared_as_utf8, without_mark};
use aq_core::transform::Context;
use aq_core::{Body, BodyKind, Error, ErrorKind, Limits, Message, Result};
use aq_xml::{Document, LocalFiles, Method, Parser, Resolver, Stylesheet};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use self::declarations::html_as_utf8;
use crate::json::{Json, exact_double};
use crate::stage::Local;
use crate::{failure, files, from_xml};

/// A step that applies an XSLT stylesheet to an XML body, or to a text body that holds XML.
///
/// The result is an XML body, or a text body for the output methods `text` and `html`. While it
/// runs, the stylesheet can read no file but those that are stored with it.
///
/// ```no_run
/// let invoice = aq_transform::Xslt::from_file("invoice.xsl")?
///     .param("seller", "Example Ltd")
///     .param_from("currency", "source.properties.currency");
/// # Ok::<(), aq_core::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Xslt(pub(crate) Spec, Option<Origin>);

impl PartialEq for Xslt {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl Eq for Xslt {}

/// Where a stylesheet was read, for the files that its parameters come to name.
#[derive(Clone, Debug)]
struct Origin {
    folder: PathBuf,
    stylesheet: Stylesheet,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Spec {
    /// Which of the files is the stylesheet.
    main: String,
    files: BTreeMap<String, String>,
    /// An expression for each.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    params: BTreeMap<String, String>,
    /// The extension functions that each process which runs it must have.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    functions: BTreeSet<String>,
}

impl Xslt {
    /// From the text of a stylesheet. Give what it imports with [`file`](Self::file).
    pub fn new(stylesheet: impl Into<String>) -> Self {
        Self::named("stylesheet", stylesheet.into())
    }

    fn named(main: &str, text: String) -> Self {
        let files = BTreeMap::from([(main.to_owned(), text)]);
        Self(
            Spec {
                main: main.to_owned(),
                files,
                params: BTreeMap::new(),
                functions: BTreeSet::new(),
            },
            None,
        )
    }

    /// Reads a stylesheet now, with the local files that it imports or includes, or names in
    /// `document()` by a literal, a variable or a parameter's default. A parameter that is later
    /// given a constant reads the file that it then names. None of them is needed again.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let main = Self::named(&name, decode(&name, &files::read(path)?)?);
        main.with_references(path.parent().unwrap_or(Path::new("")))
    }

    /// Reads the files that it refers to from a folder.
    pub(crate) fn with_references(mut self, folder: &Path) -> Result<Self> {
        let recorder = Recorder { folder: folder.to_owned(), read: Arc::default() };
        let builder = Stylesheet::builder().name(&self.0.main).resolver(recorder.clone());
        let stylesheet = builder.compile_str(&self.0.files[&self.0.main]).map_err(refuse)?;
        for name in stylesheet.documents().collect::<BTreeSet<_>>() {
            if let Err(cause) = recorder.load(&name) {
                log_unread(&name, cause);
            }
        }
        for (name, bytes) in &*recorder.read.lock() {
            self.0.files.insert(name.clone(), decode(name, bytes)?);
        }
        self.1 = Some(Origin { folder: folder.to_owned(), stylesheet });
        Ok(self)
    }

    /// Reads the files that `document()` names with the parameters as they now are.
    fn with_named_documents(mut self) -> Self {
        let Some(Origin { folder, stylesheet }) = &self.1 else { return self };
        let calls = checks::document_calls(stylesheet, &self.0.params);
        let mut names: BTreeSet<_> = calls.into_iter().filter_map(|call| call.name).collect();
        names.retain(|name| !self.0.files.contains_key(name));
        for name in names {
            let bytes = load(folder, &name).map_err(|cause| Error::invalid(cause.to_string()));
            match bytes.and_then(|bytes| decode(&name, &bytes)) {
                Ok(text) => drop(self.0.files.insert(name, text)),
                Err(cause) => log_unread(&name, cause),
            }
        }
        self
    }

    /// Stores a file for `xsl:import`, `xsl:include` or `document()`, under its path from the
    /// stylesheet's folder.
    pub fn file(mut self, name: impl Into<String>, text: impl Into<String>) -> Self {
        self.0.files.insert(name.into(), text.into());
        self
    }

    /// Reads a file now, and stores it as [`file`](Self::file) does. `name` is its path from
    /// `folder`, the stylesheet's own.
    pub fn document(self, folder: impl AsRef<Path>, name: &str) -> Result<Self> {
        let text = decode(name, &files::read(&folder.as_ref().join(name))?)?;
        Ok(self.file(name.trim_start_matches("./"), text))
    }

    /// Says that it needs the extension function `{uri}local`, which each process that runs it
    /// registers with [`Config::xslt_function`](aq_core::Config::xslt_function). A process that
    /// lacks the function can then store the step, and takes no message with it.
    pub fn function(mut self, name: impl Into<String>) -> Self {
        self.0.functions.insert(name.into());
        self
    }

    /// Gives a parameter this text.
    pub fn param(self, name: impl Into<String>, text: &str) -> Self {
        self.param_from(name, format!("'{}'", text.replace('\'', "''")))
    }

    /// Gives a parameter the value of an expression, such as `source.properties.currency` or `5`.
    /// NULL leaves it its default.
    pub fn param_from(mut self, name: impl Into<String>, expression: impl Into<String>) -> Self {
        self.0.params.insert(name.into(), expression.into());
        self.with_named_documents()
    }
}

/// Reads local files by their path from a folder, and keeps them.
#[derive(Clone)]
struct Recorder {
    folder: PathBuf,
    read: Arc<Mutex<BTreeMap<String, Vec<u8>>>>,
}

impl Resolver for Recorder {
    fn load(&self, name: &str) -> io::Result<Vec<u8>> {
        let bytes = load(&self.folder, name)?;
        let mut read = self.read.lock();
        read.insert(name.to_owned(), bytes.clone());
        Ok(bytes)
    }
}

fn load(folder: &Path, name: &str) -> io::Result<Vec<u8>> {
    let is_uri = name.contains("://") || name.starts_with("file:");
    let path = if is_uri { name.into() } else { folder.join(name) };
    LocalFiles::new().load(&path.to_string_lossy())
}

/// Whether a missing file matters is judged when the step compiles, with its parameters.
fn log_unread(name: &str, cause: impl std::fmt::Display) {
    tracing::debug!(name, %cause, "a file that document() names cannot be read");
}

fn decode(name: &str, bytes: &[u8]) -> Result<String> {
    Ok(Parser::new().name(name).decode(bytes).map_err(refuse)?.into_owned())
}

fn refuse(error: aq_xml::Error) -> aq_core::Error {
    from_xml(error, ErrorKind::InvalidInput)
}

impl Spec {
    pub(crate) fn compile(self, context: &Context<'_>) -> Result<Compiled> {
        let limits = context.limits();
        let main = self.files.get(&self.main).cloned();
        let main = main.ok_or_else(|| Error::invalid("the stylesheet is not among its files"))?;
        let may_be_html = self.files.values().any(|text| text.to_lowercase().contains("<html"));
        let files = Arc::new(self.files);
        let stored = files.clone();
        // The mark outranks whatever encoding a file declares. And a file that is not stored must
        // not pass for one that does not exist, which document() would take for empty.
        let resolver = move |name: &str| match stored.get(name) {
            Some(text) => Ok(["\u{feff}", without_mark(text)].concat().into_bytes()),
            None => Err(io::Error::other(checks::NOT_STORED)),
        };
        // A short time for each message is no reason to fail the compilation.
        let bounds =
            limits.for_xml().time(limits.transform_time.max(Limits::default().transform_time));
        let builder = Stylesheet::builder().name(self.main).limits(bounds).resolver(resolver);
        let builder = checks::with_functions(builder, &self.functions, context)?;
        let stylesheet = builder.compile_str(&main).map_err(refuse)?;
        checks::check_supported(&stylesheet, context)?;
        checks::check_documents(&stylesheet, &files, &self.params, context)?;
        let compile = |(name, text): (String, String)| {
            if stylesheet.params().all(|declared| declared != name) {
                return Err(Error::invalid(format!(
                    "the stylesheet has no parameter `{name:.200}`"
                )));
            }
            match Expression::parse(&text, limits) {
                Ok(expression) => Ok((name, expression)),
                Err(error) => Err(error.context(format_args!("the value of parameter `{name}`"))),
            }
        };
        let params = self.params.into_iter().map(compile).collect::<Result<_>>()?;
        let gives = match stylesheet.method() {
            None if may_be_html => None,
            None | Some(Method::Xml) => Some(BodyKind::Xml),
            Some(_) => Some(BodyKind::Text),
        };
        Ok(Compiled { stylesheet, params, gives, limits: limits.clone() })
    }
}

pub(crate) struct Compiled {
    stylesheet: Stylesheet,
    params: Vec<(String, Expression)>,
    gives: Option<BodyKind>,
    limits: Limits,
}

impl Local for Compiled {
    fn run(&self, message: Message, deadline: Instant) -> Result<Message> {
        let document = parse(message.body(), &self.limits, deadline)?;
        let subject = Subject::new(&message).with_deadline(deadline);
        let mut transformation = self.stylesheet.transformation();
        for (name, expression) in &self.params {
            let value = expression.evaluate_json(&subject).and_then(|json| parameter(&json));
            if let Some(value) = value.map_err(|e| e.context(format_args!("parameter `{name}`")))? {
                transformation = transformation.param(name, value);
            }
        }
        let output = transformation
            .on_message(|text| tracing::debug!(text, "a stylesheet's message"))
            .time(deadline.saturating_duration_since(Instant::now()))
            .run(&document)
            .map_err(|error| match error.missing_function() {
                Some(_) => checks::not_registered(&error, ErrorKind::TransformFailed),
                None => from_xml(error, ErrorKind::TransformFailed),
            })?;
        let is_xml =
            self.gives.map_or(output.method() == Method::Xml, |kind| kind == BodyKind::Xml);
        let body = if is_xml {
            Body::xml_within(output.into_string(), &self.limits).map_err(|error| {
                failure(format!("the result is not one XML document, so it needs another method in xsl:output: {error}"))
            })?
        } else {
            let is_html = output.method() == Method::Html;
            let text = declared_as_utf8(output.into_string());
            Body::text(if is_html || text.trim_start().starts_with('<') {
                html_as_utf8(&text)
            } else {
                text
            })
        };
        Ok(message.with_body(body))
    }

    fn may_block(&self) -> bool {
        self.stylesheet.calls_supplied_functions()
    }

    fn takes(&self, kind: BodyKind) -> bool {
        matches!(kind, BodyKind::Xml | BodyKind::Text)
    }

    fn gives(&self, _: Option<BodyKind>) -> Option<BodyKind> {
        self.gives
    }
}

/// XPath's numbers are doubles, so a number that is not one is passed as its digits.
fn parameter(json: &str) -> Result<Option<aq_xml::Value<'static>>> {
    Ok(match Json::parse(json)? {
        Json::Bool(truth) => Some(truth.into()),
        Json::Number(digits) => Some(match exact_double(digits) {
            Some(double) if double.abs() < 1e15 => double.into(),
            _ => digits.to_owned().into(),
        }),
        other => other.into_text()?.map(|text| text.into_owned().into()),
    })
}

pub(crate) fn parse(body: &Body, limits: &Limits, deadline: Instant) -> Result<Document> {
    let limits = limits.for_xml().time(deadline.saturating_duration_since(Instant::now()));
    Parser::new().limits(limits).parse_str(body.as_text()?).map_err(|error| {
        from_xml(error, ErrorKind::TransformFailed).context("the body cannot be read as XML")
    })
}
