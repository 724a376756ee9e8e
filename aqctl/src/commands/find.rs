use std::collections::BTreeSet;
use std::num::NonZeroUsize;

use aq::FoundCopies;
use aq_forms::message::FoundCopy;
use clap::Args;

use super::App;
use crate::diagnostics;
use crate::exit::{Exit, Outcome};
use crate::message_view::trouble;
use crate::record::Record;

#[derive(Args)]
pub(crate) struct Find {
    /// A message's id, or exactly its correlation
    #[arg(value_name = "ID-OR-CORRELATION")]
    text: String,
    /// Show no more than this many copies
    #[arg(long, value_name = "N", default_value = "100")]
    count: NonZeroUsize,
}

impl Find {
    pub(super) async fn run(self, app: &App) -> Outcome {
        let count = self.count.get();
        let search = app.aq.admin().find(&self.text).most(count.saturating_add(1));
        let FoundCopies { mut copies, unreachable, .. } = search.where_reachable().await?;
        if copies.is_empty() && unreachable.is_empty() {
            diagnostics::note(
                "no message has this id or correlation; a consumed one is kept only for its queue's retention time",
            );
            return Err(Exit::NoMessage);
        } else if copies.len() > count {
            diagnostics::note(format_args!("these are the first {count}; --count shows more"));
            copies.truncate(count);
        }
        match app.out.is_json {
            true => app.out.forms(copies.into_iter().map(FoundCopy::of)).await?,
            false => app.out.table(copies.iter().map(summary)).await?,
        }
        let causes = BTreeSet::from_iter(unreachable.iter().map(|queue| queue.cause.as_str()));
        if causes.is_empty() {
            return Ok(());
        }
        let causes = Vec::from_iter(causes).join("; ");
        Err(Exit::failed(format!("the search is incomplete, because {causes}")))
    }
}

fn summary(copy: &aq::FoundCopy) -> Record {
    let reason = copy.dead_letter.as_ref().map(|dead| dead.reason);
    Record::default()
        .field("id", copy.id.to_string())
        .field("queue", &copy.queue)
        .field("consumer", &copy.consumer)
        .field("state", copy.state)
        .field("attempts", copy.attempts)
        .time("due_at", copy.due_at)
        .field("forward_to", copy.forward_to.as_ref().map(ToString::to_string))
        .field("trouble", trouble(reason, copy.last_error.as_deref()))
}
