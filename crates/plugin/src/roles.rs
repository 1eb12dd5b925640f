//! The extension points.

pub(crate) mod admission;
pub(crate) mod pool;
pub(crate) mod request;
pub(crate) mod scheduling;
