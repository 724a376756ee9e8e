//! What the core does about the nodes of a cluster, on one that is only in memory.
#![allow(clippy::unwrap_used)]

mod cluster;

use std::time::Duration;

use aq::monitoring::UnreachableQueue;
use aq::notify::{Endpoint, Registration};
use aq::{
    Admin, Aq, ErrorKind, Forward, Link, MemoryConnection, MemoryStore, Message, PropagationState,
    QueueSpec, Recurring, Result, Source, Subscriber, TableSpec, Traffic,
};

use crate::cluster::{COORDINATOR, Cluster, WORKER};

const HOUR: Duration = Duration::from_secs(3600);

/// The queue `near` on the coordinator and `far` on the worker, each with one message.
async fn two_queues() -> Result<(Cluster, Aq<MemoryConnection>, Admin)> {
    let cluster = Cluster::new();
    let aq = Aq::new(cluster.clone()).await?;
    let admin = aq.admin();
    admin.create_queue("near").await?;
    admin.create_queue(QueueSpec::new("far").node(WORKER)).await?;
    for queue in ["near", "far"] {
        aq.queue(queue).enqueue(Message::text("x").with_correlation("order-17")).await?;
    }
    Ok((cluster, aq, admin))
}

async fn node_of(admin: &Admin, queue: &str) -> Option<String> {
    admin.queue(queue).await.unwrap().table.node
}

#[track_caller]
fn assert_fails(result: Result<()>, kind: ErrorKind, cause: &str) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(cause), "{error}");
}

fn names(queues: &[UnreachableQueue]) -> Vec<&str> {
    queues.iter().map(|queue| queue.info.name.as_str()).collect()
}

#[tokio::test]
async fn a_database_that_is_no_cluster_refuses_every_node() -> Result<()> {
    let admin = Aq::new(MemoryStore::new()).await?.admin();
    admin.create_queue("old").await?;
    let rehearsal = admin.rehearsal().await?;
    for node in [WORKER, "any"] {
        for refused in [
            admin.create_queue(QueueSpec::new("new").node(node)).await,
            admin.ensure_queue(QueueSpec::new("old").node(node)).await,
            admin.ensure_table(TableSpec::new("new").node(node)).await,
            admin.move_table("old", node).await,
            rehearsal.ensure_queue(QueueSpec::new("new").node(node)).await,
        ] {
            assert_fails(refused, ErrorKind::Unsupported, "no Citus cluster");
        }
    }
    assert_eq!(node_of(&admin, "old").await, None);
    Ok(())
}

#[tokio::test]
async fn a_node_places_only_a_new_table() -> Result<()> {
    let (_, _, admin) = two_queues().await?;
    assert_eq!(node_of(&admin, "near").await.unwrap(), COORDINATOR);
    assert_eq!(node_of(&admin, "far").await.unwrap(), WORKER);

    admin.move_table("far", COORDINATOR).await?;
    let revision = admin.revision().await?;
    admin.move_table("far", COORDINATOR).await?;
    admin.ensure_queue(QueueSpec::new("far").node(WORKER).complete()).await?;
    admin.ensure_queue(QueueSpec::new("far").complete()).await?;
    assert_eq!(admin.revision().await?, revision);
    admin.ensure_table(TableSpec::new("far").node(WORKER).complete()).await?;
    let beside = |name| QueueSpec::new(name).table("far");
    admin.ensure_queue(beside("a").node(WORKER)).await?;
    admin.create_queue(beside("b").node("any")).await?;
    admin.create_queue(beside("c").node(COORDINATOR)).await?;
    assert_eq!(node_of(&admin, "a").await.unwrap(), COORDINATOR);

    let hint = "aqctl table move far --node worker:5432";
    assert_fails(
        admin.create_queue(beside("d").node(WORKER)).await,
        ErrorKind::AlreadyExists,
        hint,
    );
    assert_fails(admin.alter_queue(beside("a").node(WORKER)).await, ErrorKind::InvalidInput, hint);
    let altered = admin.alter_table(TableSpec::new("far").node(WORKER)).await;
    assert_fails(altered, ErrorKind::InvalidInput, hint);
    assert_fails(admin.move_table("far", "worker").await, ErrorKind::InvalidInput, "HOST:PORT");
    Ok(())
}

#[tokio::test]
async fn a_rehearsal_knows_the_nodes_and_touches_none() -> Result<()> {
    let (_, _, admin) = two_queues().await?;
    let rehearsal = admin.rehearsal().await?;
    rehearsal.ensure_queue(QueueSpec::new("a").node(WORKER.to_uppercase())).await?;
    assert_eq!(node_of(&rehearsal, "a").await.unwrap(), WORKER);
    rehearsal.ensure_queue(QueueSpec::new("b").node("any")).await?;
    assert_eq!(rehearsal.overview().await?.unreachable, []);
    let stray = rehearsal.ensure_queue(QueueSpec::new("c").node("other:1")).await;
    assert_fails(stray, ErrorKind::NotFound, "other:1");
    rehearsal.move_table("near", WORKER).await?;
    assert_eq!(node_of(&rehearsal, "near").await.unwrap(), WORKER);
    assert_eq!(node_of(&admin, "near").await.unwrap(), COORDINATOR);
    Ok(())
}

#[tokio::test]
async fn an_export_has_no_node_and_its_import_into_a_cluster_can_be_resumed() -> Result<()> {
    let (_, _, admin) = two_queues().await?;
    let mut file = Vec::new();
    admin.export(&mut file, Traffic::Stop).await?;
    assert!(!String::from_utf8_lossy(&file).contains(":5432"));

    let target = Aq::new(Cluster::new()).await?.admin();
    target.import(&file[..file.len() - 10]).await.unwrap_err();
    target.move_table("near", WORKER).await?;
    target.import(&file[..]).await?;
    assert_eq!(node_of(&target, "far").await.unwrap(), COORDINATOR);
    assert_eq!(target.stats("near").await?.total.ready, 1);
    Ok(())
}

#[tokio::test]
async fn the_overview_a_search_and_the_doctor_go_on_without_a_node() -> Result<()> {
    let (cluster, _aq, admin) = two_queues().await?;
    cluster.set_worker_down(true);

    let overview = admin.overview().await?;
    let counted = overview.queues.iter().map(|it| (it.info.name.as_str(), it.stats.total.ready));
    assert_eq!(Vec::from_iter(counted), [("AQ$_near_E", 0), ("near", 1)]);
    assert_eq!(names(&overview.unreachable), ["AQ$_far_E", "far"]);
    assert_eq!(overview.unreachable[1].cause, "node worker:5432 is down: no answer");

    assert_eq!(admin.find("order-17").await.unwrap_err().kind(), ErrorKind::Unavailable);
    let found = admin.find("order-17").where_reachable().await?;
    assert_eq!(Vec::from_iter(found.copies.iter().map(|copy| &copy.queue)), ["near"]);
    assert_eq!(found.unreachable, overview.unreachable);

    let findings = admin.doctor().patience(Duration::ZERO).await?;
    assert_eq!(Vec::from_iter(findings.into_iter().filter_map(|it| it.queue)), ["near"]);

    cluster.remove_worker();
    assert!(admin.overview().await?.unreachable[1].cause.contains("no longer active"));
    Ok(())
}

#[tokio::test]
async fn what_runs_on_a_node_that_is_down_is_listed_as_unreachable() -> Result<()> {
    let (cluster, _aq, admin) = two_queues().await?;
    for (topic, node) in [("near_topic", COORDINATOR), ("far_topic", WORKER)] {
        admin.create_queue(QueueSpec::new(topic).multi_consumer().node(node)).await?;
        admin
            .add_subscriber(topic, Subscriber::new("copy").forward_to(Forward::to("near")))
            .await?;
    }
    admin.add_link(Link::new("broker", "amqp://127.0.0.1:1")).await?;
    admin.add_source(Source::new("feed", "in@broker", "far")).await?;
    admin.register("bell", Registration::new("far"), Endpoint::new("test", "bell")).await?;
    admin.add_recurring(Recurring::new("yearly", "far", "@yearly", "x")).await?;
    cluster.set_worker_down(true);

    let states = admin.propagations().await?.into_iter().map(|it| it.state);
    assert_eq!(
        Vec::from_iter(states),
        [PropagationState::Unreachable, PropagationState::Unattended]
    );
    assert_eq!(admin.sources().await?[0].state, PropagationState::Unreachable);
    assert!(admin.registrations().await?[0].is_unreachable);
    assert!(admin.recurring_messages().await?[0].error.as_ref().unwrap().contains("is down"));
    // No runner is blamed for what it cannot reach.
    let findings = admin.doctor().await?.into_iter();
    let unserved = findings.filter(|it| it.kind == aq::monitoring::FindingKind::NoRunner);
    assert_eq!(Vec::from_iter(unserved.filter_map(|it| it.queue)), ["near_topic"]);
    Ok(())
}

#[tokio::test]
async fn snapshots_of_a_node_that_is_down_leave_a_gap_and_spoil_no_rate() -> Result<()> {
    for was_counted_before in [true, false] {
        let (cluster, _aq, admin) = two_queues().await?;
        if was_counted_before {
            admin.take_snapshot().await?;
        }
        cluster.set_worker_down(true);
        admin.take_snapshot().await?;
        admin.take_snapshot().await?;
        let report = admin.report(None, None, None).await?;
        assert_eq!(report.unreachable, ["AQ$_far_E", "far"]);
        assert_eq!(report.lines.len(), 2);
        cluster.set_worker_down(false);
        admin.take_snapshot().await?;

        let far = admin.history("far", HOUR, 10).await?;
        assert_eq!(far.len(), 1 + usize::from(was_counted_before));
        assert!(far.iter().all(|point| point.stats.total.ready == 1));
        let all = admin.history(None, HOUR, 10).await?;
        assert_eq!(all.len(), 3 + usize::from(was_counted_before));
        assert!(!was_counted_before || all.iter().all(|point| point.stats.total.ready == 2));
        let rates = far.iter().chain(&all).filter_map(|point| point.rates);
        assert_eq!(rates.map(|rates| rates.enqueued).sum::<f64>(), 0.0);

        let overview = admin.overview().await?;
        let far = overview.queues.iter().find(|queue| queue.info.name == "far").unwrap();
        assert_eq!(far.rates.map(|rates| rates.enqueued), was_counted_before.then_some(0.0));
        assert_eq!(
            admin.report("far", None, None).await?.lines.len(),
            usize::from(was_counted_before)
        );
    }
    Ok(())
}
