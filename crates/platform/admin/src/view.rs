//! The JSON of the admin API. Its field names are a stable interface.

mod decision;
mod ranking;
mod redaction;
mod status;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) use self::decision::{End, Explanation, State, Summary};
pub(crate) use self::ranking::{Ranked, Ranking};
pub(crate) use self::status::Status;

/// The body of any response but 200.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Failure {
    pub(crate) error: String,
}

fn milliseconds(time: Duration) -> f64 {
    time.as_micros() as f64 / 1000.0
}
