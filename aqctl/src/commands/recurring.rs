use std::time::Duration;

use aq::{CatchUp, Message, Recurring, RecurringInfo};
use aq_forms::message::Content;
use clap::{Args, Subcommand};

use super::enqueue::Labels;
use super::{App, with_options};
use crate::exit::{Exit, Outcome};
use crate::input::{self, BodySource};
use crate::record::{Record, time_text};
use crate::values;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Have a message sent at each tick of a cron expression
    Add(Box<Add>),
    /// List recurring messages, with their last and next ticks
    List,
    /// Remove a recurring message; what it has sent stays
    Remove { name: String },
}

#[derive(Args)]
#[command(allow_negative_numbers = true, mut_arg("lines", |lines| lines.hide(true)))]
pub(crate) struct Add {
    name: String,
    queue: String,
    #[command(flatten)]
    source: BodySource,
    /// MINUTE HOUR DAY MONTH WEEKDAY, with or without SECOND in front, such as '30 2 * * MON-FRI'; or @hourly, @daily and the like
    #[arg(long, value_name = "EXPR")]
    cron: String,
    /// The IANA time zone in which the expression is read, such as Europe/Berlin
    #[arg(long, value_name = "ZONE", default_value = "UTC")]
    time_zone: String,
    /// How many of the ticks that were missed get a message: one, all or none
    #[arg(long, value_name = "HOW", default_value = "one")]
    catch_up: CatchUp,
    #[command(flatten)]
    labels: Labels,
    /// Move each message to the exception queue if it is unread for this long
    #[arg(long, value_name = "D", value_parser = values::duration)]
    expiration: Option<Duration>,
    /// Replace the recurring message of this name, if there is one
    #[arg(long)]
    replace: bool,
}

impl Command {
    pub(super) async fn run(self, app: &App) -> Outcome {
        let admin = app.aq.admin();
        match self {
            Self::Add(add) => add.run(app).await?,
            Self::List => {
                let all = admin.recurring_messages().await?.into_iter();
                app.out.table(all.map(|info| listed(info, app.out.is_json))).await?;
            }
            Self::Remove { name } => admin.remove_recurring(&name).await?,
        }
        Ok(())
    }
}

impl Add {
    async fn run(self, app: &App) -> Outcome {
        let admin = app.aq.admin();
        let usual = admin.queue(&self.queue).await?.table.payload.filter(input::can_be_typed);
        let (mut bodies, origin) = self.source.read(usual, app.aq.limits()).await?;
        let Some(body) = bodies.pop().filter(|_| !origin.is_lines()) else {
            return Err(Exit::failed("a recurring message has one body; use --file, not --lines"));
        };
        let message = self.labels.apply(Message::new(body));
        let message = with_options!(message, { with_expiration: self.expiration });
        let recurring = Recurring::new(self.name, self.queue, self.cron, message);
        let recurring = recurring.time_zone(self.time_zone).catch_up(self.catch_up);
        Ok(match self.replace {
            true => admin.ensure_recurring(recurring).await,
            false => admin.add_recurring(recurring).await,
        }?)
    }
}

fn listed(info: RecurringInfo, is_json: bool) -> Record {
    let (last, next) = (info.last_tick.map(time_text), info.next_tick.map(time_text));
    let message = Content::printed(&info.message);
    let record = Record::of(aq_forms::recurring::Recurring::of(info, message));
    let record = record.showing("last_tick", last).showing("next_tick", next);
    if is_json { record } else { record.without(&["message"]) }
}
