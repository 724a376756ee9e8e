//! Cancel and reschedule. Each prints one word for what came of it.

use std::time::{Duration, SystemTime};

use aq::{MessageId, State, When, Which};
use aq_forms::message::WHY_TOO_LATE;
use clap::{ArgGroup, Args};
use futures::TryStreamExt;
use strum::VariantArray;

use super::App;
use crate::exit::{Exit, Outcome};
use crate::record::Record;
use crate::{diagnostics, values};

const ANSWERS: &str = "Exit codes: 0 done, 3 not_found, 4 too_late; with 3 and 4 nothing has changed. \
    A message that is gone is not_found by its id, and every miss by a key is too_late.";

#[derive(Args)]
#[command(after_help = ANSWERS)]
pub(crate) struct Cancel {
    #[command(flatten)]
    target: Target,
}

#[derive(Args)]
#[command(after_help = ANSWERS, group(ArgGroup::new("when").required(true).args(["at", "delay"])))]
pub(crate) struct Reschedule {
    #[command(flatten)]
    target: Target,
    /// Its new time of delivery, such as 2030-01-31T08:00:00Z; if that has passed it is due at once
    #[arg(long, value_name = "TIME", value_parser = values::time)]
    at: Option<SystemTime>,
    /// Make it due this long from now
    #[arg(long, value_name = "D", value_parser = values::duration)]
    delay: Option<Duration>,
}

#[derive(Args)]
#[command(group(ArgGroup::new("which").required(true).args(["id", "dedup_key"])))]
struct Target {
    queue: String,
    /// The id that enqueue printed
    #[arg(long)]
    id: Option<MessageId>,
    /// The deduplication key that it was sent with
    #[arg(long, value_name = "KEY", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    dedup_key: Option<String>,
}

impl Cancel {
    pub(super) async fn run(self, app: &App) -> Outcome {
        let is_done = app.aq.queue(&self.target.queue).cancel(self.target.which()).await?;
        self.target.answer(app, is_done.then_some("cancelled")).await
    }
}

impl Reschedule {
    pub(super) async fn run(self, app: &App) -> Outcome {
        let when = self.at.map_or(When::After(self.delay.unwrap_or_default()), When::At);
        let is_done =
            app.aq.queue(&self.target.queue).reschedule(self.target.which(), when).await?;
        self.target.answer(app, is_done.then_some("rescheduled")).await
    }
}

impl Target {
    fn which(&self) -> Which {
        self.id.map_or_else(|| self.dedup_key.clone().unwrap_or_default().into(), Which::Id)
    }

    async fn answer(&self, app: &App, done: Option<&'static str>) -> Outcome {
        let (word, outcome) = match done {
            Some(word) => (word, Ok(())),
            None => match self.obstacle(app).await {
                Some(obstacle) => {
                    diagnostics::note(format_args!("too late: {obstacle}"));
                    ("too_late", Err(Exit::TooLate))
                }
                None => {
                    diagnostics::note(format_args!(
                        "not found: queue {:?} has no such message; if it had, it is too late, \
                         since that has been consumed, cancelled or purged",
                        self.queue
                    ));
                    ("not_found", Err(Exit::NoMessage))
                }
            },
        };
        // The exit code must say what became of the message, even if nobody reads the word.
        app.out.row(Record::default().field("outcome", word)).await.ok();
        outcome
    }

    /// Why nothing could be changed, or `None` if the queue surely has no such message. That takes a
    /// browse, which cannot go by a key, and which a role that may only send is refused.
    async fn obstacle(&self, app: &App) -> Option<&'static str> {
        let Some(id) = self.id else { return Some(WHY_TOO_LATE) };
        let all = State::VARIANTS.iter().copied();
        let copies = app.aq.queue(&self.queue).browse().id(id).states(all).without_body();
        let Ok(states) = copies.map_ok(|copy| copy.state()).try_collect::<Vec<_>>().await else {
            return Some(WHY_TOO_LATE);
        };
        let plain = [
            (State::InFlight, "a consumer holds the message"),
            (State::Processed, "the message has been consumed"),
            (State::Dead, "the message is dead"),
        ];
        let seen =
            plain.into_iter().find_map(|(state, text)| states.contains(&state).then_some(text));
        let unseen = "a consumer has taken a copy of the message, or another role sent it";
        seen.or((!states.is_empty()).then_some(unseen))
    }
}
