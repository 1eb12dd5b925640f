//! Turns a profile into a checked pipeline.
