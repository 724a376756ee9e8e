//! A body is always UTF-8, so what HTML declares of its encoding must not name another.

use std::ops::Range;

/// Corrects each `<meta>` that names a charset, whether the serialiser or the stylesheet wrote it.
pub(super) fn html_as_utf8(html: &str) -> String {
    let lower = html.to_ascii_lowercase();
    let (mut corrected, mut copied) = (String::with_capacity(html.len()), 0);
    for (start, name) in lower.match_indices("<meta") {
        let start = start + name.len();
        let tag = lower[start..].split(['<', '>']).next().unwrap_or_default();
        let declares = tag.contains("http-equiv") || !tag.contains("content");
        let label =
            label_after("charset", tag, start).filter(|_| declares && tag.starts_with(is_space));
        if let Some(label) = label.filter(|label| &lower[label.clone()] != "utf-8") {
            corrected.extend([&html[copied..label.start], "UTF-8"]);
            copied = label.end;
        }
    }
    corrected + &html[copied..]
}

fn is_space(c: char) -> bool {
    c.is_ascii_whitespace()
}

/// Where the value of `key=` is, in a text of which `part` starts at `offset`.
fn label_after(key: &str, part: &str, offset: usize) -> Option<Range<usize>> {
    let value = part.split_once(key)?.1.trim_ascii_start().strip_prefix('=')?;
    let value = value.trim_ascii_start().trim_start_matches(['"', '\'']);
    let start = offset + part.len() - value.len();
    let length = value.find(|c| is_space(c) || "\"';/".contains(c)).unwrap_or(value.len());
    Some(start..start + length)
}
