//! The crate as a plugin's author uses it: from outside, through the test kit.

#![cfg(test)]

mod config;
mod setup;
