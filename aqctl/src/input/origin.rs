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
            return Exit::failed(error);
        };
        let text = error.to_string();
        let cause = text.strip_prefix(&format!("message {} of {}: ", index + 1, numbers.len()));
        let line = numbers.get(index).copied().unwrap_or_default();
        Exit::failed(cause.unwrap_or(&text)).context(line_of(path, line))
    }

    /// No rule on a field will match such a body, which its sender would not expect. Among lines
    /// that are JSON objects, it can only be a damaged one.
    pub(super) fn check_for_broken_json(&self, bodies: &[Body]) -> Outcome {
        let starts_as_object = |body: &Body, kind| {
            body.kind() == kind && body.as_bytes().trim_ascii_start().starts_with(b"{")
        };
        let Some(index) = bodies.iter().position(|body| starts_as_object(body, BodyKind::Text))
        else {
            return Ok(());
        };
        let place = self.line(index).unwrap_or("the body".to_owned());
        if bodies.iter().any(|body| starts_as_object(body, BodyKind::Json)) {
            let parsed = bodies[index].as_text().and_then(Body::json_text);
            return parsed.map(drop).map_err(|error| Exit::failed(error).context(place));
        }
        diagnostics::note(format_args!(
            "warning: {place} is not valid JSON, so it goes as text; --type says which you mean"
        ));
        Ok(())
    }
}
