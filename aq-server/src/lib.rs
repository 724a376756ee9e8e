//! AQ on the network: notifications by webhook and by e-mail and, with the feature `http`, the HTTP
//! API, the web console and the metrics.
//!
//! [`webhook`] and [`email`] make the endpoints to register, and a runner with [`Webhooks`] and a
//! [`Mailer`] serves them. Both use rustls, with the program's provider if it has installed one,
//! and otherwise with ring.
//!
//! ```no_run
//! use aq_core::Secret;
//! use aq_core::notify::{Event, Registration};
//! use aq_server::{Mailer, Webhooks, email, webhook};
//!
//! # async fn example(aq: aq_core::Aq) -> aq_core::Result<()> {
//! let hook = webhook("https://billing.example/orders", Secret::env("HOOK_KEY"))?;
//! aq.admin().register("billing", Registration::new("orders").on(Event::Push), hook).await?;
//! let failures = Registration::new("orders").on(Event::Failure);
//! aq.admin().register("alarm", failures, email("ops@example.com")?).await?;
//!
//! let mailer = Mailer::new("smtps://aq:password@mail.example.com", "aq@example.com")?;
//! aq.runner().notifier(Webhooks::new()?).notifier(mailer).run().await
//! # }
//! ```

#[cfg(feature = "http")]
pub mod http;
mod mail;
mod signing;
mod webhooks;

use aq_core::notify::Notification;
#[cfg(feature = "http")]
#[doc(no_inline)]
pub use axum;
pub use mail::{Mailer, email};
#[doc(no_inline)]
pub use rustls;
use sha2::{Digest, Sha256};
pub use webhooks::{Webhooks, webhook};

/// An id for what is sent about these notifications, which is the same at each try.
fn delivery_id<'a>(notifications: impl IntoIterator<Item = &'a Notification>) -> String {
    let keys = notifications.into_iter().map(|notification| notification.dedup_key() + "\n");
    let hash = keys.fold(Sha256::new(), Digest::chain_update).finalize();
    hash[..16].iter().fold("msg_".to_owned(), |id, byte| id + &format!("{byte:02x}"))
}
