//! The ext_proc server that Envoy asks for endpoints.
