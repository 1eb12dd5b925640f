//! Reads the page of one kind of engine into [`EndpointMetrics`].

use std::collections::BTreeMap;

use warmlane_plugin::{Adapters, EndpointMetrics};

use crate::combine::{mean, sum};
use crate::engine_config::EngineConfig;
use crate::sample::Sample;
use crate::selector::{CommonPrefix, Selector};

/// The label of the cache's info gauge that has one engine's capacity.
const TOKENS_LABEL: &str = "kv_cache_size_tokens";

/// An [`EngineConfig`] that is ready to use. A metric without a selector is turned off.
#[derive(Debug)]
pub(crate) struct Engine {
    pub(crate) name: String,
    prefix: CommonPrefix,
    waiting: Option<Selector>,
    earlier_queues: Vec<Selector>,
    running: Option<Selector>,
    kv_usage: Option<Selector>,
    older_kv_usage: Option<Selector>,
    lora: Option<Selector>,
    cache_tokens: Option<Selector>,
    cache_info: Option<Selector>,
    block_size_label: String,
    block_count_label: String,
    block_size: Option<Selector>,
    block_count: Option<Selector>,
    prompt_tokens: Option<Selector>,
    progress: Option<Selector>,
    awake: Option<Selector>,
    start_time: Option<Selector>,
    custom: BTreeMap<String, Selector>,
}

/// A page has none of an engine's metrics.
#[derive(Clone, Copy, Debug)]
pub(crate) struct UnrecognisedPage;

impl Engine {
    /// Checks `config`, or says what is wrong with it.
    pub(crate) fn new(config: EngineConfig) -> Result<Self, String> {
        let parse = |spec: &str| spec.parse::<Selector>().map_err(|error| error.to_string());
        let optional = |spec: &str| (!spec.trim().is_empty()).then(|| parse(spec)).transpose();
        let label = |name: String, usual: &str| if name.is_empty() { usual.into() } else { name };

        let mut custom = BTreeMap::new();
        for metric in config.custom_metrics {
            let key = metric.attribute_key;
            if key.is_empty() || custom.contains_key(&key) {
                return Err(format!("the attributeKey {key:?} is empty or repeated"));
            }
            custom.insert(key, parse(&metric.metric_spec)?);
        }
        let earlier_queues = config.earlier_queue_specs.iter().map(|spec| parse(spec));
        let engine = Self {
            name: config.name,
            prefix: CommonPrefix::default(),
            waiting: optional(&config.queued_requests_spec)?,
            earlier_queues: earlier_queues.collect::<Result<_, _>>()?,
            running: optional(&config.running_requests_spec)?,
            kv_usage: optional(&config.kv_usage_spec)?,
            older_kv_usage: optional(&config.older_kv_usage_spec)?,
            lora: optional(&config.lora_spec)?,
            cache_tokens: optional(&config.cache_tokens_spec)?,
            cache_info: optional(&config.cache_info_spec)?,
            block_size_label: label(config.cache_block_size_label_name, "block_size"),
            block_count_label: label(config.cache_num_blocks_label_name, "num_gpu_blocks"),
            block_size: optional(&config.cache_block_size_spec)?,
            block_count: optional(&config.cache_num_blocks_spec)?,
            prompt_tokens: optional(&config.prompt_tokens_spec)?,
            progress: optional(&config.progress_spec)?,
            awake: optional(&config.awake_spec)?,
            start_time: optional("process_start_time_seconds")?,
            custom,
        };
        let prefix = CommonPrefix::of(engine.own_selectors().chain(engine.custom.values()));
        Ok(Self { prefix, ..engine })
    }

    /// Whether any of its metrics is turned on.
    pub(crate) fn reads_anything(&self) -> bool {
        self.own_selectors().chain(self.custom.values()).next().is_some()
    }

    /// Updates `metrics` from `page`, unless it is foreign. What is turned off is left to other
    /// extractors.
    pub(crate) fn read(
        &self,
        page: &[u8],
        metrics: &mut EndpointMetrics,
    ) -> Result<(), UnrecognisedPage> {
        if !self.prefix.is_on(page) {
            return Err(UnrecognisedPage);
        }
        let first_of = |selector: &Selector| selector.samples(page).next();
        // Custom metrics alone may come from a sidecar, whose restart does not empty the engine's
        // cache.
        match self.own_selectors().find_map(first_of) {
            Some(sample) => self.read_process(page, sample, metrics),
            None => _ = self.custom.values().find_map(first_of).ok_or(UnrecognisedPage)?,
        }
        self.read_load(page, metrics);
        self.read_custom(page, &mut metrics.custom);
        Ok(())
    }

    fn own_selectors(&self) -> impl Iterator<Item = &Selector> {
        let load = [&self.waiting, &self.running, &self.kv_usage, &self.older_kv_usage, &self.lora];
        let cache = [&self.cache_tokens, &self.cache_info, &self.block_size, &self.block_count];
        load.into_iter()
            .chain(cache)
            .chain([&self.prompt_tokens, &self.progress, &self.awake])
            .flatten()
    }

    fn read_process(&self, page: &[u8], own_sample: Sample<'_>, metrics: &mut EndpointMetrics) {
        let model = own_sample.label("model_name").filter(|model| !model.is_empty());
        if metrics.model.as_deref() != model.as_deref() {
            metrics.model = model.map(String::from);
        }
        metrics.start_time = mean(amounts(self.start_time.as_ref(), page));
    }

    fn read_load(&self, page: &[u8], metrics: &mut EndpointMetrics) {
        let amounts = |selector| amounts(selector, page);
        if let Some(waiting) = &self.waiting {
            let earlier = self.earlier_queues.iter().filter_map(|queue| sum(amounts(Some(queue))));
            let total = |last: f64| to_count(last + earlier.sum::<f64>());
            metrics.waiting = sum(amounts(Some(waiting))).map(total);
        }
        if let Some(running) = &self.running {
            metrics.running = sum(amounts(Some(running))).map(to_count);
        }
        if let Some(kv_usage) = &self.kv_usage {
            metrics.kv_usage = mean(amounts(Some(kv_usage)))
                .or_else(|| mean(amounts(self.older_kv_usage.as_ref())))
                .map(|share| share.min(1.0));
        }
        if let Some(prompt_tokens) = &self.prompt_tokens {
            metrics.work_done = sum(amounts(Some(prompt_tokens)));
        }
        if let Some(progress) = &self.progress {
            metrics.progress = sum(amounts(Some(progress)));
        }
        if let Some(awake) = &self.awake {
            metrics.is_asleep = amounts(Some(awake)).any(|sample| sample.value == 0.0);
        }
        if self.cache_tokens.is_some() || self.cache_info.is_some() || self.block_count.is_some() {
            metrics.cache_tokens = self.stated_tokens(page).or_else(|| self.tokens_in_blocks(page));
        }
        if let Some(lora) = &self.lora {
            // vLLM keeps a series for each past set of adapters, with a timestamp as its value.
            match amounts(Some(lora)).max_by(|a, b| a.value.total_cmp(&b.value)) {
                Some(newest) => read_adapters(newest, metrics.adapters.get_or_insert_default()),
                None => metrics.adapters = None,
            }
        }
    }

    /// The capacity that the engine reports. With hybrid attention, blocks × block size is too
    /// high.
    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "the cast saturates"
    )]
    fn stated_tokens(&self, page: &[u8]) -> Option<u64> {
        let labelled = amounts(self.cache_info.as_ref(), page).filter_map(|mut info| {
            info.value = info.label(TOKENS_LABEL)?.parse().ok()?;
            Some(info)
        });
        let tokens = sum(amounts(self.cache_tokens.as_ref(), page)).or_else(|| sum(labelled))?;
        Some(tokens as u64).filter(|&tokens| tokens > 0)
    }

    fn tokens_in_blocks(&self, page: &[u8]) -> Option<u64> {
        // Each of vLLM's data-parallel engines reports the total blocks, so one series is enough.
        let info = self.cache_info.as_ref().and_then(|info| info.samples(page).next());
        let label = |name| info?.label(name)?.parse().ok();
        let size = mean(amounts(self.block_size.as_ref(), page))
            .or_else(|| label(&self.block_size_label))?;
        let count = sum(amounts(self.block_count.as_ref(), page))
            .or_else(|| label(&self.block_count_label))?;
        Some(u64::from(to_count(size)) * u64::from(to_count(count))).filter(|&tokens| tokens > 0)
    }

    fn read_custom(&self, page: &[u8], values: &mut BTreeMap<String, f64>) {
        for (key, selector) in &self.custom {
            match (mean(selector.samples(page)), values.get_mut(key)) {
                (Some(value), Some(kept)) => *kept = value,
                (Some(value), None) => _ = values.insert(key.clone(), value),
                (None, _) => _ = values.remove(key),
            }
        }
    }
}

/// The samples of a metric that cannot be negative, without those that are, or are NaN.
fn amounts<'a>(selector: Option<&Selector>, page: &'a [u8]) -> impl Iterator<Item = Sample<'a>> {
    let samples = selector.into_iter().flat_map(move |selector| selector.samples(page));
    samples.filter(|sample| sample.value >= 0.0)
}

#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the cast saturates")]
fn to_count(value: f64) -> u32 {
    value.round() as u32
}

fn read_adapters(sample: Sample<'_>, adapters: &mut Adapters) {
    let read_list = |label, kept: &mut Vec<String>, except: &[String]| {
        let list = sample.label(label).unwrap_or_default();
        let is_wanted = |name: &&str| !name.is_empty() && !except.iter().any(|it| it == name);
        let names = list.split(',').map(str::trim).filter(is_wanted);
        if !names.clone().eq(kept.iter()) {
            *kept = names.map(String::from).collect();
        }
    };
    read_list("running_lora_adapters", &mut adapters.running, &[]);
    // vLLM lists a running adapter as waiting too, but it takes only one slot.
    read_list("waiting_lora_adapters", &mut adapters.waiting, &adapters.running);
    adapters.slots = sample.label("max_lora").and_then(|slots| slots.parse().ok()).unwrap_or(0);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::engine_config::built_in;

    const VLLM: &str = include_str!("../fixtures/vllm.metrics");
    const SGLANG: &str = include_str!("../fixtures/sglang.metrics");
    const LLAMA_CPP: &str = include_str!("../fixtures/llama.cpp.metrics");

    fn engine(name: &str) -> Engine {
        Engine::new(built_in().into_iter().find(|config| config.name == name).unwrap()).unwrap()
    }

    fn read(name: &str, page: &str) -> EndpointMetrics {
        let mut metrics = EndpointMetrics::default();
        engine(name).read(page.as_bytes(), &mut metrics).unwrap();
        metrics
    }

    /// Waiting, running, KV usage and cache tokens.
    fn load(metrics: &EndpointMetrics) -> (Option<u32>, Option<u32>, Option<f64>, Option<u64>) {
        (metrics.waiting, metrics.running, metrics.kv_usage, metrics.cache_tokens)
    }

    #[test]
    fn reads_a_real_vllm_page() {
        let metrics = read("vllm", VLLM);
        assert_eq!(load(&metrics), (Some(0), Some(0), Some(0.0), Some(23_296)));
        assert_eq!(metrics.model.as_deref(), Some("smol"));
        assert_eq!((metrics.start_time, metrics.work_done), (Some(1_798_175_561.63), Some(1651.0)));
        assert_eq!(metrics.adapters, None);

        assert_eq!(read("vllm", &VLLM.replace('\n', "\r\n")), metrics);
        let bare: String =
            VLLM.split_inclusive('\n').filter(|line| !line.starts_with('#')).collect();
        assert_eq!(read("vllm", &bare), metrics);
    }

    #[test]
    fn reads_a_real_llama_cpp_page() {
        let busy = LLAMA_CPP.replace("deferred 0", "deferred 3").replace("ing 0", "ing 2");
        let metrics = read("llama.cpp", &busy);
        assert_eq!(load(&metrics), (Some(3), Some(2), None, None));
        assert_eq!((metrics.work_done, metrics.model), (Some(430.0), None));
    }

    #[test]
    fn reads_the_other_engines() {
        let sglang = "sglang:num_queue_reqs 1\nsglang:num_running_reqs 2\nsglang:token_usage 0.5\n";
        let older =
            format!("{sglang}sglang:cache_config_info{{num_pages=\"8\",page_size=\"4\"}} 1");
        let newer = format!("{sglang}sglang:page_size 4\nsglang:num_pages 8");
        let serve = "trtllm_num_requests_waiting 1\ntrtllm_num_requests_running 2\n\
            trtllm_kv_cache_utilization 0.5\ntrtllm_kv_cache_tokens_per_block 4\n\
            trtllm_kv_cache_max_blocks 8";
        let triton = r#"
nv_trt_llm_request_metrics{model="m",request_type="max"} 64
nv_trt_llm_request_metrics{model="m",request_type="scheduled"} 2
nv_trt_llm_request_metrics{model="m",request_type="waiting"} 1
nv_trt_llm_kv_cache_block_metrics{kv_cache_block_type="fraction"} 0.5
nv_trt_llm_kv_cache_block_metrics{kv_cache_block_type="tokens_per"} 4
nv_trt_llm_kv_cache_block_metrics{kv_cache_block_type="max"} 8"#;
        let atom = "atom:requests_waiting 1\natom:requests_running 2\natom:kv_cache_usage_ratio 0.5\n\
            atom:cache_config_info{block_size=\"4\",num_gpu_blocks=\"8\"} 1";
        for (name, page) in [
            ("atom", atom),
            ("sglang", older.as_str()),
            ("sglang", &newer),
            ("trtllm-serve", serve),
            ("triton-tensorrt-llm", triton),
        ] {
            assert_eq!(load(&read(name, page)), (Some(1), Some(2), Some(0.5), Some(32)), "{page}");
        }
        let plain = "nv_inference_pending_request_count 1\nnv_inference_exec_count 2";
        assert_eq!(load(&read("triton", plain)), (Some(1), None, None, None));
    }

    #[test]
    fn reads_sglangs_ranks_priorities_and_queues_in_either_spelling() {
        for page in [SGLANG, &SGLANG.replace("sglang:", "sglang_")] {
            let metrics = read("sglang", page);
            assert_eq!(load(&metrics), (Some(200), Some(48), Some(0.75), Some(131_072)));
            assert_eq!((metrics.work_done, metrics.model), (Some(9000.0), Some("smol".into())));
        }
    }

    #[test]
    fn the_stated_capacity_of_each_engine_goes_before_the_blocks_of_all() {
        let info = |engine, tokens| {
            format!(
                "vllm:cache_config_info{{block_size=\"16\",engine=\"{engine}\",\
                 kv_cache_size_tokens=\"{tokens}\",num_gpu_blocks=\"6000\"}} 1.0\n"
            )
        };
        let capacity = |page: String| read("vllm", &page).cache_tokens;
        assert_eq!(capacity(info(0, "24000")), Some(24_000));
        assert_eq!(capacity(info(0, "24000") + &info(1, "24000")), Some(48_000));
        assert_eq!(capacity(info(0, "None")), Some(96_000));
    }

    #[test]
    fn an_adapter_that_runs_and_waits_takes_one_slot() {
        let page = r#"vllm:lora_requests_info{max_lora="2",running_lora_adapters="a",waiting_lora_adapters="a"} 1"#;
        let Adapters { running, waiting, slots, .. } = read("vllm", page).adapters.unwrap();
        assert_eq!((running, waiting, slots), (vec!["a".to_owned()], Vec::new(), 2));
    }

    #[test]
    fn combines_data_parallel_engines() {
        let page = r#"
vllm:num_requests_waiting{engine="0"} 1
vllm:num_requests_waiting{engine="1"} 2
vllm:num_requests_running{engine="0"} 3
vllm:num_requests_running{engine="1"} 4
vllm:kv_cache_usage_perc{engine="0"} 0.25
vllm:kv_cache_usage_perc{engine="1"} 0.75
vllm:cache_config_info{block_size="16",engine="0",num_gpu_blocks="100"} 1
vllm:cache_config_info{block_size="16",engine="1",num_gpu_blocks="100"} 1"#;
        assert_eq!(load(&read("vllm", page)), (Some(3), Some(7), Some(0.5), Some(1600)));
    }

    #[test]
    fn falls_back_to_the_older_usage_gauge() {
        let older = "vllm:gpu_cache_usage_perc 0.25\n";
        assert_eq!(read("vllm", older).kv_usage, Some(0.25));
        assert_eq!(
            read("vllm", &format!("{older}vllm:kv_cache_usage_perc 1.5")).kv_usage,
            Some(1.0)
        );
    }

    #[test]
    fn forgets_a_bad_or_missing_value_and_keeps_the_rest() {
        let page = br#"
vllm:num_requests_waiting NaN
vllm:num_requests_running 2
vllm:kv_cache_usage_perc -1
vllm:cache_config_info{block_size="16",num_gpu_blocks="None"} 1"#;
        let mut metrics = read("vllm", VLLM);
        metrics.adapters = Some(Adapters::default());
        engine("vllm").read(page, &mut metrics).unwrap();
        let mut expected = EndpointMetrics::default();
        expected.running = Some(2);
        assert_eq!(metrics, expected);
    }

    #[test]
    fn reads_the_newest_adapters_and_reuses_what_is_unchanged() {
        let page = r#"
vllm:num_requests_waiting{model_name="base"} 0
vllm:lora_requests_info{max_lora="4",running_lora_adapters="old",waiting_lora_adapters=""} 1.7e9
vllm:lora_requests_info{max_lora="4",running_lora_adapters="a, b",waiting_lora_adapters="c"} 1.9e9
vllm:lora_requests_info{max_lora="4",running_lora_adapters="",waiting_lora_adapters=""} 1.8e9"#;
        let mut metrics = read("vllm", page);
        let adapters = metrics.adapters.as_ref().unwrap();
        assert_eq!(adapters.running, ["a", "b"]);
        assert_eq!((adapters.waiting.join(","), adapters.slots), ("c".into(), 4));

        let allocations = |metrics: &EndpointMetrics| {
            let running = &metrics.adapters.as_ref().unwrap().running;
            (metrics.model.as_ref().unwrap().as_ptr(), running[0].as_ptr())
        };
        let before = allocations(&metrics);
        engine("vllm").read(page.as_bytes(), &mut metrics).unwrap();
        assert_eq!(allocations(&metrics), before);

        engine("vllm").read(page.replace("1.8e9", "2e9").as_bytes(), &mut metrics).unwrap();
        assert_eq!(metrics.adapters.unwrap().running, [""; 0]);
    }

    /// Bytes that are mostly pieces of a page, so that they get past the search for a name.
    fn hostile_page() -> impl Strategy<Value = Vec<u8>> {
        let pieces = "\nvllm:kv_cache_usage_perc|\nvllm:lora_requests_info|\nvllm:cache_config_info\
            |\nvllm:prompt_tokens_total|\n# TYPE |{|}|{tp_rank=\"|{model_name=\"|\"} 1|\"|\\|,|=| |\r\
            | 1e308| -1| NaN| +Inf| 0.5";
        let piece = select(pieces.split('|').map(Vec::from).collect::<Vec<_>>());
        let byte = any::<u8>().prop_map(|byte| vec![byte]);
        prop::collection::vec(prop_oneof![5 => piece, 1 => byte], 0..60)
            .prop_map(|all| all.concat())
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(2000) })]

        #[test]
        fn any_bytes_give_values_in_range(page in hostile_page()) {
            let mut metrics = EndpointMetrics::default();
            _ = engine("vllm").read(&page, &mut metrics);
            prop_assert!(metrics.kv_usage.is_none_or(|share| (0.0..=1.0).contains(&share)));
            prop_assert!(metrics.work_done.is_none_or(|work| (0.0..f64::INFINITY).contains(&work)));
        }
    }
}
