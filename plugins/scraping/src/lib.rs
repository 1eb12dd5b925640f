//! Plugins that read the model servers' metrics.
