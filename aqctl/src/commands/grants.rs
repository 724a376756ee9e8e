use aq::{Grant, Privilege};
use clap::Args;

use super::App;
use crate::exit::Outcome;
use crate::record::Record;

#[derive(Args)]
pub(crate) struct Target {
    /// enqueue, dequeue or manage
    privilege: Privilege,
    /// The user; or the database role, or public for every role
    grantee: String,
    /// On this queue
    #[arg(long, value_name = "NAME", required_unless_present = "any_queue")]
    queue: Option<String>,
    /// On every queue, present and future
    #[arg(long, conflicts_with = "queue")]
    any_queue: bool,
}

impl From<Target> for Grant {
    fn from(target: Target) -> Self {
        match target.queue {
            Some(queue) => Self::on_queue(target.privilege, queue, target.grantee),
            None => Self::on_any_queue(target.privilege, target.grantee),
        }
    }
}

pub(super) async fn list(app: &App) -> Outcome {
    let describe = |grant: Grant| {
        Record::default()
            .field("grantee", grant.grantee)
            .field("privilege", grant.privilege)
            .field("queue", &grant.queue)
            .shown_as(grant.queue.unwrap_or("(any)".to_owned()))
    };
    Ok(app.out.table(app.aq.admin().grants().await?.into_iter().map(describe)).await?)
}
