"""Streams chats, and records how each went."""

import json
import time
from dataclasses import dataclass

import aiohttp

from .fleet import MODEL
from .tokens import Message


@dataclass
class Call:
    """Times are seconds from the send. A call that got no token counts all of its time as its wait."""

    wait: float = 0
    duration: float = 0
    answer: str = ""
    prompt_tokens: int = 0
    cached_tokens: int = 0
    finished: bool = False
    failed: bool = False


class Client:
    def __init__(self, session: aiohttp.ClientSession) -> None:
        self.calls: list[Call] = []
        self._session = session

    async def ask(self, messages: list[Message], max_tokens: int) -> Call:
        """The call is recorded even if it is cancelled."""
        body = {"model": MODEL, "messages": messages, "max_tokens": max_tokens, "stream": True, "stream_options": {"include_usage": True}}
        call, sent = Call(), time.monotonic()
        try:
            async with self._session.post("/v1/chat/completions", json=body, raise_for_status=True) as response:
                async for line in response.content:
                    if line.startswith(b"data: {"):
                        note(call, json.loads(line.removeprefix(b"data: ")), time.monotonic() - sent)
            call.failed = not call.finished
        except aiohttp.ClientError:
            call.failed = not call.finished
        finally:
            call.duration = time.monotonic() - sent
            if not call.answer:
                call.wait = call.duration
            self.calls.append(call)
        return call


def connect(url: str) -> aiohttp.ClientSession:
    """It has no limits, since they would hide a queue."""
    return aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout())


def note(call: Call, chunk: dict, elapsed: float) -> None:
    for choice in chunk.get("choices", ()):
        if not call.answer:
            call.wait = elapsed
        call.answer += choice["delta"].get("content", "")
    if usage := chunk.get("usage"):
        call.prompt_tokens = usage["prompt_tokens"]
        call.cached_tokens = usage["prompt_tokens_details"]["cached_tokens"]
        call.finished = True
