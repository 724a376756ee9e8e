//! Traces that follow a message from its producer to its consumers.
//!
//! AQ makes `tracing` spans with the target `aq::messaging`, at the level `INFO`, named by
//! OpenTelemetry's conventions for messaging. A message carries its [`TraceContext`] in the
//! properties `traceparent` and `tracestate`. A [`TraceBridge`] joins the two, and the feature
//! `opentelemetry` of `aq-sdk` installs one for `tracing-opentelemetry`.

use tracing::Span;

pub use aq_model::TraceContext;

/// Connects AQ's spans to a tracing system. See [`Config::trace_bridge`](crate::Config::trace_bridge).
///
/// It is called only for spans that are enabled.
pub trait TraceBridge: Send + Sync + 'static {
    /// The context that names this span, if it is part of a trace.
    fn context_of(&self, span: &Span) -> Option<TraceContext>;

    /// Makes a span that has not been entered the child of one elsewhere.
    fn set_parent(&self, span: &Span, parent: &TraceContext);

    /// Links a span to one elsewhere.
    fn add_link(&self, span: &Span, other: &TraceContext);
}
