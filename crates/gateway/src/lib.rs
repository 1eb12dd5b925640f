//! A streaming HTTP proxy over the director, for use without Envoy.
