//! The query parameters that choose among messages.

/// Declares a query with the filters after its own fields.
macro_rules! with_filters {
    (struct $name:ident { $($fields:tt)* }) => {
        #[derive(serde::Deserialize, schemars::JsonSchema)]
        #[serde(deny_unknown_fields)]
        struct $name {
            $($fields)*
            /// The subscriber or recipient, on a multi-consumer queue.
            consumer: Option<String>,
            /// Only messages for which this is true, such as `tab.user_data.total > 100`.
            r#where: Option<String>,
            /// Only messages whose correlation matches; `%` is any run of characters, `_` is one.
            correlation: Option<String>,
            /// Only this message.
            id: Option<$crate::http::values::Id>,
            /// Only persistent messages, or only buffered ones.
            mode: Option<$crate::http::values::Mode>,
        }
    };
}

/// Narrows a dequeue, browse, purge or redrive by such a query.
macro_rules! filtered {
    ($call:expr, $query:expr) => {
        $crate::http::values::with_options!($call.consumer($query.consumer.as_deref()), {
            condition: &$query.r#where,
            correlation: &$query.correlation,
            id: $query.id.map(|id| id.0),
            modes: $query.mode.map(|mode| mode.0),
        })
    };
}

pub(super) use {filtered, with_filters};
