//! A response hook for Warmlane.

use warmlane_plugin::{
    Counter, DeltaKind, Error, Family, InferenceRequest, InferenceResponse, Key, Outcome, Plugin,
    PostResponse, RequestState, Setup, config, register, tracing,
};

register!("meter", TenantMeter: PostResponse);

/// Counts the tokens that each tenant uses, and the text that it is sent.
#[config]
struct Config {
    /// The request header that names the tenant.
    #[default("x-tenant")]
    header: String,
}

struct TenantMeter {
    header: String,
    tokens: Family<Counter, 2>,
    characters: Family<Counter, 1>,
    /// The characters of one request's answer so far.
    seen: Key<u64>,
}

impl Plugin for TenantMeter {
    type Config = Config;

    fn build(config: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        Ok(Self {
            header: config.header.to_ascii_lowercase(),
            tokens: setup.counters("tenant_tokens", "Tokens used.", ["tenant", "kind"]),
            characters: setup.counters("tenant_characters", "Characters answered.", ["tenant"]),
            seen: setup.request_state(),
        })
    }
}

impl PostResponse for TenantMeter {
    fn wants_chunks(&self) -> bool {
        true
    }

    fn on_chunk(
        &self,
        _: &InferenceRequest,
        state: &mut RequestState,
        response: &InferenceResponse<'_>,
    ) {
        // `delta.text` is the answer as it streams. Keep it out of logs and labels.
        let texts = response.deltas.iter().filter(|delta| delta.kind == DeltaKind::Text);
        let new: u64 = texts.map(|delta| delta.text.chars().count() as u64).sum();
        match state.get_mut(self.seen) {
            Some(seen) => *seen += new,
            None => state.insert(self.seen, new),
        }
    }

    fn on_end(
        &self,
        request: &InferenceRequest,
        state: &mut RequestState,
        response: &InferenceResponse<'_>,
        outcome: Outcome,
    ) {
        let tenant = request.headers.get(&self.header).unwrap_or("unknown");
        let characters = state.remove(self.seen).unwrap_or(0);
        self.characters.with([tenant]).add(characters);

        // An OpenAI stream has usage only if the client set `stream_options.include_usage`.
        let usage = response.usage;
        for (kind, tokens) in [("input", usage.input_tokens), ("output", usage.output_tokens)] {
            if let Some(tokens) = tokens {
                self.tokens.with([tenant, kind]).add(tokens);
            }
        }
        tracing::info!(tenant, characters, tokens = usage.output_tokens, %outcome, "answered");
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, Pod, Reply, RequestBuilder, chat};

    const TYPE: &str = "meter";

    #[test]
    fn a_tenant_is_charged_for_what_it_got() {
        let mut meter = Harness::new(TYPE, "");
        let request = || chat("Hello").with_header("x-tenant", "blue");
        meter.serve(request(), &Pod::many(1), &Reply::streamed(["Hi ", "there"]).usage(9, 2));
        meter.serve(request(), &Pod::many(1), &Reply::streamed(["Hi "]).abandoned());

        let blue = ("tenant", "blue");
        assert_eq!(meter.metric("tenant_tokens_total", &[blue, ("kind", "input")]), 9.0);
        assert_eq!(meter.metric("tenant_tokens_total", &[blue, ("kind", "output")]), 2.0);
        assert_eq!(meter.metric("tenant_characters_total", &[blue]), 11.0);
    }
}
