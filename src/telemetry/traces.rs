//! Carries a publisher's W3C trace context through a task, and exports spans over OTLP.

use std::{collections::HashMap, time::Duration};

use opentelemetry::{
    propagation::TextMapPropagator,
    trace::{TraceContextExt, TracerProvider},
};
use opentelemetry_otlp::{SpanExporter, WithExportConfig};
use opentelemetry_sdk::{Resource, propagation::TraceContextPropagator, trace::SdkTracerProvider};
use tracing::{Level, Span};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::{Layer, Registry, filter::Targets};

pub const HEADER: &str = "traceparent";

pub struct Exporter(SdkTracerProvider);

impl Exporter {
    /// `endpoint` is the URL at which an OTLP/HTTP receiver takes traces.
    pub fn new(endpoint: String) -> anyhow::Result<Self> {
        let exporter =
            SpanExporter::builder().with_http().with_endpoint(endpoint).with_timeout(Duration::from_secs(5)).build()?;
        // The SDK reads the name from OTEL_SERVICE_NAME or OTEL_RESOURCE_ATTRIBUTES, or else calls it unknown.
        let mut resource = Resource::builder().build();
        if resource.get(&"service.name".into()).is_none_or(|name| name.as_str().starts_with("unknown_service")) {
            resource = Resource::builder().with_service_name("towline").build();
        }
        Ok(Self(SdkTracerProvider::builder().with_resource(resource).with_batch_exporter(exporter).build()))
    }

    pub(super) fn layer(&self) -> impl Layer<Registry> + use<> {
        let layer = tracing_opentelemetry::layer().with_tracer(self.0.tracer("towline"));
        layer.with_filter(Targets::new().with_target("towline", Level::INFO))
    }

    /// Sends what is left, if that is quick.
    pub fn close(self) {
        _ = self.0.shutdown_with_timeout(Duration::from_secs(1));
    }
}

fn context(traceparent: &str) -> opentelemetry::Context {
    let headers = HashMap::from([(HEADER.to_owned(), traceparent.to_owned())]);
    TraceContextPropagator::new().extract_with_context(&opentelemetry::Context::new(), &headers)
}

pub fn is_valid(traceparent: &str) -> bool {
    traceparent.len() <= 255
        && traceparent.chars().all(|c| c.is_ascii_graphic())
        && context(traceparent).span().span_context().is_valid()
}

/// Makes a span part of the publisher's trace. It does nothing when spans aren't exported.
pub fn continue_trace(span: &Span, traceparent: Option<&str>) {
    if let Some(traceparent) = traceparent {
        _ = span.set_parent(context(traceparent));
    }
}
