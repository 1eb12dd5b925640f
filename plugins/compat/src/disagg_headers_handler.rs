use warmlane_plugin::{
    Departure, Error, InferenceRequest, Plugin, PreRequest, RequestState, Setup, config, register,
};

register!("disagg-headers-handler", HeadersHandler: PreRequest);

/// Asks for the headers that name a request's prefill and encode pods.
///
/// Warmlane sets them for every stage that a profile handler adds, so no profile needs this.
#[config]
struct HeadersHandler {
    /// Ignored: the profile handler says which pick prefills.
    prefill_profile: Option<String>,
    /// Ignored: the profile handler says which picks encode.
    encode_profile: Option<String>,
}

impl Plugin for HeadersHandler {
    type Config = Self;

    fn build(config: Self, _: &mut Setup<'_>) -> Result<Self, Error> {
        Ok(config)
    }
}

/// The director has set the headers already.
impl PreRequest for HeadersHandler {
    fn pre_request(
        &self,
        _: &InferenceRequest,
        _: &mut RequestState,
        _: &mut Departure<'_>,
    ) -> Result<(), Error> {
        Ok(())
    }
}
