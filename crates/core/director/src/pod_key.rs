//! The pods' own key, kept out of logs.

use std::fmt;
use std::sync::Arc;

/// The key that the pods ask for.
#[derive(Clone)]
pub struct PodKey(Arc<str>);

impl PodKey {
    /// The key, unless `text` is empty or cannot stand in a header.
    pub fn new(text: &str) -> Option<Self> {
        let is_valid = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic());
        is_valid.then(|| Self(format!("Bearer {text}").into()))
    }

    /// The value of the header `authorization`.
    pub fn authorization(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for PodKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PodKey")
    }
}
