//! Turns listings into lines of text, which are short to compare.

use std::fmt::Debug;

/// Fields on one line, with a dash for what is unset.
macro_rules! line_of {
    ($($field:expr),+) => {
        [$(format!("{:?}", $field)),+].map(|text| $crate::keeping::lines::plain(&text)).join(" | ")
    };
}
pub(super) use line_of;

pub(super) fn plain(debug: &str) -> String {
    let inner = debug.strip_prefix("Some(").and_then(|rest| rest.strip_suffix(')'));
    let text = inner.unwrap_or(if debug == "None" { "-" } else { debug });
    text.trim_matches('"').replace("\\\"", "\"")
}

pub(super) fn lines<T>(
    items: impl IntoIterator<Item = T>,
    line: impl Fn(T) -> String,
) -> Vec<String> {
    items.into_iter().map(line).collect()
}

/// The items that mention a name with this prefix.
pub(super) fn named<T: Debug>(prefix: &str, mut items: Vec<T>) -> Vec<T> {
    items.retain(|item| format!("{item:?}").contains(prefix));
    items
}

/// The other items.
pub(super) fn not_named<T: Debug>(prefix: &str, mut items: Vec<T>) -> Vec<T> {
    items.retain(|item| !format!("{item:?}").contains(prefix));
    items
}
