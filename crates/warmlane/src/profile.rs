//! From the flags to pipelines, at start and at each reload.

mod defaults;
mod set;
mod text;

pub(crate) use self::set::{Origins, Texts};
