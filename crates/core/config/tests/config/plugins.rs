//! Plugins that do nothing but have roles and declare data.

use std::marker::PhantomData;

use warmlane_plugin::{
    Bytes, Candidate, DataProducer, DataSource, Departure, Discovery, Endpoint, EndpointMetrics,
    EndpointSink, EndpointWatcher, Error, Extractor, Filter, InferenceRequest, InvalidParameter,
    Picker, Placement, Plugin, PostResponse, PreRequest, ProfileHandler, Profiles, Rejection,
    RequestState, Scorer, Setup, async_trait, config, register,
};

register!("filter", Stub<Plain>: Filter);
register!("scorer", Stub<Plain>: Scorer);
register!("filter-scorer", Stub<Plain>: Filter + Scorer);
register!("picker", Stub<Plain>: Picker);
register!("best-picker", Stub<Plain>: Picker, default for dyn Picker);
register!("handler", Stub<ProfileLister>: ProfileHandler);
register!("single-handler", Stub<Plain>: ProfileHandler, default for dyn ProfileHandler);
register!("hook", Stub<Plain>: PreRequest + PostResponse + EndpointWatcher);
register!("discovery", Stub<Plain>: Discovery);
register!("page-source", Stub<Plain>: DataSource);
register!("metrics-source", Stub<Plain>: DataSource, default for dyn DataSource);
register!("metrics-extractor", Stub<Plain>: Extractor, default for dyn Extractor);
register!("tokenizer", Stub<Tokenizer>: DataProducer, default for Tokens);
register!("late-tokenizer", Stub<Tokenizer>: PreRequest);
register!("matcher", Stub<Matcher>: DataProducer + PostResponse, default for Matches);
register!("match-scorer", Stub<Reader<Matches>>: Scorer);
register!("session-producer", Stub<Demanding>: DataProducer, default for Session);
register!("session-scorer", Stub<Reader<Session>>: Scorer);
register!("orphan-scorer", Stub<Reader<Orphan>>: Scorer);
register!("sized-scorer", Stub<Demanding>: Scorer);
register!("contested", Stub<Plain>: Scorer);
register!("slo-aware-routing", Stub<Plain>: Scorer);

mod rival {
    warmlane_plugin::register!("contested", super::Stub<super::Plain>: Filter);
}

struct Tokens;
struct Matches;
struct Session;
struct Orphan;

/// Has every role. `B` says how it is built.
pub(crate) struct Stub<B>(B);

impl<B: Plugin> Plugin for Stub<B> {
    type Config = B::Config;

    fn build(config: B::Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        B::build(config, setup).map(Self)
    }
}

macro_rules! builds {
    ($name:ident, |$config:tt: $config_type:ty, $setup:tt| $body:block) => {
        pub(crate) struct $name;

        impl Plugin for $name {
            type Config = $config_type;

            fn build($config: $config_type, $setup: &mut Setup<'_>) -> Result<Self, Error> {
                $body
                Ok(Self)
            }
        }
    };
}

#[config]
pub(crate) struct Input {
    from: Option<String>,
}

#[config]
pub(crate) struct Size {
    size: u8,
}

#[config]
pub(crate) struct Nothing {}

builds!(Plain, |_: Nothing, _| {});

builds!(ProfileLister, |_: Nothing, setup| {
    setup.warn(format!("sees {}", setup.profiles().join(" and ")));
});

builds!(Tokenizer, |config: Input, setup| {
    setup.produces::<Tokens>();
    if let Some(from) = config.from {
        setup.needs::<Tokens>(Some(&from));
    }
    setup.reads_if_present::<Session>(None);
});

builds!(Matcher, |config: Input, setup| {
    setup.produces::<Matches>();
    setup.needs::<Tokens>(config.from.as_deref());
});

builds!(Demanding, |config: Size, setup| {
    InvalidParameter::check("size", config.size > 0, "must be at least 1")?;
    assert!(config.size != 13, "unlucky");
    setup.produces::<Session>();
});

struct Reader<T>(PhantomData<T>);

impl<T: Send + Sync + 'static> Plugin for Reader<T> {
    type Config = Input;

    fn build(config: Input, setup: &mut Setup<'_>) -> Result<Self, Error> {
        setup.needs::<T>(config.from.as_deref());
        Ok(Self(PhantomData))
    }
}

impl<B: Plugin> Filter for Stub<B> {
    fn filter(&self, _: &InferenceRequest, _: &RequestState, _: &mut Vec<Candidate<'_>>) {}
}

impl<B: Plugin> Scorer for Stub<B> {
    fn score(&self, _: &InferenceRequest, _: &RequestState, _: &[Candidate<'_>], _: &mut [f64]) {}
}

impl<B: Plugin> Picker for Stub<B> {
    fn pick(&self, _: &InferenceRequest, _: &[Candidate<'_>], _: &[f64]) -> Vec<usize> {
        vec![0]
    }
}

impl<B: Plugin> ProfileHandler for Stub<B> {
    fn place<'a>(
        &self,
        _: &InferenceRequest,
        _: &RequestState,
        _: &mut dyn Profiles<'a>,
    ) -> Result<Placement<'a>, Rejection> {
        panic!("loading runs no request")
    }
}

#[async_trait]
impl<B: Plugin> DataProducer for Stub<B> {
    async fn produce(
        &self,
        _: &InferenceRequest,
        _: &mut RequestState,
        _: &[Candidate<'_>],
    ) -> Result<(), Error> {
        Ok(())
    }
}

impl<B: Plugin> PreRequest for Stub<B> {
    fn pre_request(
        &self,
        _: &InferenceRequest,
        _: &mut RequestState,
        _: &mut Departure<'_>,
    ) -> Result<(), Error> {
        Ok(())
    }
}

impl<B: Plugin> PostResponse for Stub<B> {}

impl<B: Plugin> EndpointWatcher for Stub<B> {}

#[async_trait]
impl<B: Plugin> Discovery for Stub<B> {
    async fn run(&self, _: EndpointSink) -> Result<(), Error> {
        Ok(())
    }
}

#[async_trait]
impl<B: Plugin> DataSource for Stub<B> {
    async fn fetch(&self, _: &Endpoint) -> Result<Bytes, Error> {
        Ok(Bytes::new())
    }
}

impl<B: Plugin> Extractor for Stub<B> {
    fn extract(&self, _: &Endpoint, _: &[u8], _: &mut EndpointMetrics) -> Result<(), Error> {
        Ok(())
    }
}
