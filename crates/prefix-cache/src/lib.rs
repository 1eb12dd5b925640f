//! Chained block hashes, and the index of which endpoint holds them.
