//! The one grammar for names of queues, queue tables, consumers and transformations.

use crate::{Error, Result};

const LONGEST: usize = 128;
const EXCEPTION_PREFIX: &str = "AQ$_";
const EXCEPTION_SUFFIX: &str = "_E";

/// The form by which names are matched.
pub fn fold(name: &str) -> String {
    name.to_ascii_lowercase()
}

/// Checks a name and gives its folded form.
pub fn key(what: &str, name: &str) -> Result<String> {
    let allowed = |c: &char| c.is_ascii_alphanumeric() || matches!(c, '_' | '.' | '-' | '$');
    let fault = if name.is_empty() {
        "it is empty".to_owned()
    } else if let Some(bad) = name.chars().find(|c| !allowed(c)) {
        format!("it contains {bad:?}")
    } else if name.len() > LONGEST {
        format!("it has {} characters", name.len())
    } else {
        return Ok(fold(name));
    };
    let shown: String = name.chars().take(LONGEST).collect();
    let message = format!(
        "{shown:?} is not a valid {what} name: {fault}; \
         use 1 to {LONGEST} ASCII letters, digits, and the characters _ . - $"
    );
    let is_agent = matches!(what, "consumer" | "subscriber" | "recipient");
    Err(Error::invalid(message).with_ora(if is_agent { 24047 } else { 24000 }))
}

/// As [`key`], but also takes the longer name of a table's default exception queue.
pub fn queue_key(name: &str) -> Result<String> {
    let folded = fold(name);
    match table_of_exception_queue(&folded).map(|table| key("queue", table)) {
        Some(Ok(_)) => Ok(folded),
        _ => key("queue", name),
    }
}

/// Checks the name for a queue that a user creates.
pub fn new_queue_key(name: &str) -> Result<String> {
    let key = key("queue", name)?;
    if table_of_exception_queue(&key).is_some() {
        let message = format!("{name:?} has the form kept for default exception queues");
        return Err(Error::invalid(message).with_ora(24000));
    }
    Ok(key)
}

/// The name of the exception queue that a table is made with.
pub fn default_exception_queue(table: &str) -> String {
    format!("{EXCEPTION_PREFIX}{table}{EXCEPTION_SUFFIX}")
}

/// Whether a name has the form that [`default_exception_queue`] gives.
pub fn is_default_exception_queue(name: &str) -> bool {
    table_of_exception_queue(&fold(name)).is_some()
}

fn table_of_exception_queue(folded: &str) -> Option<&str> {
    folded.strip_prefix("aq$_")?.strip_suffix("_e")
}

/// PostgreSQL cannot keep NUL in text, so it is refused on every store.
pub fn check_text(what: &str, text: &str) -> Result<()> {
    if text.contains('\0') {
        return Err(Error::invalid(format!("the {what} contains a NUL character")));
    }
    Ok(())
}
