//! The crate's behaviour, through its public API.

#![cfg(test)]

mod parsing;
mod reading;

use serde::de::DeserializeOwned;

/// Parses and reads `text`, with the error as it displays.
fn read<T: DeserializeOwned>(text: impl AsRef<[u8]>) -> Result<T, String> {
    let document = warmlane_yaml::parse(text.as_ref());
    document.and_then(|document| document.deserialize()).map_err(|error| error.to_string())
}
