//! Transforms and checks a message without storing it.

use aq_model::{Message, Result};

use super::{SendOptions, Sender, check_accepts_messages};

impl Sender {
    /// Transforms a message, and refuses it if a send inside a transaction would.
    pub(crate) async fn prepare(
        &self,
        queue: &str,
        mut message: Message,
        options: &SendOptions,
    ) -> Result<Message> {
        self.base.check_open()?;
        let mut current = self.queues.cached(None, queue).await?;
        if let Some(name) = &options.transform {
            message = self.queues.transforms.named(name).await?.apply(message).await?;
        }
        loop {
            let routed = match check_accepts_messages(&current.queue) {
                Ok(()) => self.route(&current.queue, &message, true, options).await,
                Err(error) => Err(error),
            };
            match routed {
                Ok(_) => return Ok(message),
                Err(error) => current.after(error, &self.queues, None).await?,
            }
        }
    }
}
