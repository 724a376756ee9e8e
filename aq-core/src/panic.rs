use std::panic::AssertUnwindSafe;

use futures::{FutureExt, TryFutureExt};

/// The message of a panic that was caught.
pub fn panic_text(panic: &(dyn std::any::Any + Send)) -> &str {
    let owned = panic.downcast_ref::<String>().map(String::as_str);
    owned.or_else(|| panic.downcast_ref::<&str>().copied()).unwrap_or("no message")
}

/// Runs work, and turns its panic into a text that starts with `who`.
pub(crate) fn caught<F: Future>(
    who: &'static str,
    work: F,
) -> impl Future<Output = Result<F::Output, String>> {
    let caught = AssertUnwindSafe(work).catch_unwind();
    caught.map_err(move |panic| format!("{who} panicked: {}", panic_text(&*panic)))
}
