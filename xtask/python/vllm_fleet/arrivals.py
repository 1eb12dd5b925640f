"""An open loop: questions on documents of heavy-tailed length arrive at random times."""

import asyncio
import math
import random
import time
from contextlib import suppress
from dataclasses import dataclass

from .client import Client
from .fleet import Fleet
from .tokens import TOKEN_BYTES, Message, random_text

# Lengths are log-normal.
MEDIAN_DOCUMENT_TOKENS = 1800
DOCUMENT_SIGMA = 1.2
MAX_DOCUMENT_TOKENS = 32_000
QUESTION_TOKENS = 50
ANSWER_TOKENS = (20, 60)
# This share of the questions are on the document of one of the latest few.
REUSE_SHARE = 0.2
REUSE_WINDOW = 16
DRAIN_SECONDS = 30


@dataclass(frozen=True)
class Question:
    document: str
    text: str
    answer_tokens: int
    reuses: bool


class Arrivals:
    def __init__(self, fleet: Fleet, seconds: float, seed: int, load: float) -> None:
        self._seconds, self._load = seconds, load
        chance = random.Random(seed)
        # With a heavy tail, a fixed rate would give each seed another load. So this draws a fixed amount of work.
        self._questions: list[Question] = []
        work = 0.0
        while work < load * fleet.pods * seconds:
            self._questions.append(draw(chance, self._questions[-REUSE_WINDOW:]))
            work += least_work(fleet, self._questions[-1])
        # Poisson arrivals of a known number are uniform in time.
        self._times = sorted(chance.uniform(0, seconds) for _ in self._questions)

    def __str__(self) -> str:
        return f"{len(self._questions)} Poisson arrivals in {self._seconds:g} s, at {self._load:.0%} of the fleet's capacity"

    async def play(self, client: Client) -> None:
        start = time.monotonic()
        with suppress(TimeoutError):
            async with asyncio.timeout(self._seconds + DRAIN_SECONDS), asyncio.TaskGroup() as group:
                for at, question in zip(self._times, self._questions):
                    await asyncio.sleep(start + at - time.monotonic())
                    group.create_task(client.ask([Message(role="user", content=question.document + question.text)], question.answer_tokens))


def draw(chance: random.Random, latest: list[Question]) -> Question:
    reuses = bool(latest) and chance.random() < REUSE_SHARE
    if reuses:
        document = chance.choice(latest).document
    else:
        length = chance.lognormvariate(math.log(MEDIAN_DOCUMENT_TOKENS), DOCUMENT_SIGMA)
        document = random_text(chance, min(round(length), MAX_DOCUMENT_TOKENS))
    return Question(document, random_text(chance, QUESTION_TOKENS), chance.randint(*ANSWER_TOKENS), reuses)


def least_work(fleet: Fleet, question: Question) -> float:
    """The seconds of a pod that it takes if its reuse hits, and it shares each step with a full cache of others."""
    document = len(question.document) // TOKEN_BYTES
    prompt = document + QUESTION_TOKENS
    prefill = fleet.prefill(document if question.reuses else 0, prompt)
    return prefill + question.answer_tokens * (fleet.decode(prompt) + fleet.step * prompt / fleet.pod_tokens)
