//! Plugins that map a request's path to its API.

mod anthropic_parser;
mod openai_parser;
mod passthrough_parser;
mod sglang_parser;
mod vllm_parser;
