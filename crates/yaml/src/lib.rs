//! YAML as people save it, with the line and column of each value.

/// A value.
#[derive(Clone, Debug, Default)]
pub struct Node;

/// An error.
#[derive(Debug, thiserror::Error)]
#[error("not written yet")]
pub struct Error;

impl Node {
    /// Reads the value as a `T`.
    pub fn deserialize<T: serde::de::DeserializeOwned>(&self) -> Result<T, Error> {
        Err(Error)
    }
}
