use std::ops::Range;
use std::time::Duration;

use serde::Deserialize;

/// The size and speed of a modelled engine. The default is Llama 3.1 8B on one H100.
///
/// A step lasts `step_ms` plus the cost of each token in it. The defaults come from:
///
/// - BLIS (`inference-sim/inference-sim`, `defaults.yaml` at 638a7d3), which fits that model and
///   GPU with 6.47 ms a step, 0.0198 ms a prefilled token, 0.304 ms a decoded token, 10.3 ms a
///   request and 29,205 KV blocks.
/// - Dynamo's mock engine (`ai-dynamo/dynamo`, `lib/mocker/src/perf_model.rs` at f96af33), whose
///   prefill curve has the term 4.21e-7 ms × tokens². It names no hardware.
/// - Memory bandwidth: a decode reads 128 KiB of KV for each token of context, at 3.35 TB/s.
///
/// BLIS has no term for context, so its costs already include some attention. We assume that they
/// hold at 2,048 tokens, and take the attention of that length out of them. At that length this
/// model equals BLIS; it is faster below and slower above.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct EngineConfig {
    /// The tokens in one block of the KV cache.
    pub block_tokens: usize,
    /// The blocks in the KV cache.
    pub kv_blocks: usize,
    /// The most tokens that one step computes. A longer prompt is prefilled in chunks.
    pub max_batch_tokens: usize,
    /// The most sequences that run at once.
    pub max_sequences: usize,
    /// How long a request takes to reach the queue. It delays no other request.
    pub request_ms: f64,
    /// The fixed cost of a step.
    pub step_ms: f64,
    /// The cost of prefilling one token, without attention.
    pub prefill_token_ms: f64,
    /// Attention over a prompt costs this times the square of its length, less the same for the
    /// part that was cached.
    pub prefill_attention_ms: f64,
    /// The cost of decoding one token, without attention.
    pub decode_token_ms: f64,
    /// What each token of context adds to the cost of a decoded token.
    pub decode_attention_ms: f64,
}

impl Default for EngineConfig {
    fn default() -> Self {
        const FITTED_CONTEXT_TOKENS: f64 = 2048.0;
        // Keys and values of 32 layers, each with 8 heads of 128 two-byte numbers.
        const KV_BYTES_PER_TOKEN: f64 = 2.0 * 32.0 * 8.0 * 128.0 * 2.0;
        const MEMORY_BYTES_PER_MS: f64 = 3.35e9;

        let prefill_attention_ms = 4.21e-7;
        let decode_attention_ms = KV_BYTES_PER_TOKEN / MEMORY_BYTES_PER_MS;
        Self {
            block_tokens: 16,
            kv_blocks: 29_205,
            max_batch_tokens: 8192,
            max_sequences: 256,
            request_ms: 10.3,
            step_ms: 6.47,
            prefill_token_ms: 0.0198 - prefill_attention_ms * FITTED_CONTEXT_TOKENS,
            prefill_attention_ms,
            decode_token_ms: 0.304 - decode_attention_ms * FITTED_CONTEXT_TOKENS,
            decode_attention_ms,
        }
    }
}

const MAX_COUNT: usize = 1 << 24;

/// Why an [`EngineConfig`] cannot be used.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum InvalidConfig {
    /// A count is out of range.
    #[error("`{0}` is {1}, but must be from 1 to {MAX_COUNT}")]
    Count(&'static str, usize),
    /// A time is out of range.
    #[error("`{0}` is {1}, but must be finite and not negative")]
    Cost(&'static str, f64),
}

impl EngineConfig {
    pub(super) fn check(&self) -> Result<(), InvalidConfig> {
        for (name, count) in [
            ("blockTokens", self.block_tokens),
            ("kvBlocks", self.kv_blocks),
            ("maxBatchTokens", self.max_batch_tokens),
            ("maxSequences", self.max_sequences),
        ] {
            if !(1..=MAX_COUNT).contains(&count) {
                return Err(InvalidConfig::Count(name, count));
            }
        }
        for (name, cost) in [
            ("requestMs", self.request_ms),
            ("stepMs", self.step_ms),
            ("prefillTokenMs", self.prefill_token_ms),
            ("prefillAttentionMs", self.prefill_attention_ms),
            ("decodeTokenMs", self.decode_token_ms),
            ("decodeAttentionMs", self.decode_attention_ms),
        ] {
            if !(0.0..f64::INFINITY).contains(&cost) {
                return Err(InvalidConfig::Cost(name, cost));
            }
        }
        Ok(())
    }

    /// The same engine, taking `factor` times as long over everything.
    #[must_use]
    pub fn slowed(&self, factor: f64) -> Self {
        Self {
            request_ms: self.request_ms * factor,
            step_ms: self.step_ms * factor,
            prefill_token_ms: self.prefill_token_ms * factor,
            prefill_attention_ms: self.prefill_attention_ms * factor,
            decode_token_ms: self.decode_token_ms * factor,
            decode_attention_ms: self.decode_attention_ms * factor,
            ..*self
        }
    }

    /// The tokens that the KV cache holds.
    pub(crate) fn kv_tokens(&self) -> usize {
        self.kv_blocks.saturating_mul(self.block_tokens)
    }

    /// The cost of prefilling these `positions`. It adds up the same however a prompt is cut.
    pub(super) fn prefill_ms(&self, positions: Range<usize>) -> f64 {
        let (start, end) = (positions.start as f64, positions.end as f64);
        (end - start) * (self.prefill_token_ms + self.prefill_attention_ms * (end + start))
    }

    pub(super) fn decode_ms(&self, context_tokens: usize) -> f64 {
        self.decode_token_ms + self.decode_attention_ms * context_tokens as f64
    }
}

/// `milliseconds` as a duration, or the longest duration if it is more than that.
pub(super) fn duration_of(milliseconds: f64) -> Duration {
    Duration::try_from_secs_f64(milliseconds / 1000.0).unwrap_or(Duration::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_close(actual: f64, expected: f64) {
        assert!((actual - expected).abs() < 1e-6, "{actual} is not {expected}");
    }

    #[test]
    fn the_default_equals_the_published_fit_at_its_assumed_length() {
        let config = EngineConfig::default();
        assert_close(config.prefill_ms(0..2048), 0.0198 * 2048.0);
        assert_close(config.decode_ms(2048), 0.304);
    }

    #[test]
    fn attention_grows_with_context_but_not_with_chunking() {
        let config = EngineConfig::default();
        let late = config.prefill_ms(100_000..101_000);
        assert_close(late - config.prefill_ms(0..1000), 84.2);
        assert_close(config.prefill_ms(0..100_000) + late, config.prefill_ms(0..101_000));
        assert_close(config.decode_ms(102_048), 0.304 + 3.912_597);
    }

    #[test]
    fn settings_are_camel_case_and_optional() {
        let config: EngineConfig = serde_json::from_str(r#"{"kvBlocks": 7}"#).unwrap();
        assert_eq!(config, EngineConfig { kv_blocks: 7, ..EngineConfig::default() });
        let error = serde_json::from_str::<EngineConfig>(r#"{"kv_blocks": 7}"#).unwrap_err();
        assert!(error.to_string().starts_with("unknown field `kv_blocks`"), "{error}");
    }

    #[test]
    fn a_bad_setting_is_named() {
        let error = |config: EngineConfig| config.check().unwrap_err().to_string();
        assert_eq!(
            error(EngineConfig { block_tokens: 0, ..EngineConfig::default() }),
            "`blockTokens` is 0, but must be from 1 to 16777216"
        );
        assert_eq!(
            error(EngineConfig { step_ms: f64::NAN, ..EngineConfig::default() }),
            "`stepMs` is NaN, but must be finite and not negative"
        );
    }
}
