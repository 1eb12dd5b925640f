//! Runs, tests and generates Warmlane.

fn main() {}
