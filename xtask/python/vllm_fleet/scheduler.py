"""Builds vLLM's scheduler and its requests, as its engine core would."""

import json
import tempfile
from pathlib import Path

import torch
from vllm.config import CacheConfig, ModelConfig, SchedulerConfig, VllmConfig
from vllm.sampling_params import SamplingParams
from vllm.utils.hashing import get_hash_fn_by_name
from vllm.v1.core.kv_cache_utils import get_request_block_hasher, init_none_hash
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.kv_cache_interface import FullAttentionSpec, KVCacheConfig, KVCacheGroupSpec
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager

from .fleet import Fleet

HEAD_SIZE = 64


class Vllm:
    def __init__(self, fleet: Fleet) -> None:
        self.fleet = fleet
        self.config = VllmConfig(
            model_config=model_config(fleet.pod_tokens),
            cache_config=CacheConfig(block_size=fleet.block_tokens, enable_prefix_caching=True),
            scheduler_config=SchedulerConfig(
                max_num_batched_tokens=fleet.max_batch_tokens,
                max_num_seqs=fleet.max_sequences,
                max_model_len=fleet.pod_tokens,
                enable_chunked_prefill=True,
                async_scheduling=False,
                is_encoder_decoder=False,
            ),
        )
        self.config.cache_config.num_gpu_blocks = fleet.kv_blocks
        hash_function = get_hash_fn_by_name(self.config.cache_config.prefix_caching_hash_algo)
        init_none_hash(hash_function)
        self.block_hasher = get_request_block_hasher(fleet.block_tokens, hash_function)

    def scheduler(self) -> Scheduler:
        """A new one, with an empty cache."""
        block_tokens = self.fleet.block_tokens
        layer = FullAttentionSpec(block_size=block_tokens, num_kv_heads=1, head_size=HEAD_SIZE, dtype=torch.float32)
        cache = KVCacheConfig(num_blocks=self.fleet.kv_blocks, kv_cache_tensors=[], kv_cache_groups=[KVCacheGroupSpec(["layer"], layer)])
        return Scheduler(self.config, cache, StructuredOutputManager(self.config), block_size=block_tokens)

    def request(self, name: str, prompt: list[int], max_tokens: int) -> Request:
        sampling = SamplingParams(max_tokens=max_tokens, ignore_eos=True)
        return Request(name, prompt, sampling, pooling_params=None, block_hasher=self.block_hasher)


def model_config(max_tokens: int) -> ModelConfig:
    """vLLM needs a model's description, though no weights are loaded."""
    description = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "hidden_size": HEAD_SIZE,
        "num_attention_heads": 1,
        "num_hidden_layers": 1,
        "max_position_embeddings": max_tokens,
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(description))
        return ModelConfig(model=folder, skip_tokenizer_init=True, dtype="float32", enforce_eager=True)
