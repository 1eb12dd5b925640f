use warmlane_plugin::runtime::EndpointEvents;
use warmlane_plugin::{EndpointWatcher, Error, Plugin, Setup, config, register};

register!("endpoint-notification-source", NotificationSource: EndpointWatcher);

/// A source for `dataLayer.sources` that represents endpoints being added and removed.
///
/// Any plugin may be listed as its extractor. No profile needs it: here every plugin that watches
/// endpoints is told of them, listed or not.
#[config]
struct NotificationSource {}

impl Plugin for NotificationSource {
    type Config = Self;

    fn build(config: Self, setup: &mut Setup<'_>) -> Result<Self, Error> {
        setup.produces::<EndpointEvents>();
        Ok(config)
    }
}

impl EndpointWatcher for NotificationSource {}
