//! What upstream's profiles and conformance tests need, and nothing else does.

mod legacy;
mod notification_source;
mod served_verifier;
mod testing_filter;
mod token_producer;
