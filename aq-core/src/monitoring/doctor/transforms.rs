//! Stored transformations that this version does not compile.

use aq_model::{Error, ErrorKind, Result};
use aq_store::{Finding, FindingKind, Severity};

use crate::admin::Admin;
use crate::stored_transformations::TransformInfo;

pub(super) async fn examine(admin: &Admin) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for TransformInfo { name, definition } in admin.transforms().await? {
        // A program that lacks the kind cannot judge its definitions.
        let kinds = &admin.engine.config.registry.kinds;
        if kinds.iter().any(|kind| kind.name() == definition.kind())
            && let Err(error) =
                admin.engine.transforms.check_stored(definition.kind(), definition.source())
        {
            findings.extend(refused(admin, &name, &error).await?);
        }
    }
    Ok(findings)
}

/// One finding for each subscriber and source that uses the transformation, or else one for it.
async fn refused(admin: &Admin, name: &str, error: &Error) -> Result<Vec<Finding>> {
    let finding = |severity, effect: &str| {
        let (severity, verdict) = match error.kind() {
            // Another program may have the Rust function that this one lacks.
            ErrorKind::Unsupported => (Severity::Note, "cannot run in this program"),
            _ => (severity, "is refused"),
        };
        Finding::new(
            FindingKind::TransformRefused,
            severity,
            format!("Transformation {name:?} {verdict}, so {effect}: {error}"),
            "Mend it, and store it with `aqctl transform alter`. What waits then goes on by itself.",
        )
    };
    let is_it =
        |used: &Option<String>| used.as_ref().is_some_and(|it| it.eq_ignore_ascii_case(name));
    let mut findings = Vec::new();
    for queue in admin.queues().await? {
        findings.extend(queue.subscribers.iter().filter(|it| is_it(&it.transform)).map(|user| {
            finding(Severity::Critical, "this subscriber's messages wait with no attempt counted")
                .at(&queue.name, Some(&user.name))
        }));
    }
    for source in admin.sources().await?.iter().filter(|it| is_it(&it.transform)) {
        let effect = format!("the messages of source {:?} wait at the broker", source.name);
        findings.push(finding(Severity::Critical, &effect).at(&source.queue, None));
    }
    if findings.is_empty() {
        let effect = "a send or dequeue that names it fails, with no attempt counted";
        findings.push(finding(Severity::Warning, effect));
    }
    Ok(findings)
}
