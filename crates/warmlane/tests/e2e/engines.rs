//! The engines' pages of metrics.
