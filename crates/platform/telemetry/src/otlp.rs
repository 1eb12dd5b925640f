//! OpenTelemetry traces of requests, exported over OTLP.
//!
//! Each request is one span, a child of the caller's and the parent of the model server's. Spans are sent
//! in batches from another thread, and are dropped when the collector falls behind.

mod span;

use std::env;
use std::sync::Arc;

use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{ExporterBuildError, SpanExporter};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{Sampler, SdkTracerProvider};
use warmlane_director::Observer;

use self::span::RequestTracer;

/// Upstream's, so that saved queries go on working.
const SERVICE_NAME: &str = "llm-d-epp";
const DEFAULT_SAMPLE_RATIO: f64 = 0.1;

/// A running exporter of traces.
#[derive(Debug)]
pub struct Otlp(SdkTracerProvider);

/// Why traces cannot be exported.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OtlpError {
    /// The collector's address or another `OTEL_EXPORTER_OTLP_` variable is wrong.
    #[error("cannot export traces; check OTEL_EXPORTER_OTLP_ENDPOINT")]
    Exporter(#[from] ExporterBuildError),
    /// The share of requests to trace is not one.
    #[error("OTEL_TRACES_SAMPLER_ARG must be a number from 0 to 1, not {0:?}")]
    Ratio(String),
}

impl Otlp {
    /// Starts exporting as the `OTEL_` variables say, if they name OTLP or a collector. It needs a runtime.
    pub fn from_env() -> Result<Option<Self>, OtlpError> {
        let collector = variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
            .or_else(|| variable("OTEL_EXPORTER_OTLP_ENDPOINT"));
        match (variable("OTEL_TRACES_EXPORTER").as_deref(), collector) {
            (Some("otlp"), _) | (None, Some(_)) => {}
            (Some("none"), _) | (None, None) => return Ok(None),
            (Some(exporter), _) => {
                tracing::warn!(
                    exporter,
                    "no traces are exported: OTEL_TRACES_EXPORTER must be otlp"
                );
                return Ok(None);
            }
        }
        if variable("OTEL_EXPORTER_OTLP_PROTOCOL").is_some_and(|protocol| protocol != "grpc") {
            tracing::warn!("OTEL_EXPORTER_OTLP_PROTOCOL has no effect: traces are sent over gRPC");
        }

        let exporter = SpanExporter::builder().with_tonic().build()?;
        let mut provider =
            SdkTracerProvider::builder().with_batch_exporter(exporter).with_resource(resource());
        if variable("OTEL_TRACES_SAMPLER").is_none_or(|name| name == "parentbased_traceidratio") {
            let by_ratio = Sampler::TraceIdRatioBased(sample_ratio()?);
            provider = provider.with_sampler(Sampler::ParentBased(Box::new(by_ratio)));
        }
        Ok(Some(Self(provider.build())))
    }

    /// What the director reports requests to.
    pub fn observer(&self) -> Arc<dyn Observer> {
        Arc::new(RequestTracer(self.0.tracer("warmlane")))
    }

    /// Sends the spans that are still waiting, for a few seconds at most.
    pub async fn shutdown(self) {
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || self.0.shutdown()).await {
            tracing::warn!(%error, "the last traces were not exported");
        }
    }
}

fn resource() -> Resource {
    let is_named = variable("OTEL_SERVICE_NAME").is_some()
        || variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|all| all.contains("service.name="));
    let resource = Resource::builder();
    if is_named { resource } else { resource.with_service_name(SERVICE_NAME) }.build()
}

fn sample_ratio() -> Result<f64, OtlpError> {
    let Some(text) = variable("OTEL_TRACES_SAMPLER_ARG") else { return Ok(DEFAULT_SAMPLE_RATIO) };
    text.trim()
        .parse()
        .ok()
        .filter(|ratio| (0.0..=1.0).contains(ratio))
        .ok_or(OtlpError::Ratio(text))
}

/// A chart leaves an unset value empty.
fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}
