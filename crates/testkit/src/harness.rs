use std::any::{self, Any};
use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::FutureExt;
use warmlane_plugin::runtime::{
    Assembly, Declarations, Kind, LastingState, Registration, Role, Roles,
};
use warmlane_plugin::{
    Candidate, DataProducer, Departure, EndpointKey, ErrorCode, Filter, Host, InferenceRequest,
    Pick, Picker, Placement, PreRequest, ProfileHandler, Profiles, Rejection, RequestState, Scorer,
    Stage, TokenCost,
};

use crate::{Pod, TestWorld, candidates};

/// One registered plugin, built as a profile would build it, and the state of one request.
///
/// ```
/// # use warmlane_plugin::*;
/// # use warmlane_testkit::*;
/// # #[config]
/// # struct ShortQueueFilter {
/// #     max_waiting: u32,
/// # }
/// # impl Plugin for ShortQueueFilter {
/// #     type Config = Self;
/// #     fn build(config: Self, _: &mut Setup<'_>) -> Result<Self, Error> { Ok(config) }
/// # }
/// # impl Filter for ShortQueueFilter {
/// #     fn filter(&self, _: &InferenceRequest, _: &RequestState, pods: &mut Vec<Candidate<'_>>) {
/// #         pods.retain(|pod| pod.waiting() <= Some(self.max_waiting));
/// #     }
/// # }
/// register!("short-queue-filter", ShortQueueFilter: Filter);
///
/// let pods = [Pod::new("a").waiting(5), Pod::new("b").waiting(1)];
/// let filter = Harness::new("short-queue-filter", "maxWaiting: 2");
/// assert_eq!(filter.filter(&request(), &pods), [1]);
/// assert!(filter.warnings().is_empty() && filter.required_producers().is_empty());
///
/// let filter = filter.reload("maxWaiting: 8");
/// assert_eq!(filter.filter(&request(), &pods), [0, 1]);
///
/// assert!(Harness::refusal("short-queue-filter", "").contains("maxWaiting"));
/// let world = TestWorld::seeded(7);
/// assert!(Harness::build(&world, "short-queue-filter", "maxWaiting: 2", &["a", "b"]).is_ok());
/// ```
#[derive(Debug)]
pub struct Harness {
    pub(crate) type_name: &'static str,
    host: Host,
    pub(crate) roles: Roles,
    declarations: Declarations,
    assembly: Assembly,
    profiles: Vec<String>,
    /// The plugins that it may name.
    others: Vec<(String, Roles)>,
    /// The pods for which `on_added` has been called.
    pub(crate) known_pods: BTreeSet<EndpointKey>,
    pub(crate) state: RequestState,
}

impl Harness {
    /// The plugin `type_name` with these YAML `parameters`, in a world of its own.
    #[track_caller]
    pub fn new(type_name: &str, parameters: &str) -> Self {
        Self::in_world(&TestWorld::new(), type_name, parameters)
    }

    /// As [`Harness::new`], in `world`.
    #[track_caller]
    pub fn in_world(world: &TestWorld, type_name: &str, parameters: &str) -> Self {
        Self::build(world, type_name, parameters, &["default"]).expect("the plugin should build")
    }

    /// Why the plugin `type_name` refuses these `parameters`.
    #[track_caller]
    pub fn refusal(type_name: &str, parameters: &str) -> String {
        Self::build(&TestWorld::new(), type_name, parameters, &["default"])
            .expect_err("the plugin should not build")
    }

    /// Builds the plugin for a pipeline with these scheduling `profiles`, or says why not.
    pub fn build(
        world: &TestWorld,
        type_name: &str,
        parameters: &str,
        profiles: &[&str],
    ) -> Result<Self, String> {
        let profiles = profiles.iter().map(ToString::to_string).collect();
        let inherited = LastingState::default();
        Self::assemble(&world.host(), type_name, parameters, profiles, Vec::new(), inherited)
    }

    /// Builds a plugin whose `parameters` name some of these `others`, in the world of the first, or says why not.
    ///
    /// [`Setup::plugin`](warmlane_plugin::Setup::plugin) has an example.
    pub fn among(
        others: &[(&str, &Self)],
        type_name: &str,
        parameters: &str,
    ) -> Result<Self, String> {
        let host = others.first().map_or_else(|| TestWorld::new().host(), |it| it.1.host.clone());
        let others = others.iter().map(|&(name, it)| (name.to_owned(), it.roles.clone())).collect();
        let profiles = vec!["default".to_owned()];
        Self::assemble(&host, type_name, parameters, profiles, others, LastingState::default())
    }

    /// The instance that a reload with these `parameters` would put in its place.
    #[must_use]
    #[track_caller]
    pub fn reload(self, parameters: &str) -> Self {
        let Self { host, type_name, profiles, others, assembly, .. } = self;
        Self::assemble(&host, type_name, parameters, profiles, others, assembly.lasting)
            .expect("the plugin should build")
    }

    fn assemble(
        host: &Host,
        type_name: &str,
        parameters: &str,
        profiles: Vec<String>,
        others: Vec<(String, Roles)>,
        inherited: LastingState,
    ) -> Result<Self, String> {
        let registration = Registration::all()
            .into_iter()
            .find(|registration| registration.type_name() == type_name)
            .unwrap_or_else(|| panic!("no linked crate registers `{type_name}`; a test outside it needs `use its_name as _;`"));
        let parameters =
            warmlane_yaml::parse(parameters.as_bytes()).map_err(|error| error.to_string())?;
        let mut assembly = Assembly::new(host, profiles.clone(), inherited);
        for (name, roles) in &others {
            assembly.offer(name, roles.clone());
        }
        let (roles, declarations) = registration
            .build(type_name, &parameters, &mut assembly)
            .map_err(|error| error.to_string())?;
        let (type_name, host) = (registration.type_name(), host.clone());
        Ok(Self {
            type_name,
            host,
            roles,
            declarations,
            assembly,
            profiles,
            others,
            known_pods: BTreeSet::new(),
            state: RequestState::default(),
        })
    }

    /// The plugin in the role `R`, as in `role::<dyn PostResponse>()`.
    #[track_caller]
    pub fn role<R: Role + ?Sized>(&self) -> Arc<R> {
        let Some(plugin) = self.roles.get() else {
            panic!("{} is not a {}", self.type_name, Kind::of::<R>())
        };
        plugin
    }

    /// What the plugin warned of while it was built.
    pub fn warnings(&self) -> &[String] {
        &self.declarations.warnings
    }

    /// The producers that a pipeline must have for this plugin's sake.
    pub fn required_producers(&self) -> Vec<&str> {
        let required = self.declarations.needs.iter().filter(|need| need.required);
        required.map(|need| need.datum.producer.as_str()).collect()
    }

    /// The sum of the series of `name` that have all these `labels`.
    ///
    /// The name is as on `/metrics`: a counter's ends in `_total`, and a histogram has `_count` and `_sum`.
    #[track_caller]
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        let page = self.host.metrics().render();
        let prefix = format!("{name}{{");
        let declared = &self.declarations.metrics;
        let mut suffixes =
            declared.iter().filter_map(|it| name.strip_prefix(it.trim_end_matches("_total")));
        let is_incomplete =
            ["_total", "_count"].iter().any(|end| page.contains(&format!("\n{name}{end}{{")));
        assert!(
            suffixes.any(|it| matches!(it, "" | "_total" | "_count" | "_sum" | "_bucket"))
                && !is_incomplete,
            "there is no series `{name}`; the plugin has {declared:?}, to which a counter adds \
             `_total`, and a histogram `_count` or `_sum`"
        );
        let has_labels = |line: &&str| {
            labels.iter().all(|(label, value)| {
                ['{', ','].iter().any(|before| line.contains(&format!("{before}{label}={value:?}")))
            })
        };
        let lines = page.lines().filter(|line| line.starts_with(&prefix)).filter(has_labels);
        let values = lines.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok());
        values.fold(0.0, |sum, value| sum + value)
    }

    /// The request's state, to pass to a hook or to replace for the next request.
    pub fn state(&mut self) -> &mut RequestState {
        &mut self.state
    }

    /// Offers `value` as if the producer that the plugin reads a `T` from had made it.
    #[track_caller]
    pub fn plant<T: Any + Send + Sync>(&mut self, value: T) -> &mut Self {
        let mut data = self.declarations.needs.iter().map(|need| &need.datum);
        let Some(datum) = data.find(|datum| datum.kind == Kind::of::<T>()) else {
            panic!("{} reads no {}", self.type_name, any::type_name::<T>())
        };
        self.state.insert(self.assembly.slots.key(&datum.producer), value);
        self
    }

    /// Runs it as a [`DataProducer`] that does not wait. [`Harness::produced`] has the result.
    #[track_caller]
    pub fn produce(&mut self, request: &InferenceRequest, pods: &[Pod]) -> &mut Self {
        self.role::<dyn DataProducer>()
            .produce(request, &mut self.state, &candidates(pods))
            .now_or_never()
            .expect("a producer that waits should be awaited through `role`")
            .expect("the producer should succeed");
        self
    }

    /// The `T` that the plugin has produced.
    pub fn produced<T: Any>(&mut self) -> Option<&T> {
        self.state.get(self.assembly.slots.key(self.type_name))
    }

    /// Runs it as a [`Filter`], and returns the positions of the pods that it keeps.
    #[track_caller]
    pub fn filter(&self, request: &InferenceRequest, pods: &[Pod]) -> Vec<usize> {
        let mut candidates = candidates(pods);
        self.role::<dyn Filter>().filter(request, &self.state, &mut candidates);
        candidates.iter().map(Candidate::index).collect()
    }

    /// Runs it as a [`Scorer`]. The scores are as it wrote them, not clamped.
    #[track_caller]
    pub fn score(&self, request: &InferenceRequest, pods: &[Pod]) -> Vec<f64> {
        let mut scores = vec![0.0; pods.len()];
        self.role::<dyn Scorer>().score(request, &self.state, &candidates(pods), &mut scores);
        scores
    }

    /// Runs it as a [`Picker`] among pods that have these `scores`.
    #[track_caller]
    pub fn pick(&self, request: &InferenceRequest, scores: &[f64]) -> Vec<usize> {
        self.role::<dyn Picker>().pick(request, &candidates(&Pod::many(scores.len())), scores)
    }

    /// Runs it as a [`ProfileHandler`]. Each of `profiles` has a name, and the positions in `pods` that
    /// it picks, best first. One that picks none, or is not listed, fails.
    #[track_caller]
    pub fn place<'a>(
        &self,
        request: &InferenceRequest,
        pods: &'a [Pod],
        profiles: &'a [(&str, &[usize])],
    ) -> Result<Placement<'a>, Rejection> {
        let cost = TokenCost::new(request.prompt.tokens(), 0);
        let mut profiles = FixedProfiles { pods, profiles, cost };
        self.role::<dyn ProfileHandler>().place(request, &self.state, &mut profiles)
    }

    /// Runs it as a [`PreRequest`] hook. `picks` are positions in `pods`: the primary, then any
    /// prefiller.
    #[track_caller]
    pub fn pre_request<'a>(
        &mut self,
        request: &InferenceRequest,
        pods: &'a [Pod],
        picks: &[usize],
    ) -> Departure<'a> {
        let cost = TokenCost::new(request.prompt.tokens(), 0);
        let mut picks = picks
            .iter()
            .map(|&index| Pick::new("default", pods[index].candidate(index), Vec::new(), cost));
        let mut placement = Placement::new(picks.next().expect("there should be a primary pick"));
        picks.for_each(|prefiller| placement.add_stage(Stage::Prefill, prefiller));
        let mut departure = Departure::new(placement);
        self.role::<dyn PreRequest>()
            .pre_request(request, &mut self.state, &mut departure)
            .expect("the hook should succeed");
        departure
    }
}

struct FixedProfiles<'a> {
    pods: &'a [Pod],
    profiles: &'a [(&'a str, &'a [usize])],
    cost: TokenCost,
}

impl<'a> Profiles<'a> for FixedProfiles<'a> {
    fn run(&mut self, name: &str) -> Result<Pick<'a>, Rejection> {
        let Some(&(name, [first, rest @ ..])) = self.profiles.iter().find(|it| it.0 == name) else {
            return Err(Rejection::new(ErrorCode::ResourceExhausted, "no pod is left"));
        };
        let candidate = |&index: &usize| self.pods[index].candidate(index);
        Ok(Pick::new(name, candidate(first), rest.iter().map(candidate).collect(), self.cost))
    }
}
