//! Plugins that route by the engines' own account of their caches.

mod events;
mod producer;
mod renderers;
mod token_producer;
mod tokenizer;
