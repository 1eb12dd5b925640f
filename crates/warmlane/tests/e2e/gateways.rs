//! Calls made the way each gateway makes them.
