//! HTTP connections as clients, balancers and engines use them.
