//! A director with scripted plugins, and ways to send it requests.

use super::*;

/// Pods `a` and `b` behind a faulty plugin, and a working one that records each end.
pub(super) struct Fixture {
    pub(super) director: Director,
    pub(super) pool: Pool,
    pub(super) host: Host,
    pub(super) recording: Arc<Scripted>,
}

#[derive(Debug)]
pub(super) struct Sent {
    pub(super) request: Request,
    pub(super) dispatch: Dispatch,
}

fn named<R: ?Sized>(plugin: Arc<R>) -> Named<R> {
    Named { name: "scripted".into(), type_name: "scripted", plugin }
}

pub(super) fn pipeline(scripted: &Arc<Scripted>, recording: &Arc<Scripted>) -> Pipeline {
    let profile = Profile {
        name: "default".into(),
        filters: vec![named(scripted.clone())],
        scorers: vec![(named(scripted.clone()), 9.0), (named(recording.clone()), 1.0)],
        picker: named(scripted.clone()),
    };
    Pipeline {
        producers: vec![named(scripted.clone())],
        pre_request: vec![named(scripted.clone())],
        post_response: vec![named(scripted.clone()), named(recording.clone())],
        retry_policy: Some(named(Harness::new("safe-retry-policy", "").role())),
        health_policy: Some(named(Harness::new("progress-health-policy", "").role())),
        ..Pipeline::new(named(scripted.clone()), vec![profile])
    }
}

impl Fixture {
    pub(super) fn new() -> Self {
        let (scripted, recording) = (
            Arc::new(Scripted { is_faulty: true, ..Scripted::default() }),
            Arc::new(Scripted::default()),
        );
        let pipeline = pipeline(&scripted, &recording);
        let host = TestWorld::new().host();
        let pool = Pool::new(&host, &pipeline.data_layer, PoolSettings::default());
        let endpoint = |name, port| {
            Endpoint::new(
                EndpointId::new("test", name),
                ([127, 0, 0, 1], port).into(),
                Labels::new(),
            )
        };
        pool.set_endpoints([endpoint("a", 1), endpoint("b", 2)]);
        Self {
            director: Director::new(
                &host,
                pipeline,
                pool.clone(),
                DirectorSettings {
                    limits: Limits { max_body_bytes: 200, ..Limits::default() },
                    observers: vec![Arc::new(warmlane_telemetry::Metrics::new(host.metrics()))],
                    ..DirectorSettings::default()
                },
            ),
            pool,
            host,
            recording,
        }
    }

    /// With so many pods, on the ports from 1. Each is named by its port.
    pub(super) fn of(pods: u16) -> Self {
        let fixture = Self::new();
        fixture.pool.set_endpoints([]);
        fixture.pool.set_endpoints((1..=pods).map(|port| {
            let id = EndpointId::new("test", port.to_string());
            Endpoint::new(id, ([127, 0, 0, port.try_into().unwrap()], port).into(), Labels::new())
        }));
        fixture
    }

    /// The ports of the pods that are demoted.
    pub(super) fn demoted(&self) -> Vec<u16> {
        let members = self.pool.snapshot();
        members
            .iter()
            .filter(|it| it.is_demoted())
            .map(|it| it.endpoint().address().port())
            .collect()
    }

    /// Plays a driver that retries, to pods that fail as `failure_on` says of their ports. Returns the
    /// ports that were tried, and whether the last one answered.
    pub(super) async fn drive(
        &self,
        body: &str,
        failure_on: impl Fn(u16) -> Option<Failure>,
    ) -> (Vec<u16>, bool) {
        let Sent { mut request, mut dispatch } = self.send(body, &[], None).await.unwrap();
        let mut ports = vec![dispatch.address.port()];
        while let Some(failure) = failure_on(dispatch.address.port()) {
            let Some(next) = request.retry(Some(dispatch.body), failure).await.unwrap() else {
                request.fail("as scripted");
                return (ports, false);
            };
            ports.push(next.address.port());
            dispatch = next;
        }
        answer(request);
        (ports, true)
    }

    pub(super) async fn send(
        &self,
        body: &str,
        headers: &[(&str, &str)],
        subset: Option<Subset>,
    ) -> Result<Sent, LocalReply> {
        let mut request = self.director.begin(
            "/v1/chat/completions".to_owned(),
            headers.iter().copied().collect(),
            Trust::Trusted,
        );
        request.check_headers()?;
        for chunk in body.as_bytes().chunks(50) {
            request.push(Bytes::copy_from_slice(chunk))?;
        }
        if let Some(subset) = subset {
            request.restrict_to(subset);
        }
        Ok(Sent { dispatch: request.dispatch().await?, request })
    }

    pub(super) async fn chat(&self, headers: &[(&str, &str)]) -> Sent {
        self.send(CHAT, headers, None).await.unwrap()
    }

    pub(super) fn loads(&self) -> Vec<Load> {
        self.pool.snapshot().iter().map(|member| member.load()).collect()
    }

    pub(super) fn total(&self, metric: &str) -> f64 {
        let page = self.host.metrics().render();
        let lines = page.lines().filter(|line| line.starts_with(&format!("{metric}{{")));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }

    /// The ends since the last call, once it is sure that nothing is left in flight.
    #[track_caller]
    pub(super) fn settled(&self) -> Vec<(String, Outcome, String)> {
        assert!(self.loads().iter().all(|&load| load == Load::default()));
        let open =
            self.total("llm_d_epp_request_total") - self.total("warmlane_requests_ended_total");
        assert_eq!(
            [open, self.total("llm_d_epp_request_running")].map(|count| count == 0.0),
            [true, true]
        );
        std::mem::take(&mut self.recording.ends.lock())
    }
}
