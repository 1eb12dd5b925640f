//! Routes over pods whose answers the test sets.

use super::*;

const PROFILE: &str = "{apiVersion: llm-d.ai/v1, kind: EndpointPickerConfig, plugins: [{type: active-request-scorer}], MORE}";

/// What a pod does when it is asked.
#[derive(Clone, Copy)]
pub(super) enum Pod {
    /// It lists a base model, and then its adapters.
    Lists(&'static [&'static str]),
    /// Its list needs the key `secret`, and its metrics may name its model.
    NeedsKey(&'static [&'static str], bool),
    /// It answers everything with 500.
    Fails,
    Down,
}

pub(super) struct Fixture {
    pub(super) host: Host,
    pub(super) routes: Routes,
    pods: Arc<Mutex<BTreeMap<u16, Pod>>>,
}

#[derive(Default)]
pub(super) struct Setup {
    /// Further keys of the main profile, and of the profile of the model `own`.
    pub(super) main: &'static str,
    pub(super) own: Option<&'static str>,
    pub(super) catalog: CatalogSettings,
    pub(super) more_pools: usize,
    pub(super) limits: Limits,
}

pub(super) fn build(more: &str) -> Build {
    let text = PROFILE.replace("MORE", more);
    Arc::new(move |host, state| {
        Ok(warmlane_config::reload("test", text.as_bytes(), host, state)?.pipeline)
    })
}

fn answer(pod: Option<Pod>, request: &PodRequest) -> io::Result<PodResponse> {
    let (names, is_open, has_metrics) = match pod {
        Some(Pod::Lists(names)) => (names, true, true),
        Some(Pod::NeedsKey(names, has_metrics)) => {
            (names, request.headers.get("authorization") == Some("Bearer secret"), has_metrics)
        }
        Some(Pod::Fails) => return Ok(PodResponse::new(500, "".into())),
        Some(Pod::Down) | None => return Err(io::ErrorKind::ConnectionRefused.into()),
    };
    let card = |name| json!({"id": name, "parent": (name != names[0]).then_some(names[0]), "max_model_len": 8});
    let (status, body) = match &*request.path {
        "/v1/models" if is_open => {
            (200, json!({"data": names.iter().map(|&it| card(it)).collect::<Vec<_>>()}).to_string())
        }
        "/v1/models" => (401, String::new()),
        _ if has_metrics => {
            (200, format!("vllm:num_requests_waiting{{model_name=\"{}\"}} 0\n", names[0]))
        }
        _ => (404, String::new()),
    };
    Ok(PodResponse::new(status, body.into()))
}

impl Fixture {
    pub(super) async fn new(pods: &[(u16, Pod)]) -> Self {
        Self::with(Setup::default(), pods).await
    }

    pub(super) async fn with(setup: Setup, listed: &[(u16, Pod)]) -> Self {
        let (world, pods) = (TestWorld::new(), Arc::new(Mutex::new(BTreeMap::new())));
        let (host, known) = (world.host(), pods.clone());
        world.on_call(move |request| {
            answer(known.lock().get(&request.address.port()).copied(), request)
        });

        let by_model = setup.own.map(|more| ("own".to_owned(), build(more))).into_iter().collect();
        let (profiles, main_host) = (Profiles { main: build(setup.main), by_model }, host.child());
        let pipeline = (profiles.main)(&main_host, LastingState::default()).unwrap();
        let pool =
            |number| PoolSettings { name: format!("pool-{number}"), ..PoolSettings::default() };
        let routes = Routes::start(
            &host,
            (Catalog::new(&host, setup.catalog), (0..=setup.more_pools).map(pool).collect()),
            (profiles, (main_host, pipeline)),
            DirectorSettings { limits: setup.limits, ..DirectorSettings::default() },
        );
        let fixture = Self { host, routes, pods };
        fixture.set(0, listed).await;
        fixture
    }

    /// Makes these the pods of `pool`, by their ports, and lets each be asked.
    pub(super) async fn set(&self, pool: usize, pods: &[(u16, Pod)]) {
        self.pods.lock().extend(pods.iter().copied());
        let endpoint = |&(port, _): &(u16, Pod)| {
            let id = EndpointId::new("test", port.to_string());
            Endpoint::new(id, ([127, 0, 0, 1], port).into(), Labels::new())
        };
        self.routes.catalog().set_endpoints(pool, pods.iter().map(endpoint).collect());
        sleep(Duration::from_millis(1500)).await;
    }

    pub(super) fn begin(&self, model: &str, headers: &[(&str, &str)]) -> Request {
        let (path, headers) = ("/v1/completions".to_owned(), headers.iter().copied().collect());
        let mut request = self.routes.director().begin(path, headers, Trust::Trusted);
        request.push(json!({"model": model, "prompt": "Hello"}).to_string().into()).unwrap();
        request
    }

    /// The ports that 40 open requests for `model` go to, or the status of a refusal.
    pub(super) async fn ports(&self, model: &str) -> Result<Vec<u16>, u16> {
        let (mut open, mut ports) = (Vec::new(), BTreeSet::new());
        for _ in 0..40 {
            let mut request = self.begin(model, &[]);
            ports.insert(request.dispatch().await.map_err(|it| it.status)?.address.port());
            open.push(request);
        }
        Ok(ports.into_iter().collect())
    }

    /// Warmlane's own answer to a GET of `path`, if it gives one.
    pub(super) async fn get(&self, path: &str) -> Option<(u16, Value)> {
        let headers = Headers::from_iter([(":method", "GET")]);
        let mut request = self.routes.director().begin(path.to_owned(), headers, Trust::Trusted);
        let reply = request.dispatch().await.err()?;
        Some((reply.status, serde_json::from_slice(&reply.body).unwrap()))
    }

    pub(super) async fn listed(&self) -> Vec<String> {
        let (_, list) = self.get("/v1/models").await.unwrap();
        list["data"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["id"].as_str().unwrap().to_owned())
            .collect()
    }
}
