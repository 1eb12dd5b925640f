//! The live set of endpoints, their in-flight load and their scraped metrics.
