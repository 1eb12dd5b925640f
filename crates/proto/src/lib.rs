//! The part of Envoy's external processing protocol that Warmlane speaks.
