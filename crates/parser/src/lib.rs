//! Request bodies to prompts, and responses to deltas and usage.
