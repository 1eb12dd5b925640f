"""Streams chats to 8 simulated pods, of which one is killed, hung, put to sleep or made to refuse every few seconds."""

import argparse
import asyncio
import itertools
import json
import random
import sys
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field
from urllib.request import urlopen

from openai import AsyncOpenAI
from processes import free_port, running
from servers import answers, metric, wait_until

PODS = 8
CLIENTS = 48
QUESTIONS = 200
ANSWER_TOKENS = 24
FAULT_GAP_SECONDS = 3
# A hang outlasts the client's timeout, so that waiting for the pod is no way to pass.
FAULT_SECONDS = {"kill": 8, "hang": 30, "sleep": 8, "refuse": 8}
CLIENT_TIMEOUT_SECONDS = 25
GAUGES = ("llm_d_epp_inflight_requests", "llm_d_epp_inflight_tokens", "warmlane_open_streams", "warmlane_buffered_bytes")


@dataclass
class Results:
    outcomes: Counter[str] = field(default_factory=Counter)
    faults: int = 0
    seconds: list[float] = field(default_factory=list)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--warmlane", required=True)
    parser.add_argument("--smg")
    parser.add_argument("--requests", type=int, required=True)
    arguments = parser.parse_args()

    print("| Router | Requests | Faults | Failed | Wrong text, id or usage | Seconds, p50 / p99 / most |\n|---|---|---|---|---|---|")
    ours = run("Warmlane", arguments.warmlane, None, arguments.requests)
    if arguments.smg:
        run("smg", arguments.warmlane, arguments.smg, arguments.requests)
    if ours.outcomes["wrong"] or ours.outcomes["failed"] > arguments.requests // 1000:
        sys.exit("FAILED: an answer was wrong, or more than one request in a thousand failed.")


def run(name: str, warmlane: str, smg: str | None, requests: int) -> Results:
    """Each router gets a demo's pods of its own, and the same faults."""
    front, admin, metrics = (f"127.0.0.1:{free_port()}" for _ in range(3))
    with ExitStack() as servers:
        ports = [f"--http-port={port_of(front)}", f"--metrics-port={port_of(metrics)}", f"--admin-addr={admin}"]
        servers.enter_context(running(warmlane, "demo", f"--pods={PODS}", "--resume-streams", *ports))
        wait_until("the demo has ended its chat", lambda: has_ended_chat(f"http://{metrics}"))
        with urlopen(f"http://{admin}/api/v1/status") as status:
            pods = [f"http://{pod['address']}" for pod in json.load(status)["endpoints"]]
        if smg:
            front = f"127.0.0.1:{free_port()}"
            flags = ["--backend=vllm", "--policy=cache_aware", "--host=127.0.0.1", "--prometheus-host=127.0.0.1"]
            ports = [f"--port={port_of(front)}", f"--prometheus-port={free_port()}"]
            servers.enter_context(running(smg, "launch", *flags, *ports, "--worker-urls", *pods))
            wait_until("smg is ready", lambda: answers(f"http://{front}/readiness"))
        results = asyncio.run(play(f"http://{front}/v1", pods, requests))
        wait_until("every count is 0", lambda: all(metric(f"http://{metrics}", gauge) == 0 for gauge in GAUGES))
        with urlopen(f"http://{metrics}/metrics") as page:
            print(*(line for line in page.read().decode().splitlines(True) if line.startswith("warmlane_failed")), sep="", end="", file=sys.stderr)
    seconds = sorted(results.seconds)
    times = " / ".join(f"{seconds[round(share * (len(seconds) - 1))]:.1f}" for share in (0.5, 0.99, 1))
    print(f"| {name} | {requests} | {results.faults} | {results.outcomes['failed']} | {results.outcomes['wrong']} | {times} |", flush=True)
    return results


def port_of(address: str) -> str:
    return address.rsplit(":", 1)[1]


def has_ended_chat(metrics: str) -> bool:
    return answers(f"{metrics}/metrics") and metric(metrics, "warmlane_requests_ended_total") >= 9


def question(number: int) -> dict:
    content = f"Tell me about harbour {number % QUESTIONS}."
    return {"model": "sim", "messages": [{"role": "user", "content": content}], "max_tokens": ANSWER_TOKENS, "extra_body": {"ignore_eos": True}}


async def play(url: str, pods: list[str], requests: int) -> Results:
    # Every pod gives the same answer to a question, so one of them says what is right.
    direct = AsyncOpenAI(base_url=f"{pods[0]}/v1", api_key="unused")
    replies = await asyncio.gather(*(direct.chat.completions.create(**question(number)) for number in range(QUESTIONS)))
    expected = [(reply.choices[0].message.content, reply.usage.prompt_tokens, ANSWER_TOKENS, 1) for reply in replies]
    client = AsyncOpenAI(base_url=url, api_key="unused", max_retries=0, timeout=CLIENT_TIMEOUT_SECONDS)
    results, numbers = Results(), iter(range(requests))

    async def ask_all() -> None:
        for number in numbers:
            start = time.monotonic()
            try:
                outcome = "right" if await ask(client, number) == expected[number % QUESTIONS] else "wrong"
            # A stream that breaks raises an error of the client's HTTP library, which it does not wrap.
            except Exception:
                outcome = "failed"
            results.outcomes[outcome] += 1
            results.seconds.append(time.monotonic() - start)

    faults = asyncio.create_task(inject_faults(pods, results))
    await asyncio.gather(*(ask_all() for _ in range(CLIENTS)))
    if faults.done():
        faults.result()
    faults.cancel()
    await asyncio.gather(direct.close(), client.close())
    return results


async def ask(client: AsyncOpenAI, number: int) -> tuple[str, int, int, int]:
    """The answer's text, its prompt and answer tokens, and how many ids it had."""
    stream = await client.chat.completions.create(**question(number), user=str(number), stream=True, stream_options={"include_usage": True})
    chunks = [chunk async for chunk in stream]
    text = "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)
    usage = chunks[-1].usage if chunks else None
    tokens = (usage.prompt_tokens, usage.completion_tokens) if usage else (0, 0)
    return text, *tokens, len({chunk.id for chunk in chunks})


async def inject_faults(pods: list[str], results: Results) -> None:
    chance, recovered_at = random.Random(1), dict.fromkeys(pods, 0)
    for now, (fault, seconds) in zip(itertools.count(step=FAULT_GAP_SECONDS), itertools.cycle(FAULT_SECONDS.items())):
        await asyncio.sleep(FAULT_GAP_SECONDS)
        pod = chance.choice([pod for pod in pods if recovered_at[pod] <= now])
        recovered_at[pod] = now + seconds + 1
        try:
            await asyncio.to_thread(urlopen, f"{pod}/sim/{fault}/{seconds}", b"")
        except OSError:
            # A pod may die before it has answered.
            if fault != "kill":
                raise
        results.faults += 1


if __name__ == "__main__":
    main()
