//! The bridge to `tracing-opentelemetry`.

use aq_core::trace::{TraceBridge, TraceContext};
use opentelemetry::Context;
use opentelemetry::trace::{SpanContext, TraceContextExt, TraceFlags};
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

pub(crate) struct OpenTelemetry;

impl TraceBridge for OpenTelemetry {
    fn context_of(&self, span: &Span) -> Option<TraceContext> {
        let own = span.context().span().span_context().clone();
        let context = TraceContext::new(
            u128::from_be_bytes(own.trace_id().to_bytes()),
            u64::from_be_bytes(own.span_id().to_bytes()),
            own.trace_flags().to_u8(),
        );
        Some(context?.with_state(&own.trace_state().header()))
    }

    fn set_parent(&self, span: &Span, parent: &TraceContext) {
        // It fails only where the subscriber has no OpenTelemetry layer.
        span.set_parent(Context::new().with_remote_span_context(remote(parent))).ok();
    }

    fn add_link(&self, span: &Span, other: &TraceContext) {
        span.add_link(remote(other));
    }
}

fn remote(context: &TraceContext) -> SpanContext {
    let state = context.tracestate().and_then(|state| state.parse().ok()).unwrap_or_default();
    let flags = TraceFlags::new(context.flags());
    SpanContext::new(context.trace_id().into(), context.span_id().into(), flags, true, state)
}
