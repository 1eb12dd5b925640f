//! The JSON of the admin API. Its field names are a stable interface.

mod cause;
mod decision;
mod endpoint;
mod misses;
mod pipeline;
mod ranking;
mod redaction;
mod status;
mod time_split;
mod words;

use serde::{Deserialize, Serialize};

pub(crate) use self::decision::{End, Explanation, State, Summary};
pub(crate) use self::ranking::{Ranked, Ranking};
pub(crate) use self::status::Status;
pub(crate) use self::words::duration;

/// The body of any response but 200.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Failure {
    pub(crate) error: String,
}
