//! Plugins that route by the engines' KV events.

mod events;
mod producer;
mod renderers;
mod token_producer;
mod tokenizer;
