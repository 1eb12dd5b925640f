//! Figures as the API gives them, and as its sentences do.

use std::time::Duration;

pub(super) fn milliseconds(time: Duration) -> f64 {
    time.as_micros() as f64 / 1000.0
}

pub(crate) fn duration(milliseconds: f64) -> String {
    match milliseconds {
        ..1e3 => format!("{milliseconds:.0} ms"),
        ..12e4 => format!("{:.1} s", milliseconds / 1e3),
        _ => format!("{:.0} min", milliseconds / 6e4),
    }
}
