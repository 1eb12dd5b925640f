"""Steps vLLM's scheduler in real time, and sleeps where a model would run."""

import asyncio
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from vllm.v1.engine import EngineCoreOutput
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.request import Request, RequestStatus

from . import tokens
from .scheduler import Vllm


@dataclass
class Job:
    request: Request
    answer: Iterator[int]
    outputs: asyncio.Queue[EngineCoreOutput] = field(default_factory=asyncio.Queue)


@dataclass
class Stats:
    """As in vLLM, they change only when a step ends."""

    running: int = 0
    waiting: int = 0
    kv_usage: float = 0
    prompt_tokens: int = 0
    generation_tokens: int = 0
    preemptions: int = 0
    # The seconds by which each step ended after it was due.
    lateness: list[float] = field(default_factory=list)


class Engine:
    def __init__(self, vllm: Vllm) -> None:
        self.fleet = vllm.fleet
        self.stats = Stats()
        self._vllm = vllm
        self._scheduler = vllm.scheduler()
        self._jobs: dict[str, Job] = {}
        self._has_arrival = asyncio.Event()

    @contextmanager
    def submit(self, prompt: list[int], max_tokens: int) -> Iterator[Job]:
        """Leaving the block aborts the request if it has not finished."""
        name = f"chatcmpl-{uuid.uuid4().hex}"
        job = self._jobs[name] = Job(self._vllm.request(name, prompt, max_tokens), tokens.answer_to(prompt))
        self._scheduler.add_request(job.request)
        self._has_arrival.set()
        try:
            yield job
        finally:
            self._scheduler.finish_requests(name, RequestStatus.FINISHED_ABORTED)
            del self._jobs[name]

    async def run(self) -> None:
        while True:
            await self._has_arrival.wait()
            # Each step starts when the last was due, so that the timer's error does not add up.
            due = time.monotonic()
            while self._scheduler.has_requests():
                due = await self._step(due)
            self._has_arrival.clear()

    async def _step(self, start: float) -> float:
        """Returns when the step was due to end."""
        plan = self._scheduler.schedule()
        batch = [(self._jobs[name], count) for name, count in plan.num_scheduled_tokens.items()]
        due = start + (self.fleet.step if batch else 0) + sum(self._cost(job.request, count) for job, count in batch)
        sampled = [[] if job.request.is_prefill_chunk else [next(job.answer)] for job, _ in batch]
        await asyncio.sleep(due - time.monotonic())

        names = list(plan.num_scheduled_tokens)
        result = ModelRunnerOutput(names, {name: index for index, name in enumerate(names)}, sampled)
        for client in self._scheduler.update_from_output(plan, result).values():
            for output in client.outputs:
                self._deliver(output)
        self.stats.running, self.stats.waiting = self._scheduler.get_request_counts()
        self.stats.kv_usage = self._scheduler.get_kv_cache_usage()
        self.stats.preemptions += len(plan.preempted_req_ids or ())
        self.stats.lateness.append(max(0, time.monotonic() - due))
        return due

    def _cost(self, request: Request, count: int) -> float:
        # The scheduler has already counted this step's tokens as computed.
        end = request.num_computed_tokens
        if count == 1 and end > request.num_prompt_tokens:
            return self.fleet.decode(end - 1)
        return self.fleet.prefill(end - count, end)

    def _deliver(self, output: EngineCoreOutput) -> None:
        if output.prefill_stats:
            self.stats.prompt_tokens += output.prefill_stats.num_prompt_tokens
        self.stats.generation_tokens += len(output.new_token_ids)
        self._jobs[output.request_id].outputs.put_nowait(output)
