//! Stands in for the exporter of traces in a build without the feature `otlp`.

use std::env;
use std::sync::Arc;

use warmlane_director::Observer;

pub(crate) enum Otlp {}

impl Otlp {
    #[expect(clippy::unnecessary_wraps, reason = "the real one may fail")]
    pub(crate) fn from_env() -> anyhow::Result<Option<Self>> {
        if env::vars_os().any(|(name, _)| name.as_encoded_bytes().starts_with(b"OTEL_")) {
            tracing::warn!(
                "no traces are exported: this Warmlane was built without the Cargo feature `otlp`"
            );
        }
        Ok(None)
    }

    pub(crate) fn observer(&self) -> Arc<dyn Observer> {
        match *self {}
    }

    #[expect(clippy::unused_async, reason = "the real one waits")]
    pub(crate) async fn shutdown(self) {
        match self {}
    }
}
