//! "Did you mean", for names that do not exist.

use std::time::Duration;

use aq::{Admin, Missing};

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
    let Exit::Failed(cause, Some(missing)) = exit else { return exit };
    let looked_up = tokio::time::timeout(Duration::from_secs(20), hint_for(&missing, admin)).await;
    Exit::failed(cause + &looked_up.ok().and_then(Result::ok).unwrap_or_default())
}

async fn hint_for(missing: &Missing, admin: &Admin) -> aq::Result<String> {
    Ok(match missing {
        Missing::Queue(name) => hint(name, admin.queues().await?.iter().map(|it| &it.name)),
        Missing::Table(name) => hint(name, admin.tables().await?.iter().map(|it| &it.name)),
        Missing::Subscriber { queue, name } => {
            hint(name, admin.queue(queue).await?.subscribers.iter().map(|it| &it.name))
        }
        Missing::Transform(name) => hint(name, admin.transforms().await?.iter().map(|it| &it.name)),
        Missing::Link(name) => hint(name, admin.links().await?.iter().map(|it| &it.name)),
        Missing::Source(name) => hint(name, admin.sources().await?.iter().map(|it| &it.name)),
        Missing::Registration(name) => {
            hint(name, admin.registrations().await?.iter().map(|it| &it.name))
        }
        Missing::User(name) => hint(name, admin.users().await?.iter().map(|it| &it.name)),
        _ => String::new(),
    })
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
