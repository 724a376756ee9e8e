use std::path::PathBuf;

use aq::{Body, BodyKind};

use super::line_of;
use crate::diagnostics;
use crate::exit::{Exit, Outcome};

/// Where the bodies came from, for errors.
pub(crate) struct Origin {
    pub(super) lines: Option<(PathBuf, Vec<usize>)>,
}

impl Origin {
    pub(crate) fn is_lines(&self) -> bool {
        self.lines.is_some()
    }

    pub(crate) fn line(&self, index: usize) -> Option<String> {
        let (path, numbers) = self.lines.as_ref()?;
        Some(line_of(path, *numbers.get(index)?))
    }

    /// The library counts the messages of a batch; people count lines.
    pub(crate) fn blame(&self, error: &aq::Error) -> Exit {
        let (Some((path, numbers)), Some(index)) = (&self.lines, error.index()) else {
            return error.clone().into();
        };
        let text = error.to_string();
        let cause = text.strip_prefix(&format!("message {} of {}: ", index + 1, numbers.len()));
        let line = numbers.get(index).copied().unwrap_or_default();
        Exit::Failed(cause.unwrap_or(&text).to_owned(), error.missing().cloned())
            .context(line_of(path, line))
    }

    /// Warns of text that only starts with a brace, since no rule on a field will match it. Among
    /// lines that are JSON objects, that is a damaged one, and a comment is no message.
    pub(super) fn check_for_broken_json(&self, bodies: &[Body]) -> Outcome {
        let first = |kind, starts: &[&str]| {
            bodies.iter().position(|body| {
                let text = body.as_text().unwrap_or_default().trim_ascii_start();
                body.kind() == kind && starts.iter().any(|start| text.starts_with(start))
            })
        };
        let is_among_objects = first(BodyKind::Json, &["{"]).is_some();
        let suspicious: &[_] = if is_among_objects { &["{", "//", "#", "```"] } else { &["{"] };
        let Some(index) = first(BodyKind::Text, suspicious) else { return Ok(()) };
        let place = self.line(index).unwrap_or("the body".to_owned());
        if is_among_objects {
            let parsed = bodies[index].as_text().and_then(Body::json_text);
            return parsed.map(drop).map_err(|error| Exit::failed(error).context(place));
        }
        diagnostics::note(format_args!(
            "warning: {place} is not valid JSON, so it goes as text; --type says which you mean"
        ));
        Ok(())
    }
}
