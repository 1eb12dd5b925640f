//! The defaults and the checks that several plugins share.

use warmlane_plugin::InvalidParameter;

pub(crate) const QUEUE_DEPTH: u32 = 5;
pub(crate) const KV_USAGE: f64 = 0.8;
pub(crate) const CONCURRENCY: u32 = 100;

pub(crate) fn check_positive(name: &'static str, value: f64) -> Result<(), InvalidParameter> {
    let is_valid = value > 0.0 && value.is_finite();
    InvalidParameter::check(name, is_valid, "must be a finite number above 0")
}

pub(crate) fn check_not_negative(name: &'static str, value: f64) -> Result<(), InvalidParameter> {
    let is_valid = value >= 0.0 && value.is_finite();
    InvalidParameter::check(name, is_valid, "must be a finite number, 0 or more")
}

pub(crate) fn check_share(name: &'static str, value: f64) -> Result<(), InvalidParameter> {
    InvalidParameter::check(name, value > 0.0 && value <= 1.0, "must be above 0 and at most 1")
}
