//! References between files. A file's name is an absolute URI or else a plain, unescaped path.

use std::fmt::Write;

/// Splits a name after its scheme and authority, both of which may be missing.
fn split_origin(name: &str) -> (&str, &str) {
    let in_scheme = |c: char| c.is_ascii_alphanumeric() || matches!(c, '+' | '-' | '.');
    let colon = name.find(|c| !in_scheme(c)).unwrap_or(0);
    // One letter before the colon is a Windows drive.
    if colon < 2 || !name[colon..].starts_with(':') || !name.starts_with(char::is_alphabetic) {
        return ("", name);
    }
    let authority = name[colon + 1..]
        .strip_prefix("//")
        .map_or(0, |rest| 2 + rest.find('/').unwrap_or(rest.len()));
    name.split_at(colon + 1 + authority)
}

fn starts_with_drive(path: &str) -> bool {
    matches!(path.as_bytes(), [letter, b':', b'/' | b'\\', ..] if letter.is_ascii_alphabetic())
}

/// The name of the file that `reference` means when it stands in the file `base`.
pub(crate) fn resolve(base: &str, reference: &str) -> String {
    if reference.is_empty() {
        return base.to_owned();
    }
    if !split_origin(reference).0.is_empty() || starts_with_drive(reference) {
        return reference.to_owned();
    }
    let (origin, base_path) = split_origin(base);
    let reference = match origin.split_once(':') {
        Some((scheme, _)) if reference.starts_with("//") => return format!("{scheme}:{reference}"),
        Some(_) => reference.to_owned(),
        None => percent_decode(reference).unwrap_or_else(|| reference.to_owned()),
    };
    let folder = match base_path.rfind(|c| c == '/' || std::path::is_separator(c)) {
        _ if reference.starts_with('/') => "",
        Some(slash) => &base_path[..=slash],
        None if origin.contains("//") => "/",
        None => "",
    };
    format!("{origin}{}", remove_dot_segments(&format!("{folder}{reference}")))
}

fn remove_dot_segments(path: &str) -> String {
    let mut kept: Vec<&str> = Vec::new();
    for segment in path.split('/') {
        match (segment, kept.as_slice()) {
            (".", _) | ("..", [""]) => {}
            ("..", [.., last]) if *last != ".." && !last.contains('\\') => drop(kept.pop()),
            _ => kept.push(segment),
        }
    }
    kept.join("/")
}

/// Splits off the fragment identifier.
pub(crate) fn split_fragment(reference: &str) -> (&str, Option<&str>) {
    reference.split_once('#').map_or((reference, None), |(file, id)| (file, Some(id)))
}

/// The path of `name`, unless it is on another host.
pub(crate) fn local_path(name: &str) -> Option<String> {
    let (origin, path) = split_origin(name);
    let path = match origin.to_ascii_lowercase().as_str() {
        "" => path.to_owned(),
        "file:" | "file://" | "file://localhost" => {
            let on_drive = path.strip_prefix('/').filter(|p| cfg!(windows) && starts_with_drive(p));
            percent_decode(on_drive.unwrap_or(path))?
        }
        _ => return None,
    };
    let names_share = matches!(path.as_bytes(), [b'/' | b'\\', b'/' | b'\\', ..]);
    (!names_share).then_some(path)
}

/// Undoes `%XX` escapes, unless the result is not UTF-8.
pub(crate) fn percent_decode(text: &str) -> Option<String> {
    let mut bytes = Vec::with_capacity(text.len());
    let mut at = 0;
    while let Some(&byte) = text.as_bytes().get(at) {
        let escaped = text
            .get(at + 1..at + 3)
            .filter(|digits| byte == b'%' && !digits.starts_with('+'))
            .and_then(|digits| u8::from_str_radix(digits, 16).ok());
        bytes.push(escaped.unwrap_or(byte));
        at += if escaped.is_some() { 3 } else { 1 };
    }
    String::from_utf8(bytes).ok()
}

/// Writes as `%XX` every byte but the ASCII ones that `keep` accepts.
pub(crate) fn percent_encode(text: &str, keep: impl Fn(u8) -> bool) -> String {
    let mut encoded = String::with_capacity(text.len());
    for byte in text.bytes() {
        if byte.is_ascii() && keep(byte) {
            encoded.push(char::from(byte));
        } else {
            let _ = write!(encoded, "%{byte:02X}");
        }
    }
    encoded
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_resolve_against_paths_and_uris() {
        for (base, reference, expected) in [
            ("", "a.xsl", "a.xsl"),
            ("x/y/main.xsl", "../lib/./a.xsl", "x/lib/a.xsl"),
            ("../main.xsl", "../a.xsl", "../../a.xsl"),
            ("/main.xsl", "../a.xsl", "/a.xsl"),
            ("50%20/main.xsl", "my%20file.xsl", "50%20/my file.xsl"),
            ("x/main.xsl", "/a.xsl", "/a.xsl"),
            ("x/main.xsl", "", "x/main.xsl"),
            ("x/main.xsl", "urn:lib:a", "urn:lib:a"),
            ("store://set/x/main.xsl", "../a%20b.xsl", "store://set/a%20b.xsl"),
            ("store://set", "a.xsl", "store://set/a.xsl"),
            ("store://set/x", "//other/a.xsl", "store://other/a.xsl"),
        ] {
            assert_eq!(resolve(base, reference), expected, "{reference} in {base}");
        }
    }

    #[test]
    fn only_names_on_this_host_have_a_path() {
        assert_eq!(local_path("file:///a%20b/c").as_deref(), Some("/a b/c"));
        assert_eq!(local_path("FILE://localhost/c").as_deref(), Some("/c"));
        assert_eq!(local_path("a%20b").as_deref(), Some("a%20b"));
        for remote in
            ["http://a.invalid/c", "file://a.invalid/c", "//a.invalid/c", r"\\a.invalid\c"]
        {
            assert_eq!(local_path(remote), None, "{remote}");
        }
    }
}
