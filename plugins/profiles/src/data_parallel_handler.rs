use warmlane_plugin::{
    Error, InferenceRequest, Placement, Plugin, ProfileHandler, Profiles, Rejection, RequestState,
    Setup, config, register,
};

use crate::single_profile_handler::only_profile;

register!("data-parallel-profile-handler", DataParallelHandler: ProfileHandler);

struct DataParallelHandler {
    profile: String,
    port: u16,
}

/// Sends each request to one port of the picked pod, and names the picked rank to its sidecar in
/// `x-data-parallel-host-port`.
///
/// It is for a proxy that reaches only one port of a pod. The load and the prefix are booked on the
/// rank, and there are no fallbacks. Start-up fails unless there is exactly one scheduling profile.
#[config]
struct Config {
    /// The port that the sidecar listens on. 0 means 8000.
    #[default(8000)]
    primary_port: u16,
}

impl Plugin for DataParallelHandler {
    type Config = Config;

    fn build(config: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        let port = if config.primary_port == 0 { Config::default() } else { config }.primary_port;
        Ok(Self { profile: only_profile(setup)?, port })
    }
}

impl ProfileHandler for DataParallelHandler {
    fn place<'a>(
        &self,
        _: &InferenceRequest,
        _: &RequestState,
        profiles: &mut dyn Profiles<'a>,
    ) -> Result<Placement<'a>, Rejection> {
        let mut placement = Placement::new(profiles.run(&self.profile)?);
        placement.enter_at(self.port);
        Ok(placement)
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, Pod, request};

    #[test]
    fn the_pick_is_entered_at_the_primary_port_and_has_no_fallbacks() {
        for (parameters, port) in [("", 8000), ("primaryPort: 0", 8000), ("primaryPort: 81", 81)] {
            let (handler, pods) =
                (Harness::new("data-parallel-profile-handler", parameters), Pod::many(2));
            let placement = handler.place(&request(), &pods, &[("default", &[1, 0])]).unwrap();
            assert_eq!(placement.entry_port(), Some(port));
            assert!(placement.primary().fallbacks().is_empty());
        }
    }
}
