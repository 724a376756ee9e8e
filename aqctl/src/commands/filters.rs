//! The options that choose among messages.

use aq::{DeliveryModes, MessageId};
use clap::Args;

#[derive(Args)]
pub(super) struct Filters {
    /// The subscriber or recipient, on a multi-consumer queue
    #[arg(long, value_name = "NAME")]
    pub(super) consumer: Option<String>,
    /// Only messages for which this is true, such as "tab.user_data.total > 100"
    #[arg(long = "where", value_name = "EXPR")]
    pub(super) condition: Option<String>,
    /// Only messages whose correlation matches; % is any run of characters and _ is one
    #[arg(long, value_name = "PATTERN")]
    pub(super) correlation: Option<String>,
    /// Only this message
    #[arg(long)]
    pub(super) id: Option<MessageId>,
    /// Only persistent messages, or only buffered ones
    #[arg(long, value_name = "persistent|buffered")]
    pub(super) delivery_mode: Option<DeliveryModes>,
}

/// Narrows a dequeue, browse, purge or redrive. They share these methods, but no trait.
macro_rules! filtered {
    ($call:expr, $filters:expr) => {{
        let filters: &$crate::commands::filters::Filters = $filters;
        $crate::commands::with_options!($call.consumer(filters.consumer.as_deref()), {
            condition: &filters.condition,
            correlation: &filters.correlation,
            id: filters.id,
            modes: filters.delivery_mode,
        })
    }};
}

pub(super) use filtered;
