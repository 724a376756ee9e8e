use aq::{Grant, Privilege};
use clap::Args;

use super::App;
use crate::exit::Outcome;
use crate::record::Record;

#[derive(Args)]
pub(crate) struct Target {
    /// enqueue, dequeue, manage or execute
    privilege: Privilege,
    /// The user; or the database role, or public for every role
    grantee: String,
    /// On this queue
    #[arg(long, value_name = "NAME", required_unless_present_any = ["any_queue", "transform"])]
    queue: Option<String>,
    /// On every queue, present and future
    #[arg(long, conflicts_with = "queue")]
    any_queue: bool,
    /// Only on this subscriber's copies, as its transformation leaves them
    #[arg(long, value_name = "NAME", requires = "queue", conflicts_with = "any_queue")]
    subscriber: Option<String>,
    /// On this transformation, which execute lets a user name
    #[arg(long, value_name = "NAME", conflicts_with_all = ["queue", "any_queue", "subscriber"])]
    transform: Option<String>,
}

impl From<Target> for Grant {
    fn from(target: Target) -> Self {
        let mut grant = Self::on_any_queue(target.privilege, target.grantee);
        (grant.queue, grant.subscriber) = (target.queue, target.subscriber);
        grant.transform = target.transform;
        grant
    }
}

pub(super) async fn list(app: &App) -> Outcome {
    let describe = |grant: Grant| {
        Record::default()
            .field("grantee", grant.grantee)
            .field("privilege", grant.privilege)
            .field("queue", &grant.queue)
            .showing("queue", grant.queue.unwrap_or("(any)".to_owned()))
            .field("subscriber", grant.subscriber)
    };
    Ok(app.out.table(app.aq.admin().grants().await?.into_iter().map(describe)).await?)
}
