//! A director with built-in plugins, and clients that may have to wait. Pods are named by their ports, from 1.

use tokio::task::JoinHandle;
use {
    warmlane_cost as _, warmlane_flow as _, warmlane_labels as _, warmlane_load as _,
    warmlane_pickers as _, warmlane_prefix as _, warmlane_profiles as _,
};

use super::*;

pub(super) struct Router {
    pub(super) director: Director,
    pub(super) host: Host,
}

/// A streamed completion. Prompts with the same letter share their text.
#[derive(Clone, Copy)]
pub(super) struct Ask {
    pub(super) letter: char,
    pub(super) tokens: usize,
    pub(super) objective: &'static str,
    pub(super) tenant: &'static str,
    pub(super) is_streaming: bool,
}

pub(super) fn ask(letter: char, tokens: usize) -> Ask {
    Ask { letter, tokens, objective: "", tenant: "", is_streaming: true }
}

/// Dropping it is a disconnect.
pub(super) struct Client {
    dispatch: JoinHandle<Result<Sent, LocalReply>>,
    sent: Option<Sent>,
}

impl Router {
    /// `profile` is the rest of a YAML map. There is a pod for each of the `roles`.
    pub(super) fn new(profile: &str, roles: &[&str]) -> Self {
        Self::within(Limits::default(), profile, roles)
    }

    pub(super) fn within(limits: Limits, profile: &str, roles: &[&str]) -> Self {
        let host = TestWorld::new().host();
        let text = format!(
            "{{apiVersion: llm-d.ai/v1alpha1, kind: EndpointPickerConfig, {profile},
              objectives: [{{name: high, priority: 1}}, {{name: batch, priority: -1}}]}}"
        );
        let pipeline = warmlane_config::load("test", text.as_bytes(), &host).unwrap().pipeline;
        let pool = Pool::new(&host, &pipeline.data_layer, PoolSettings::default());
        pool.set_endpoints((1..).zip(roles).map(|(port, role): (u16, _)| {
            let labels = Labels::from([("llm-d.ai/role".to_owned(), (*role).to_owned())]);
            Endpoint::new(
                EndpointId::new("test", port.to_string()),
                ([127, 0, 0, 1], port).into(),
                labels,
            )
        }));
        Self {
            director: Director::new(
                &host,
                pipeline,
                pool,
                DirectorSettings { limits, reports_scores: true, ..DirectorSettings::default() },
            ),
            host,
        }
    }

    pub(super) async fn send(&self, ask: Ask) -> Client {
        self.send_with(ask, |_| ()).await
    }

    pub(super) async fn send_with(&self, ask: Ask, prepare: impl FnOnce(&mut Request)) -> Client {
        let Ask { letter, tokens, objective, tenant, is_streaming } = ask;
        let headers =
            [("x-llm-d-inference-objective", objective), ("x-llm-d-inference-fairness-id", tenant)];
        let headers = headers.into_iter().filter(|(_, value)| !value.is_empty()).collect();
        let mut request =
            self.director.begin("/v1/completions".to_owned(), headers, Trust::Trusted);
        let prompt = letter.to_string().repeat(tokens * BYTES_PER_TOKEN);
        request
            .push(format!(r#"{{"model":"m","stream":{is_streaming},"prompt":"{prompt}"}}"#).into())
            .unwrap();
        prepare(&mut request);
        #[expect(clippy::disallowed_methods, reason = "a client aborts its task")]
        let dispatch =
            tokio::spawn(async move { Ok(Sent { dispatch: request.dispatch().await?, request }) });
        settle().await;
        Client { dispatch, sent: None }
    }

    /// The requests on each pod.
    pub(super) fn loads(&self) -> Vec<u32> {
        self.director
            .main_route()
            .pool()
            .snapshot()
            .iter()
            .map(|member| member.load().requests)
            .collect()
    }
}

impl Client {
    /// The port of its pod, or `None` while it waits. It must not have been refused.
    pub(super) async fn pod(&mut self) -> Option<u16> {
        settle().await;
        if self.sent.is_none() && self.dispatch.is_finished() {
            self.sent = Some((&mut self.dispatch).await.unwrap().unwrap());
        }
        self.sent.as_ref().map(|sent| sent.dispatch.address.port())
    }

    /// Lets time pass until it is sent.
    pub(super) async fn sent(&mut self) -> &mut Sent {
        if self.sent.is_none() {
            self.sent = Some((&mut self.dispatch).await.unwrap().unwrap());
        }
        self.sent.as_mut().unwrap()
    }

    pub(super) async fn refusal(mut self) -> u16 {
        (&mut self.dispatch).await.unwrap().unwrap_err().status
    }

    pub(super) async fn first_token(&mut self) {
        assert!(self.pod().await.is_some());
        let request = &mut self.sent().await.request;
        request.on_headers(200, Headers::from_iter([("content-type", "text/event-stream")]), None);
        request.on_chunk(b"data: {\"choices\":[{\"text\":\"hi\"}]}\n\n", false);
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.dispatch.abort();
    }
}

/// Runs every task that can, and lets no time pass.
pub(super) async fn settle() {
    for _ in 0..20 {
        tokio::task::yield_now().await;
    }
}
