"""A tokenizer in which a token's id is its four bytes, so that an answer sent back has the tokens that were generated."""

import random
import string
import zlib
from array import array
from collections.abc import Iterator
from typing import TypedDict

TOKEN_BYTES = 4


class Message(TypedDict):
    role: str
    content: str


def encode_chat(messages: list[Message]) -> list[int]:
    """The prompt ends with the role of the answer, as the next turn's does at that place."""
    parts = [part for message in messages for part in (message["role"], message["content"])]
    return [token for part in (*parts, "assistant") for token in encode(part)]


def encode(text: str) -> list[int]:
    data = text.encode()
    return array("I", data + bytes(-len(data) % TOKEN_BYTES)).tolist()


def decode(tokens: list[int]) -> str:
    return array("I", tokens).tobytes().decode()


def answer_to(prompt: list[int]) -> Iterator[int]:
    """Endless words, which depend only on the prompt."""
    chance = random.Random(zlib.crc32(array("I", prompt)))
    while True:
        yield from encode(" " + "".join(chance.choices(string.ascii_lowercase, k=TOKEN_BYTES - 1)))


def random_text(chance: random.Random, tokens: int) -> str:
    return chance.randbytes(tokens * TOKEN_BYTES // 2).hex()
