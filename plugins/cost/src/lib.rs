//! The scorer that estimates what a request will cost on each endpoint.
