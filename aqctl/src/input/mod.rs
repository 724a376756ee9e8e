//! Bodies and files as people give them.

mod origin;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};

use aq::{Body, BodyKind, Limits};
use clap::{Args, ValueEnum};

use crate::exit::{Exit, Outcome};
pub(crate) use origin::Origin;

const STANDARD_INPUT: &str = "-";
const BYTE_ORDER_MARK: char = '\u{feff}';
/// All the lines are one transaction, so all are in memory at once.
const MOST_BYTES_OF_LINES: usize = 1 << 30;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum BodyType {
    Json,
    Xml,
    Text,
    Bytes,
}

impl BodyType {
    /// The type of a queue's payload, if it can be typed in.
    pub(crate) fn of(kind: BodyKind) -> Option<Self> {
        Self::from_str(kind.as_str(), false).ok()
    }

    /// The type that a transformation must be given, if only one will do. A queue's type is that
    /// of the result, so it counts only where nothing else would tell.
    pub(crate) fn for_transform(sources: &[BodyKind], payload: Option<BodyKind>) -> Option<Self> {
        let types: Vec<Self> = sources.iter().copied().filter_map(Self::of).collect();
        match (payload.and_then(Self::of), types.as_slice()) {
            (Some(plain @ (Self::Text | Self::Bytes)), _) if types.contains(&plain) => Some(plain),
            (_, [only]) | (_, [only @ Self::Xml, Self::Text]) => Some(*only),
            _ => None,
        }
    }
}

#[derive(Args)]
pub(crate) struct BodySource {
    /// The body; - or none reads standard input
    body: Option<OsString>,
    /// Read the body from a file
    #[arg(long, value_name = "F", conflicts_with = "body")]
    file: Option<PathBuf>,
    /// Read a body from each line of a file that is not blank
    #[arg(long, value_name = "F", conflicts_with_all = ["body", "file"])]
    lines: Option<PathBuf>,
    /// The body's type [default: the transformation's or the queue's; else JSON or XML if it parses as such, else text]
    #[arg(long = "type", value_name = "TYPE")]
    body_type: Option<BodyType>,
}

impl BodySource {
    /// Takes an argument that turned out to be the body, unless there is one already.
    pub(crate) fn take_as_body(&mut self, body: OsString) -> bool {
        let is_free = self.body.is_none() && self.file.is_none() && self.lines.is_none();
        self.body = Some(body);
        is_free
    }

    /// One body, or one for each line. `usual` is their type unless `--type` says otherwise.
    pub(crate) async fn read(
        mut self,
        usual: Option<BodyType>,
        limits: &Limits,
    ) -> Outcome<(Vec<Body>, Origin)> {
        let body_type = self.body_type.or(usual);
        let (bodies, lines) = match self.lines.take() {
            Some(path) => {
                let (numbers, bodies) =
                    read_lines(&path, body_type, limits).await?.into_iter().unzip();
                (bodies, Some((path, numbers)))
            }
            None => (vec![self.read_one(body_type, limits).await?], None),
        };
        let origin = Origin { lines };
        if body_type.is_none() {
            origin.check_for_broken_json(&bodies)?;
        }
        Ok((bodies, origin))
    }

    async fn read_one(self, body_type: Option<BodyType>, limits: &Limits) -> Outcome<Body> {
        let is_unnamed = self.body.is_none() && self.file.is_none();
        let path = match self.body {
            Some(body) if body != STANDARD_INPUT => {
                return to_body(body.into_encoded_bytes(), body_type, limits);
            }
            None if is_unnamed && io::stdin().is_terminal() => return Ok(Body::empty()),
            _ => self.file.unwrap_or(STANDARD_INPUT.into()),
        };
        let data = read_file(&path, "the size of a body", limits.body_bytes).await?;
        match body_type {
            _ if is_unnamed && data.is_empty() => Ok(Body::empty()),
            Some(BodyType::Bytes) => Ok(Body::bytes(data)),
            Some(BodyType::Xml) if str::from_utf8(&data).is_err() => recode_xml(&data, limits),
            None if str::from_utf8(&data).is_err() => {
                recode_xml(&data, limits).or_else(|_| to_body(to_utf8(data)?, None, limits))
            }
            _ => to_utf8(data).and_then(|data| to_body(data, body_type, limits)),
        }
        .map_err(|exit| exit.context(name_of(&path)))
    }
}

/// Each line that is not blank as a body, with its number.
async fn read_lines(
    path: &Path,
    body_type: Option<BodyType>,
    limits: &Limits,
) -> Outcome<Vec<(usize, Body)>> {
    let is_text = body_type != Some(BodyType::Bytes);
    let mut data = read_file(path, "the size of a file of lines", MOST_BYTES_OF_LINES).await?;
    if is_text {
        data = to_utf8(data).map_err(|exit| exit.context(name_of(path)))?;
    }
    let separator = if is_text && !data.contains(&b'\n') { b'\r' } else { b'\n' };
    let mut bodies = Vec::new();
    for (number, mut line) in (1..).zip(data.split(|byte| *byte == separator)) {
        if is_text {
            // Files that were joined have a mark at each seam.
            line = without_mark(line);
            while let Some(rest) = line.strip_suffix(b"\r") {
                line = rest;
            }
        }
        if !line.trim_ascii().is_empty() {
            let body = to_body(line.to_vec(), body_type, limits);
            bodies.push((number, body.map_err(|exit| exit.context(line_of(path, number)))?));
        }
    }
    Ok(bodies)
}

/// A message from each line, in the form that `--json` prints.
pub(crate) async fn read_messages(
    path: &Path,
    limits: &Limits,
) -> Outcome<(Vec<aq::Message>, Origin)> {
    let data = read_file(path, "the size of a file of lines", MOST_BYTES_OF_LINES).await?;
    let data = to_utf8(data).map_err(|exit| exit.context(name_of(path)))?;
    let lines = (1..).zip(data.split(|byte| *byte == b'\n'));
    let (mut numbers, mut messages) = (Vec::new(), Vec::new());
    for (number, line) in lines.filter(|(_, line)| !line.trim_ascii().is_empty()) {
        let message = crate::printed_messages::read(without_mark(line), limits);
        messages.push(message.map_err(|exit| exit.context(line_of(path, number)))?);
        numbers.push(number);
    }
    Ok((messages, Origin { lines: Some((path.to_owned(), numbers)) }))
}

pub(crate) async fn read_text(path: &Path, limit: usize) -> Outcome<String> {
    let data = read_file(path, "the size of a definition", limit).await?;
    let text = to_utf8(data).and_then(|data| String::from_utf8(data).map_err(Exit::failed));
    text.map_err(|exit| exit.context(name_of(path)))
}

fn line_of(path: &Path, number: usize) -> String {
    format!("line {number} of {}", name_of(path))
}

pub(crate) fn name_of(path: &Path) -> String {
    if path == STANDARD_INPUT { "standard input".to_owned() } else { path.display().to_string() }
}

/// Reads no further than the limit, because the input may never end.
pub(crate) async fn read_file(path: &Path, what: &str, limit: usize) -> Outcome<Vec<u8>> {
    let owned = path.to_owned();
    let read = move || {
        let source: Box<dyn Read> = match owned == Path::new(STANDARD_INPUT) {
            true => Box::new(io::stdin()),
            false => Box::new(File::open(owned)?),
        };
        let mut data = Vec::new();
        source.take(limit as u64 + 1).read_to_end(&mut data).map(|_| data)
    };
    let name = name_of(path);
    match tokio::task::spawn_blocking(read).await.unwrap_or_else(|panic| Err(panic.into())) {
        Ok(data) if data.len() <= limit => Ok(data),
        Ok(_) => Err(Exit::failed(format!("{name} is past the limit on {what}, {limit} bytes"))),
        Err(error) => Err(Exit::failed(format!("cannot read {name}: {error}"))),
    }
}

/// Converts UTF-16, which Windows programs write, and drops a byte order mark.
fn to_utf8(data: Vec<u8>) -> Outcome<Vec<u8>> {
    let unit: fn([u8; 2]) -> u16 = match data[..] {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => return Err(not_text("it is UTF-32")),
        [0xff, 0xfe, ..] | [1..0x80, 0, 1..=0xff, 0, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, 1..0x80, 0, 1..=0xff, ..] => u16::from_be_bytes,
        _ => return Ok(without_mark(&data).to_vec()),
    };
    let (pairs, rest) = data.as_chunks();
    let text: Result<String, _> = char::decode_utf16(pairs.iter().copied().map(unit)).collect();
    match text {
        Ok(text) if rest.is_empty() => Ok(without_mark(text.as_bytes()).to_vec()),
        _ => Err(not_text("it starts as UTF-16 but is not")),
    }
}

/// An XML file names its own encoding. Its content is written anew, so that no declaration is left
/// which the UTF-8 of a body would belie.
fn recode_xml(data: &[u8], limits: &Limits) -> Outcome<Body> {
    let document = aq::xml::Parser::new()
        .limits(limits.for_xml())
        .parse(data)
        .map_err(|error| Exit::failed(format!("the body is not well-formed XML: {error}")))?;
    Ok(Body::xml_within(document.root().to_xml(), limits)?)
}

fn without_mark(data: &[u8]) -> &[u8] {
    data.strip_prefix(BYTE_ORDER_MARK.encode_utf8(&mut [0; 3]).as_bytes()).unwrap_or(data)
}

fn to_body(data: Vec<u8>, body_type: Option<BodyType>, limits: &Limits) -> Outcome<Body> {
    let text = |data| {
        String::from_utf8(data).map_err(|error| {
            not_text(&format!("byte {} is not UTF-8", error.utf8_error().valid_up_to() + 1))
        })
    };
    Ok(match body_type {
        Some(BodyType::Bytes) => Body::bytes(data),
        Some(BodyType::Text) => Body::text(text(data)?),
        Some(BodyType::Json) => Body::json_text(text(data)?)?,
        Some(BodyType::Xml) => Body::xml_within(from_the_declaration(&text(data)?), limits)?,
        None => sniff(text(data)?, limits),
    })
}

/// AQ reads past blank lines before an XML declaration, but a receiver's parser would not.
fn from_the_declaration(xml: &str) -> &str {
    Some(xml.trim_ascii_start()).filter(|rest| rest.starts_with("<?xml")).unwrap_or(xml)
}

fn sniff(text: String, limits: &Limits) -> Body {
    let parsed = if text.trim_start().starts_with('<') {
        Body::xml_within(from_the_declaration(&text), limits)
    } else {
        Body::json_text(&*text)
    };
    parsed.unwrap_or_else(|_| Body::text(text))
}

fn not_text(cause: &str) -> Exit {
    Exit::failed(format!("{cause}; save it as UTF-8, or send it with --type bytes"))
}
