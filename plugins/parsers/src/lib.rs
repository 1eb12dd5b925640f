//! Plugins that say which API a path speaks.

mod anthropic_parser;
mod openai_parser;
mod passthrough_parser;
mod sglang_parser;
mod vllm_parser;
