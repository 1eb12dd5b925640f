use std::time::Duration;

use warmlane_plugin::{
    Candidate, Error, InferenceRequest, Need, Plugin, ReleasePolicy, RequestState, Room, Setup,
    config, register,
};

register!("selective-push-policy", SelectivePush: ReleasePolicy);

/// Holds requests, first come first served, until an engine's own queue is empty.
///
/// This is the rule of `SkyWalker`. It holds without a limit in time.
#[config]
struct SelectivePush {
    /// How many requests an engine may be sent between two scrapes, since it reports its queue only then.
    #[default(2)]
    burst_allowance: u32,
}

impl Plugin for SelectivePush {
    type Config = Self;

    fn build(config: Self, _: &mut Setup<'_>) -> Result<Self, Error> {
        Ok(config)
    }
}

impl ReleasePolicy for SelectivePush {
    fn room(&self, candidate: &Candidate<'_>) -> Room {
        match candidate.waiting() {
            Some(0) if candidate.presumed_running() < self.burst_allowance.max(1) => {
                Room::UNLIMITED
            }
            Some(_) => Room::NONE,
            None => Room::UNLIMITED,
        }
    }

    fn need(
        &self,
        _: &InferenceRequest,
        _: &RequestState,
        _: &Candidate<'_>,
        waited: Duration,
    ) -> Option<Need> {
        Need::until(Duration::MAX, waited)
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, Pod};

    use super::*;

    #[test]
    fn an_engine_has_room_while_it_is_not_known_to_queue() {
        let policy = Harness::new("selective-push-policy", "").role::<dyn ReleasePolicy>();
        let has_room = |pod: Pod, sent| {
            policy.room(&pod.candidate(0).with_unreported(sent)) == Room::UNLIMITED
        };
        assert!(has_room(Pod::new("a").waiting(0), 1) && has_room(Pod::new("unscraped"), 9));
        assert!(!has_room(Pod::new("a").waiting(1), 0) && !has_room(Pod::new("a").waiting(0), 2));
    }
}
