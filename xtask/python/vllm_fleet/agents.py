"""A closed loop: each agent sends its growing context, reads the answer, thinks, and sends again."""

import asyncio
import itertools
import random
from contextlib import suppress
from dataclasses import dataclass

from .client import Client
from .fleet import Fleet
from .tokens import Message, random_text

TURNS = 24
TASK_TOKENS = (2000, 5000)
TOOL_TOKENS = (100, 600)
ANSWER_TOKENS = (20, 60)
# Before the slowdown.
MEAN_THINK_SECONDS = 0.2

MEAN_TURN_TOKENS = (sum(TOOL_TOKENS) + sum(ANSWER_TOKENS)) // 2
MEAN_CONTEXT_TOKENS = (sum(TASK_TOKENS) + (TURNS - 1) * MEAN_TURN_TOKENS) // 2


@dataclass(frozen=True)
class Agents:
    fleet: Fleet
    seconds: float
    seed: int
    # All contexts together, as a multiple of the fleet's caches.
    contexts: float

    @property
    def count(self) -> int:
        return max(1, round(self.contexts * self.fleet.pods * self.fleet.pod_tokens / MEAN_CONTEXT_TOKENS))

    def __str__(self) -> str:
        return f"{self.count} agents for {self.seconds:g} s, whose contexts total {self.contexts:g} times the caches"

    async def play(self, client: Client) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(self.seconds), asyncio.TaskGroup() as group:
                for seat in range(self.count):
                    group.create_task(self._fill_seat(client, seat))

    async def _fill_seat(self, client: Client, seat: int) -> None:
        for number in itertools.count():
            # The first agents are spread over the turns, so that the total of the contexts is steady from the start.
            first_turn = seat * TURNS // self.count if number == 0 else 0
            await self._run_agent(client, random.Random(f"{self.seed} {seat} {number}"), first_turn)

    async def _run_agent(self, client: Client, chance: random.Random, first_turn: int) -> None:
        task = random_text(chance, chance.randint(*TASK_TOKENS) + first_turn * MEAN_TURN_TOKENS)
        messages = [Message(role="user", content=task)]
        for _ in range(first_turn, TURNS):
            think = chance.expovariate(1 / MEAN_THINK_SECONDS) * self.fleet.slowdown
            answer_tokens = chance.randint(*ANSWER_TOKENS)
            await asyncio.sleep(think)
            while (call := await client.ask(messages, answer_tokens)).failed:
                await asyncio.sleep(MEAN_THINK_SECONDS * self.fleet.slowdown)
            messages.append(Message(role="assistant", content=call.answer))
            messages.append(Message(role="user", content=random_text(chance, chance.randint(*TOOL_TOKENS))))
