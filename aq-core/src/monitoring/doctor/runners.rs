//! Propagation, sources and stored notifications.

use std::time::{Duration, SystemTime};

use aq_model::time::to_system_time;
use aq_model::{ErrorKind, Result};
use aq_store::{Finding, FindingKind, Severity, counted};

use crate::admin::Admin;
use crate::adoption::{HOW_TO_ADOPT, IS_COPY};
use crate::notify::registration::RegistrationInfo;
use crate::propagation::sources::SourceStatus;
use crate::propagation::status::{PropagationState, PropagationStatus};

pub(super) async fn examine(admin: &Admin, patience: Duration) -> Result<Vec<Finding>> {
    let routes = match admin.propagations().await {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Vec::new(),
        routes => routes?,
    };
    let (sources, registrations) = (admin.sources().await?, admin.registrations().await?);
    if admin.is_held().await? {
        let copy =
            Finding::new(FindingKind::DatabaseCopy, Severity::Critical, IS_COPY, HOW_TO_ADOPT);
        let local = routes.iter().filter(|route| route.forward_to.link().is_none());
        return Ok(local.filter_map(|route| propagation(route, patience)).chain([copy]).collect());
    }
    let of_routes = routes.iter().filter_map(|route| propagation(route, patience));
    let now = to_system_time(admin.engine.store.now().await?);
    let of_sources =
        sources.iter().flat_map(|status| [source(status), loss(status, now)]).flatten();
    Ok(of_routes.chain(of_sources).chain(registrations.iter().filter_map(notification)).collect())
}

fn propagation(route: &PropagationStatus, patience: Duration) -> Option<Finding> {
    let (target, pending) = (&route.forward_to, counted(route.pending, "message"));
    let is_late = route.lag.is_some_and(|lag| lag >= patience);
    let severity = if is_late { Severity::Critical } else { Severity::Warning };
    let finding = match route.state {
        PropagationState::Failing => Finding::new(
            FindingKind::PropagationFailing,
            severity,
            format!(
                "Propagation to {target} has failed {} in a row, with {pending} pending: {}",
                counted(route.failures.into(), "time"),
                route.last_error.as_deref().unwrap_or_default()
            ),
            "Mend the link or the target queue. A runner keeps trying, and loses nothing meanwhile.",
        ),
        PropagationState::Unattended => Finding::new(
            FindingKind::NoRunner,
            severity,
            format!("No runner is propagating to {target}, with {pending} pending."),
            "Keep a runner going, such as `aqctl serve`.",
        ),
        PropagationState::Disabled if is_late => Finding::new(
            FindingKind::PropagationDisabled,
            Severity::Warning,
            format!("Propagation to {target} is disabled, with {pending} pending."),
            "If that is not meant, enable its schedule and start the queue.",
        ),
        PropagationState::Running if is_late => Finding::new(
            FindingKind::SlowConsumer,
            Severity::Warning,
            format!("Propagation to {target} is behind, with {pending} pending."),
            "Check the schedule's latency, and the speed of the target and the way to it.",
        ),
        _ => return None,
    };
    Some(finding.at(&route.queue, Some(&route.subscriber)))
}

fn source(source: &SourceStatus) -> Option<Finding> {
    let SourceStatus { name, address, link, .. } = source;
    let finding = match source.state {
        PropagationState::Failing => Finding::new(
            FindingKind::SourceFailing,
            Severity::Warning,
            format!(
                "Source {name} cannot take from {address}@{link}: {}",
                source.last_error.as_deref().unwrap_or_default()
            ),
            "Mend the link or the queue. A runner keeps trying, and messages stay at the broker.",
        ),
        PropagationState::Unattended => Finding::new(
            FindingKind::NoRunner,
            Severity::Warning,
            format!("No runner serves the source {name}."),
            "Keep a runner going that can reach brokers, such as `aqctl serve`.",
        ),
        _ => return None,
    };
    Some(finding.at(&source.queue, None))
}

fn loss(source: &SourceStatus, now: SystemTime) -> Option<Finding> {
    const WEEK: Duration = Duration::from_secs(7 * 86_400);
    source.last_loss_at.filter(|at| *at + WEEK > now)?;
    let finding = Finding::new(
        FindingKind::SourceLostMessages,
        Severity::Warning,
        format!("Source {} has missed messages: {}", source.name, source.last_loss.as_ref()?),
        "Have them sent again, and have the broker keep messages for longer than a source may be away.",
    );
    Some(finding.at(&source.queue, None))
}

fn notification(registration: &RegistrationInfo) -> Option<Finding> {
    let RegistrationInfo { name, kind, address, failures, .. } = registration;
    let finding = if *failures > 0 {
        Finding::new(
            FindingKind::NotificationFailing,
            Severity::Warning,
            format!(
                "Registration {name} has failed to notify {address} {} in a row: {}",
                counted((*failures).into(), "time"),
                registration.last_error.as_deref().unwrap_or_default()
            ),
            "Mend the endpoint, or register another under the same name.",
        )
    } else if registration.is_attended || registration.is_unreachable {
        return None;
    } else {
        Finding::new(
            FindingKind::NoRunner,
            Severity::Warning,
            format!("No runner serves the registration {name}."),
            format!("Keep a runner going that can notify by {kind}, such as `aqctl serve`."),
        )
    };
    Some(finding.at(&registration.queue, registration.consumer.as_deref()))
}
