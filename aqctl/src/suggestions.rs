//! "Did you mean", for names that do not exist.

use std::time::Duration;

use aq::Admin;

use crate::exit::Exit;

/// The known name that `typed` is most likely a slip for.
pub(crate) fn closest<S: AsRef<str>>(typed: &str, known: impl IntoIterator<Item = S>) -> Option<S> {
    let typed = typed.to_ascii_lowercase();
    let slips = |name: S| {
        let folded = name.as_ref().to_ascii_lowercase();
        let is_part = typed.len() >= 4 && folded.contains(&typed);
        let distance = strsim::osa_distance(&typed, &folded);
        let is_near = distance <= typed.len().div_ceil(3).min(3) && distance < typed.len();
        (is_near || is_part).then_some((distance, name))
    };
    known.into_iter().filter_map(slips).min_by_key(|(distance, _)| *distance).map(|(_, name)| name)
}

/// Nothing, or a question to end a sentence with.
pub(crate) fn hint<S: AsRef<str>>(typed: &str, known: impl IntoIterator<Item = S>) -> String {
    let ask = |name: S| format!("; did you mean {:?}?", name.as_ref());
    closest(typed, known).map(ask).unwrap_or_default()
}

/// Adds a hint to a failure that is about a missing name.
pub(crate) async fn add_to(exit: Exit, admin: &Admin) -> Exit {
    let Exit::Failed(cause) = exit else { return exit };
    let looked_up = tokio::time::timeout(Duration::from_secs(20), hint_for(&cause, admin)).await;
    let hint = looked_up.ok().flatten().unwrap_or_default();
    Exit::Failed(cause + &hint)
}

async fn hint_for(cause: &str, admin: &Admin) -> Option<String> {
    if let Some((before, after)) = cause.split_once("\" is not a subscriber of queue \"") {
        let subscribers = admin.queue(after.split('"').next()?).await.ok()?.subscribers;
        return Some(hint(before.rsplit('"').next()?, subscribers.iter().map(|s| &s.name)));
    }
    let (what, typed) = cause.split_once("\" does not exist")?.0.rsplit_once(" \"")?;
    let known: Vec<String> = match what.rsplit(' ').next()? {
        "queue" => admin.queues().await.ok()?.into_iter().map(|queue| queue.name).collect(),
        "table" => admin.tables().await.ok()?.into_iter().map(|table| table.name).collect(),
        "transformation" => admin.transforms().await.ok()?.into_iter().map(|t| t.name).collect(),
        "link" => admin.links().await.ok()?.into_iter().map(|link| link.name).collect(),
        "registration" => admin.registrations().await.ok()?.into_iter().map(|r| r.name).collect(),
        "user" => admin.users().await.ok()?.into_iter().map(|user| user.name).collect(),
        _ => return None,
    };
    Some(hint(typed, known))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_near_name_is_suggested() {
        let known = ["orders", "AQ$_orders_E", "payments", "a"];
        let typed = ["ordres", "Order", "pay", "paym", "invoices", "b"];
        let expected = [Some("orders"), Some("orders"), None, Some("payments"), None, None];
        assert_eq!(typed.map(|name| super::closest(name, known)), expected);
    }
}
