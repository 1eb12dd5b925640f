use warmlane_plugin::{
    Candidate, Error, Filter, InferenceRequest, InvalidParameter, Plugin, RequestState, Setup,
    config, register,
};

use crate::expression::Expression;
use crate::type_check::BOOL;

register!("expression-filter", ExpressionFilter: Filter);

/// Keeps the endpoints for which an expression in CEL is true. `docs/recipes.md` lists what it can read.
///
/// If an expression fails, as in a division by zero, the request gets 503.
#[config]
struct Config {
    /// What must hold. A request for which it holds nowhere gets 429, or with flow control waits.
    require: Option<String>,
    /// What should hold too. It gives way if it holds nowhere, or only where the metrics have stopped, and when
    /// the request is retried.
    prefer: Option<String>,
    /// The producer of the prefix match, if an expression reads that. If unset it is `approx-prefix-cache-producer`.
    prefix_match_info_producer_name: Option<String>,
}

struct ExpressionFilter {
    require: Option<Expression>,
    prefer: Option<Expression>,
}

impl Plugin for ExpressionFilter {
    type Config = Config;

    fn build(config: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        let Config { require, prefer, prefix_match_info_producer_name: producer } = config;
        InvalidParameter::check(
            "require",
            require.is_some() || prefer.is_some(),
            "is needed, or else `prefer`",
        )?;
        let mut compile = |name, text: Option<String>| {
            text.map(|text| Expression::compile((name, &text), &[BOOL], producer.as_deref(), setup))
                .transpose()
        };
        Ok(Self { require: compile("require", require)?, prefer: compile("prefer", prefer)? })
    }
}

impl Filter for ExpressionFilter {
    fn filter(
        &self,
        request: &InferenceRequest,
        state: &RequestState,
        pods: &mut Vec<Candidate<'_>>,
    ) {
        if self.try_filter(request, state, pods).is_err() {
            pods.clear();
        }
    }

    fn try_filter(
        &self,
        request: &InferenceRequest,
        state: &RequestState,
        pods: &mut Vec<Candidate<'_>>,
    ) -> Result<(), Error> {
        if let Some(require) = &self.require {
            *pods = kept(require, request, state, pods)?;
        }
        if let Some(prefer) = self.prefer.as_ref().filter(|_| !request.is_retry) {
            let preferred = kept(prefer, request, state, pods)?;
            if !preferred.iter().all(has_gone_silent) {
                *pods = preferred;
            }
        }
        Ok(())
    }
}

fn kept<'a>(
    expression: &Expression,
    request: &InferenceRequest,
    state: &RequestState,
    pods: &[Candidate<'a>],
) -> Result<Vec<Candidate<'a>>, Error> {
    let values = expression.run(request, state, pods).zip(pods);
    values
        .filter_map(|(value, &pod)| value.map(|it| (it != 0.0).then_some(pod)).transpose())
        .collect()
}

/// Whether its engine has reported, and no longer does.
fn has_gone_silent(pod: &Candidate<'_>) -> bool {
    pod.running().is_none() && pod.metrics().running.is_some()
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, Pod, Reply, RequestBuilder, TestWorld, chat, request};

    const TYPE: &str = "expression-filter";

    fn pods() -> [Pod; 3] {
        [
            Pod::new("a").label("zone", "a").label("llm-d.ai/tier", "spot").load(9, 0),
            Pod::new("b").label("zone", "b").kv_usage(0.9).waiting(2),
            Pod::new("c").metrics(|it| _ = it.custom.insert("heat".to_owned(), 0.5)),
        ]
    }

    #[test]
    fn an_expression_reads_the_request_and_the_endpoint() {
        let request = chat("Hello").with_header("x-zone", "b");
        for (expression, kept) in [
            (r#"endpoint.labels.zone == request.headers["X-Zone"]"#, &[1][..]),
            (r#"endpoint.labels["llm-d.ai/tier"] != "spot""#, &[1, 2]),
            (r#"has(endpoint.labels.zone) && !("x-other" in request.headers)"#, &[0, 1]),
            (r#"endpoint.labels.zone in ["a", ""]"#, &[0, 2]),
            (r#"["b", "c"].exists(it, endpoint.name.startsWith(it))"#, &[1, 2]),
            ("has(endpoint.kvUsage) ? endpoint.kvUsage < 0.8 : endpoint.inFlight < 5", &[2]),
            ("endpoint.waiting > 0 || endpoint.metrics.heat > 0.4", &[1, 2]),
            (r#"request.path == "/v1/chat/completions" && request.promptTokens < 9"#, &[0, 1, 2]),
        ] {
            let filter = Harness::new(TYPE, &format!("require: '{expression}'"));
            assert_eq!(
                (filter.filter(&request, &pods()), filter.required_producers()),
                (kept.to_vec(), vec![]),
                "{expression}"
            );
        }
    }

    #[test]
    fn a_preference_gives_way_and_a_requirement_does_not() {
        let filter = Harness::new(
            TYPE,
            r#"{require: endpoint.name != "c", prefer: 'endpoint.labels.zone == request.headers.zone'}"#,
        );
        let mut near = request().with_header("zone", "b");
        assert_eq!(filter.filter(&near, &pods()), [1]);
        assert_eq!(filter.filter(&request().with_header("zone", "x"), &pods()), [0, 1]);
        near.is_retry = true;
        assert_eq!(filter.filter(&near, &pods()), [0, 1]);
    }

    #[test]
    fn a_mistake_is_found_when_the_profile_loads() {
        let (long, deep) = (
            format!("true{}", " && true".repeat(300)),
            format!("{}true{}", "(".repeat(99), ")".repeat(99)),
        );
        for (expression, error) in [
            ("endpoint.inFlight <", "at character 20: "),
            (r#"endpoint.lables.zone == "a""#, "did you mean `endpoint.labels`"),
            ("true\u{a0}&& true", "a no-break space"),
            ("endpoint.labels.zone == a", "`a` is unknown; a text needs quotes"),
            ("true || endpoint.labels.gpus == 8", "a text is compared with a number"),
            ("endpoint.labels.gpus in [4, 8]", "a text is compared with a number"),
            (r#"int(endpoint.labels.gpus) == "8""#, "a number is compared with a text"),
            ("int(endpoint.labels.gpus) * 0.5 > 1.0", "write `2.0` for `2`"),
            ("int(endpoint.labels.gpus)", "must be true or false, but is a number"),
            ("endpoint.inFlight ? true : false", "before `?` must be true or false"),
            ("false && endpoint.kvUsage * 2 > 1", "write `2.0` for `2`"),
            ("endpoint.labels[request.model] == request.model", "must be a quoted text"),
            ("size(endpoint.labels) > 0", "needs a key"),
            ("endpoint.inFlight", "must be true or false, but is a number"),
            ("request.model.shout()", "`shout` is unknown"),
            (&long, "longer than 2048 bytes"),
            (&deep, "require: "),
        ] {
            let refusal = Harness::refusal(TYPE, &format!("require: '{expression}'"));
            assert!(refusal.contains(error), "{refusal}");
        }
        let sum = format!("require: 1{} > 0", "+1".repeat(1000));
        assert!(Harness::refusal(TYPE, &sum).starts_with("require: "));
    }

    #[test]
    fn the_deepest_expression_fits_the_stack() {
        let sum = |terms| format!("require: endpoint.inFlight{} > 0", "+1".repeat(terms));
        let builds =
            |&terms: &usize| Harness::build(&TestWorld::new(), TYPE, &sum(terms), &[]).is_ok();
        let terms = (20..40).rfind(builds).unwrap();
        assert!(terms < 39);
        assert_eq!(Harness::new(TYPE, &sum(terms)).filter(&request(), &pods()), [0, 1, 2]);
    }

    #[test]
    #[should_panic(expected = "the plugin failed or panicked")]
    fn a_failure_counts_as_any_plugins() {
        let mut filter = Harness::new(TYPE, "require: 10 / endpoint.inFlight > 0");
        filter.serve(chat("Hello"), &Pod::many(1), &Reply::whole("Hi"));
    }
}
