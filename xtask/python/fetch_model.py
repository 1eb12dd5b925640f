"""Downloads a SmolLM2 model and converts it to GGUF. Packages of llama.cpp come without a converter."""

import argparse
import json
import struct
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

Json = dict[str, Any]
Weights = NDArray[np.float32]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="the model's name on Hugging Face")
    parser.add_argument("output", type=Path, help="the GGUF file to write")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory(dir=arguments.output.parent) as scratch:

        def download(name: str) -> bytes:
            return Path(hf_hub_download(arguments.model, name, local_dir=scratch)).read_bytes()

        config = json.loads(download("config.json"))
        writer = gguf.GGUFWriter(arguments.output, "llama")
        writer.add_name(arguments.model)
        add_architecture(writer, config)
        add_tokenizer(writer, config, json.loads(download("tokenizer.json")))
        writer.add_chat_template(json.loads(download("tokenizer_config.json"))["chat_template"])
        add_tensors(writer, config, download("model.safetensors"))

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_architecture(writer: gguf.GGUFWriter, config: Json) -> None:
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(float(config["rope_theta"]))
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])


def add_tokenizer(writer: gguf.GGUFWriter, config: Json, tokenizer: Json) -> None:
    ids: dict[str, int] = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.__getitem__)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    merges = tokenizer["model"]["merges"]

    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def add_tensors(writer: gguf.GGUFWriter, config: Json, safetensors: bytes) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weights in read_tensors(safetensors):
        if "q_proj" in name:
            weights = interleave(weights, config["num_attention_heads"])
        elif "k_proj" in name:
            weights = interleave(weights, config["num_key_value_heads"])
        # llama.cpp wants its vectors, which are the norms, in full precision.
        stored = weights.astype(np.float16) if weights.ndim > 1 else weights
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), stored)


def read_tensors(safetensors: bytes) -> Iterator[tuple[str, Weights]]:
    """Reads the file by hand, because NumPy has no bfloat16. One is the upper half of a float32."""
    (header_size,) = struct.unpack_from("<Q", safetensors)
    header = json.loads(safetensors[8 : 8 + header_size])
    header.pop("__metadata__", None)
    data = memoryview(safetensors)[8 + header_size :]
    for name, tensor in header.items():
        if tensor["dtype"] != "BF16":
            raise SystemExit(f"{name} is {tensor['dtype']}, and only BF16 can be converted")
        start, end = tensor["data_offsets"]
        bits = np.frombuffer(data[start:end], "<u2").astype("<u4") << 16
        yield name, bits.view("<f4").reshape(tensor["shape"])


def interleave(weights: Weights, heads: int) -> Weights:
    """llama.cpp rotates adjacent rows of a head, where the checkpoint pairs its two halves."""
    return weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)


if __name__ == "__main__":
    main()
