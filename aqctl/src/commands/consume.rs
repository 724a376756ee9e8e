use std::ffi::OsString;
use std::num::NonZeroU64;
use std::time::Duration;

use aq::{Delivery, Wait};
use clap::Args;

use super::child::Child;
use super::{App, with_flags, with_options};
use crate::exit::{Exit, Outcome};
use crate::record::json_line;
use crate::{diagnostics, message_view, values};

#[derive(Args)]
#[command(after_help = "The command gets the body on standard input, and AQ_MESSAGE_ID, \
    AQ_ATTEMPTS, AQ_QUEUE, AQ_CONSUMER, AQ_BODY_TYPE, AQ_PRIORITY, AQ_CORRELATION, AQ_GROUP_KEY, \
    AQ_SENDER, AQ_PROPERTIES and AQ_PROPERTY_TYPES (both JSON) in its environment.")]
pub(crate) struct Consume {
    queue: String,
    /// The subscriber, on a multi-consumer queue
    #[arg(long, value_name = "NAME")]
    consumer: Option<String>,
    /// Stop after this many deliveries, failed ones included
    #[arg(long, value_name = "N")]
    count: Option<NonZeroU64>,
    /// Stop when no message has come for this long
    #[arg(long, value_name = "D|forever", value_parser = values::wait, default_value = "forever")]
    pub(super) wait: Wait,
    /// Only messages for which this is true
    #[arg(long = "where", value_name = "EXPR")]
    condition: Option<String>,
    /// Apply a stored transformation, instead of the subscriber's own
    #[arg(long, value_name = "NAME")]
    transform: Option<String>,
    /// Wait for messages that list the consumer as a recipient, although it is no subscriber
    #[arg(long, requires = "consumer")]
    allow_unsubscribed: bool,
    /// After SIGINT or SIGTERM, how long a running command has before it is killed
    #[arg(long, value_name = "D", value_parser = values::duration, default_value = "5s")]
    grace: Duration,
    /// The program and its arguments; no shell is involved
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

impl Consume {
    pub(super) async fn run(self, app: &App) -> Outcome {
        let consumer = app.aq.queue(&self.queue).consumer(self.consumer.as_deref());
        let consumer = with_flags!(consumer, { allow_unsubscribed: self.allow_unsubscribed });
        let mut consumer =
            with_options!(consumer, { condition: &self.condition, transform: &self.transform });
        for delivered in 0..self.count.map_or(u64::MAX, NonZeroU64::get) {
            match app.stop.run_until_cancelled(consumer.receive(self.wait)).await.transpose()? {
                Some(Some(delivery)) => self.handle(app, delivery).await?,
                Some(None) if delivered == 0 => return Err(Exit::NoMessage),
                _ => break,
            }
        }
        Ok(())
    }

    async fn handle(&self, app: &App, delivery: Delivery) -> Outcome {
        let child = match Child::start(&self.command, &delivery, app.out.is_json) {
            Ok(child) => child,
            Err(exit) => {
                delivery.release().await?;
                return Err(exit);
            }
        };
        let verdict = child.finish(app.stopped_for(self.grace)).await;
        let id = delivery.id();
        let form = app.out.is_json.then(|| message_view::form(&delivery));
        let settled = match &verdict {
            Ok(()) => delivery.ack().await,
            Err(failure) => {
                diagnostics::note(format_args!("message {id}: {}", failure.ending));
                delivery.nack(failure).await
            }
        };
        let acknowledged = verdict.is_ok() && settled.is_ok();
        match settled {
            // The message comes again by itself, and a consumer should outlast its database.
            Err(error) if is_passing(&error) => {
                diagnostics::note(format_args!("message {id} may be delivered again: {error}"));
            }
            settled => settled?,
        }
        if let Some(message) = form {
            let printing = app.out.write(json_line(Consumed { message, acknowledged }));
            tokio::select! {
                biased;
                printed = printing => printed?,
                () = app.stopped_for(self.grace) => {}
            }
        }
        Ok(())
    }
}

#[derive(serde::Serialize)]
struct Consumed {
    #[serde(flatten)]
    message: aq_forms::message::StoredMessage,
    acknowledged: bool,
}

fn is_passing(error: &aq::Error) -> bool {
    use aq::ErrorKind::{LeaseLost, OutcomeUnknown};
    error.is_retryable() || matches!(error.kind(), LeaseLost | OutcomeUnknown)
}
