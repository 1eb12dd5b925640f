//! A shipped profile over pods that have labels.

use std::fs;
use std::net::SocketAddr;

use serde_json::{Value, json};
use tempfile::NamedTempFile;

/// A profile with a list of endpoints of its own.
pub(crate) struct LabelledProfile {
    pub(crate) flag: String,
    _endpoints: NamedTempFile,
}

impl LabelledProfile {
    /// `text`, whose `plugins` are a block list, over pods with these names and labels.
    pub(crate) fn new(
        text: &str,
        pods: impl IntoIterator<Item = (String, SocketAddr, Value)>,
    ) -> Self {
        let entry = |(name, address, labels): (String, SocketAddr, Value)| json!({"name": name, "address": address.ip(), "port": address.port(), "labels": labels});
        let (file, endpoints) = (NamedTempFile::new().unwrap(), pods.into_iter().map(entry));
        fs::write(&file, json!({"endpoints": endpoints.collect::<Value>()}).to_string()).unwrap();
        let discovery = json!({"type": "file-discovery", "parameters": {"path": file.path()}});
        let text = text.replacen("\nplugins:\n", &format!("\nplugins:\n  - {discovery}\n"), 1);
        let flag = format!(
            "--config-text={text}\ndataLayer: {{discovery: {{pluginRef: file-discovery}}}}"
        );
        Self { flag, _endpoints: file }
    }
}
