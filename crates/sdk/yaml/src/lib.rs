//! YAML as people save it, with the line and column of each value.
//!
//! ```
//! #[derive(Debug, serde::Deserialize)]
//! struct Pod {
//!     port: u16,
//! }
//!
//! let document = warmlane_yaml::parse(b"- port: '8000'\n- prot: 8001\n")?;
//! assert_eq!(document.items()[0].deserialize::<Pod>()?.port, 8000);
//! assert_eq!(
//!     document.deserialize::<Vec<Pod>>().unwrap_err().to_string(),
//!     "line 2, column 3: [1].prot: unknown key `prot`; did you mean `port`?",
//! );
//! # Ok::<(), warmlane_yaml::Error>(())
//! ```
//!
//! The type that is wanted decides how a value is read:
//!
//! - A struct's keys match in any case. An unknown key is an error, and a null value counts as absent.
//! - Null is an empty struct, map or list.
//! - A number or boolean may be quoted, and text may be a bare number or boolean: `1.10` is "1.10".
//!
//! Under `#[serde(flatten)]`, `untagged` and `tag`, serde does not say what it wants, so these rules
//! do not apply there.

mod conversion;
mod duration;
mod error;
mod hints;
mod keys;
mod node;
mod parser;
mod positions;
mod quantity;
mod reader;
mod source;
mod suggestion;
mod writer;

pub use duration::{GoDuration, InvalidDuration};
pub use error::Error;
pub use node::Node;
pub use quantity::parse_quantity;
pub use source::Position;
pub use suggestion::{nearest_name, unknown_name};

use node::Path;

/// The longest text that [`parse`] takes.
pub const MAX_BYTES: usize = MAX_MEBIBYTES << 20;
const MAX_MEBIBYTES: usize = 4;

/// Parses one document of YAML or JSON. Empty documents around it are skipped, and none is null.
///
/// The text is UTF-8, or UTF-16 with a byte-order mark, of at most 4 MiB and 64 levels of nesting.
/// Aliases and merge keys are resolved, and a duplicate key is an error.
pub fn parse(bytes: &[u8]) -> Result<Node, Error> {
    if bytes.len() > MAX_BYTES {
        return Err(Error::new(format!("the text is over the limit of {MAX_MEBIBYTES} MiB")));
    }
    let documents = parser::documents(&decode(bytes)?)?;
    let mut documents = documents.into_iter().filter(|document| !document.is_null());
    let mut document = documents.next().unwrap_or_default();
    if let Some(second) = documents.next() {
        return Err(second.error("a second document starts here, and only one is allowed"));
    }
    keys::resolve(&mut document, Path::Root)?;
    Ok(document)
}

/// The text of `bytes`, with every line ended by `\n`.
fn decode(bytes: &[u8]) -> Result<String, Error> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let text = text.trim_start_matches('\u{FEFF}').replace("\r\n", "\n").replace('\r', "\n");
    // UTF-16 without a byte-order mark is valid UTF-8, but for its zero bytes.
    let is_bad = |it| it == '\0' || (is_malformed && it == char::REPLACEMENT_CHARACTER);
    let Some((before, _)) = text.split_once(is_bad) else { return Ok(text) };
    let cause = "this is not text in UTF-8, or in UTF-16 with a byte-order mark; save it as UTF-8";
    Err(Error::at(Position::after(before), cause))
}
