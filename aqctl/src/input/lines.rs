//! A file with a body or a message on each line.

use std::path::{Path, PathBuf};

use aq::{Body, BodyKind, ContentType, Limits, Message};

use super::{BodyReader, Origin, charset_of_file, line_of, name_of, not_text, read_file};
use crate::exit::{Exit, Outcome};

/// All the lines are one transaction, so all are in memory at once.
const MAX_BYTES: usize = 1 << 30;

/// Each line that is not blank as a body.
pub(super) async fn read(path: PathBuf, reader: BodyReader<'_>) -> Outcome<(Vec<Body>, Origin)> {
    let is_text = reader.body_type != Some(BodyKind::Bytes);
    let mut data = read_file(&path, "the size of a file of lines", MAX_BYTES).await?;
    if is_text {
        let text = charset_of_file(&data).decode(&data);
        data = text.map_err(|error| not_text(&error).context(name_of(&path)))?.into_owned().into();
    }
    let separator = if is_text && !data.contains(&b'\n') { b'\r' } else { b'\n' };
    // The file is decoded, whatever the XML declaration on a line says.
    let utf8 = ContentType::default().with_charset("UTF-8");
    let (mut numbers, mut bodies) = (Vec::new(), Vec::new());
    for (number, mut line) in (1..).zip(data.split(|byte| *byte == separator)) {
        while is_text && let Some(rest) = line.strip_suffix(b"\r") {
            line = rest;
        }
        // Files that were joined have a byte order mark at each seam, which decoding drops.
        if line.trim_ascii().is_empty() || is_text && utf8.decode(line)?.trim_ascii().is_empty() {
            continue;
        }
        let body = reader.read(line.to_vec(), utf8);
        let is_document = matches!(&body, Ok(body) if body.kind() != BodyKind::Text);
        if bodies.is_empty() && !is_document && (reader.is_guess || body.is_err()) {
            check_not_one_document(&data, utf8, reader, body.is_ok())
                .map_err(|exit| exit.context(name_of(&path)))?;
        }
        numbers.push(number);
        bodies.push(body.map_err(|exit| exit.context(line_of(&path, number)))?);
    }
    Ok((bodies, Origin { lines: Some((path, numbers)) }))
}

/// A message from each line, in the form that `--json` prints.
pub(crate) async fn read_messages(path: &Path, limits: &Limits) -> Outcome<(Vec<Message>, Origin)> {
    let data = read_file(path, "the size of a file of lines", MAX_BYTES).await?;
    let text =
        charset_of_file(&data).decode(&data).map_err(|error| error.context(name_of(path)))?;
    let (mut numbers, mut messages) = (Vec::new(), Vec::new());
    for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()) {
        let line = ContentType::default().decode(line.as_bytes())?;
        let message = crate::printed_messages::read(line.as_bytes(), limits);
        messages.push(message.map_err(|exit| exit.context(line_of(path, number)))?);
        numbers.push(number);
    }
    Ok((messages, Origin { lines: Some((path.to_owned(), numbers)) }))
}

/// The lines of an indented document, whole or broken, are only fragments.
fn check_not_one_document(
    data: &[u8],
    utf8: ContentType,
    reader: BodyReader<'_>,
    is_first_line_text: bool,
) -> Outcome {
    let has_lines = data.trim_ascii().iter().any(|byte| b"\r\n".contains(byte));
    match Body::read(data.to_vec(), utf8, reader.limits).map(|body| body.kind()) {
        Ok(kind @ (BodyKind::Json | BodyKind::Xml)) if has_lines => {
            let way_on = match data.trim_ascii_start().starts_with(b"[") {
                true => "put each item on a line, as jq -c '.[]' does",
                false => "put each message on a line",
            };
            let kind = kind.as_str().to_ascii_uppercase();
            Err(Exit::failed(format!(
                "it is one {kind} document on several lines; send it whole with --file, or {way_on}"
            )))
        }
        Err(error) if is_first_line_text => {
            Err(Exit::failed(format!("{error}; --type text sends its lines as they are")))
        }
        _ => Ok(()),
    }
}
