//! Rules for the shape of the workspace, checked on its source.

#![cfg(test)]
#![expect(clippy::disallowed_methods, reason = "these tests read the checkout")]

mod circles;
mod examples;
mod layers;
mod packages;
