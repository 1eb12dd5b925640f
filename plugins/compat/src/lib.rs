//! What upstream's profiles and conformance tests need, and nothing else does.

mod disagg_headers_handler;
mod notification_source;
mod served_verifier;
mod strict_band_selection;
mod testing_filter;
