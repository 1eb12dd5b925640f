//! The plugin that knows clients by their API keys, and holds each key to its models and limits.

mod allowance;
mod authenticator;
mod grant;
mod keys_file;
mod paths;
#[cfg(test)]
mod tests;
mod window;
