use warmlane_plugin::{EndpointWatcher, Error, Plugin, Setup, config, register};

// A type must have a role, and this is the one that needs no method.
register!("strict-band-selection-policy", StrictBandSelection: EndpointWatcher);

/// A policy for `flowControl.bandSelectionPolicyPluginRef` that serves the highest priority first.
///
/// No profile needs it: the queue always does so.
#[config]
struct StrictBandSelection {}

impl Plugin for StrictBandSelection {
    type Config = Self;

    fn build(config: Self, _: &mut Setup<'_>) -> Result<Self, Error> {
        Ok(config)
    }
}

impl EndpointWatcher for StrictBandSelection {}
