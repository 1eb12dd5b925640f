//! The extension points.

pub(crate) mod access;
pub(crate) mod admission;
pub(crate) mod estimates;
pub(crate) mod failures;
pub(crate) mod pool;
pub(crate) mod release;
pub(crate) mod request;
pub(crate) mod scheduling;
