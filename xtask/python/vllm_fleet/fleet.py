"""The size of the fleet, and what a step costs."""

from dataclasses import dataclass
from pathlib import Path

import yaml

MODEL = "chat"


@dataclass(frozen=True)
class Fleet:
    """Costs are in seconds, and include the slowdown."""

    pods: int
    kv_blocks: int
    slowdown: float
    block_tokens: int
    max_batch_tokens: int
    max_sequences: int
    step: float
    prefill_token: float
    prefill_attention: float
    decode_token: float
    decode_attention: float

    @classmethod
    def read(cls, file: Path, pods: int, kv_blocks: int, slowdown: float) -> "Fleet":
        engine = yaml.safe_load(file.read_text())["engine"]
        scale = slowdown / 1000
        return cls(
            pods=pods,
            kv_blocks=kv_blocks,
            slowdown=slowdown,
            block_tokens=engine["blockTokens"],
            max_batch_tokens=engine["maxBatchTokens"],
            max_sequences=engine["maxSequences"],
            step=engine["stepMs"] * scale,
            prefill_token=engine["prefillTokenMs"] * scale,
            prefill_attention=engine["prefillAttentionMs"] * scale,
            decode_token=engine["decodeTokenMs"] * scale,
            decode_attention=engine["decodeAttentionMs"] * scale,
        )

    @property
    def pod_tokens(self) -> int:
        """What one pod's cache holds. vLLM keeps one block as a placeholder."""
        return (self.kv_blocks - 1) * self.block_tokens

    def prefill(self, start: int, end: int) -> float:
        return (end - start) * (self.prefill_token + self.prefill_attention * (end + start))

    def decode(self, context: int) -> float:
        return self.decode_token + self.decode_attention * context
