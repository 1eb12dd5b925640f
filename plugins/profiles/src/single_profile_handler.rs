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
        Ok(Self { profile: only_profile(setup)? })
    }
}

/// The name of the one scheduling profile.
pub(crate) fn only_profile(setup: &Setup<'_>) -> Result<String, Error> {
    let found = match setup.profiles() {
        [profile] => return Ok(profile.clone()),
        [] => "none".to_owned(),
        several => format!("{}: {}", several.len(), several.join(", ")),
    };
    Err(format!("needs exactly one scheduling profile, but there are {found}").into())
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
    use warmlane_plugin::ErrorCode;
    use warmlane_plugin::runtime::{Kind, Registration};
    use warmlane_testkit::{Harness, Pod, TestWorld, request};

    use super::*;

    const TYPE: &str = "single-profile-handler";

    fn build(profiles: &[&str]) -> Result<Harness, String> {
        Harness::build(&TestWorld::new(), TYPE, "", profiles)
    }

    #[test]
    fn the_profiles_pick_is_the_whole_placement() {
        let (handler, pods) = (build(&["main"]).unwrap(), Pod::many(2));
        let placement = handler.place(&request(), &pods, &[("main", &[1])]).unwrap();
        assert_eq!((placement.primary().first().index(), placement.stages().len()), (1, 0));
    }

    #[test]
    fn the_profiles_rejection_is_passed_on() {
        let rejection = build(&["main"]).unwrap().place(&request(), &[], &[]).unwrap_err();
        assert_eq!(rejection, Rejection::new(ErrorCode::ResourceExhausted, "no pod is left"));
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
