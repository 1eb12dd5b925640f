use warmlane_plugin::{
    Error, InferenceRequest, Placement, Plugin, ProfileHandler, Profiles, Rejection, RequestState,
    Setup, config, register,
};

register!(
    "single-profile-handler",
    SingleProfileHandler: ProfileHandler,
    default for dyn ProfileHandler,
);

struct SingleProfileHandler {
    profile: String,
}

/// Sends each request to the pick of the only scheduling profile.
///
/// Start-up fails unless there is exactly one.
#[config]
struct Config {}

impl Plugin for SingleProfileHandler {
    type Config = Config;

    fn build(_: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        let found = match setup.profiles() {
            [profile] => return Ok(Self { profile: profile.clone() }),
            [] => "none".to_owned(),
            several => format!("{}: {}", several.len(), several.join(", ")),
        };
        Err(format!("needs exactly one scheduling profile, but there are {found}").into())
    }
}

impl ProfileHandler for SingleProfileHandler {
    fn place<'a>(
        &self,
        _: &InferenceRequest,
        _: &RequestState,
        profiles: &mut dyn Profiles<'a>,
    ) -> Result<Placement<'a>, Rejection> {
        profiles.run(&self.profile).map(Placement::new)
    }
}

#[cfg(test)]
mod tests {
    use warmlane_plugin::runtime::{Kind, Registration};
    use warmlane_plugin::{Departure, ErrorCode, Pick, TokenCost};
    use warmlane_testkit::{Harness, Pod, TestWorld, request};

    use super::*;

    const TYPE: &str = "single-profile-handler";

    /// Profiles of which only `main` finds an endpoint.
    struct OnlyMain<'a>(&'a Pod);

    impl<'a> Profiles<'a> for OnlyMain<'a> {
        fn run(&mut self, name: &str) -> Result<Pick<'a>, Rejection> {
            match name {
                "main" => Ok(Pick::new("main", self.0.candidate(0), vec![], TokenCost::default())),
                _ => Err(Rejection::new(ErrorCode::ServiceUnavailable, name)),
            }
        }
    }

    fn build(profiles: &[&str]) -> Result<Harness, String> {
        Harness::build(&TestWorld::new(), TYPE, "", profiles)
    }

    fn place<'a>(profile: &str, pod: &'a Pod) -> Result<Placement<'a>, Rejection> {
        let handler = build(&[profile]).unwrap().role::<dyn ProfileHandler>();
        handler.place(&request(), &RequestState::default(), &mut OnlyMain(pod))
    }

    #[test]
    fn the_profiles_pick_is_the_whole_placement() {
        let pod = Pod::new("a");
        let departure = Departure::new(place("main", &pod).unwrap());
        let picks: Vec<_> = departure.picks().map(|pick| pick.first().endpoint()).collect();
        assert_eq!(picks, [pod.endpoint()]);
    }

    #[test]
    fn the_profiles_rejection_is_passed_on() {
        let rejection = place("other", &Pod::new("a")).unwrap_err();
        assert_eq!(rejection, Rejection::new(ErrorCode::ServiceUnavailable, "other"));
    }

    #[test]
    fn needs_exactly_one_profile() {
        assert_eq!(
            build(&[]).unwrap_err(),
            "needs exactly one scheduling profile, but there are none"
        );
        assert_eq!(
            build(&["prefill", "decode"]).unwrap_err(),
            "needs exactly one scheduling profile, but there are 2: prefill, decode"
        );
    }

    #[test]
    fn is_the_default_handler() {
        let default = Registration::default_of(Kind::of::<dyn ProfileHandler>());
        assert_eq!(default.map(Registration::type_name), Some(TYPE));
    }
}
