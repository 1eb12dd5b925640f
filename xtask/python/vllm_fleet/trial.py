"""Plays one workload through one profile, to fresh pods."""

import asyncio
import gc
import subprocess
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from processes import free_port, running
from servers import answers, metric, wait_until

from .client import Client, connect
from .engine import Engine
from .pod import serving
from .report import Run
from .scheduler import Vllm


async def trial(vllm: Vllm, warmlane: str, profile: Path, play: Callable[[Client], Awaitable[None]]) -> Run:
    engines = [Engine(vllm) for _ in range(vllm.fleet.pods)]
    # A collection that visited all of vLLM's modules would hold up every pod.
    gc.collect()
    gc.freeze()
    async with AsyncExitStack() as stack:
        pods = [await stack.enter_async_context(serving(engine)) for engine in engines]
        url = await stack.enter_async_context(routing(warmlane, profile, pods))
        client = Client(await stack.enter_async_context(connect(url)))
        await play(client)
    lateness = [seconds for engine in engines for seconds in engine.stats.lateness]
    return Run(profile.stem, client.calls, sum(engine.stats.preemptions for engine in engines), lateness)


@asynccontextmanager
async def routing(warmlane: str, profile: Path, pods: list[str]) -> AsyncIterator[str]:
    """Gives the URL of a Warmlane that has scraped every pod."""
    http, metrics = free_port(), free_port()
    ports = [f"--http-port={http}", f"--metrics-port={metrics}", "--grpc-port=0", "--grpc-health-port=0", "--admin-addr=off"]
    with running(warmlane, f"--profile={profile}", f"--endpoints={','.join(pods)}", "--bind=127.0.0.1", *ports) as router:
        # The pods answer its scrapes on this thread.
        await asyncio.to_thread(wait_for_scrapes, router, f"http://127.0.0.1:{metrics}", len(pods))
        yield f"http://127.0.0.1:{http}"
        if router.poll() is not None:
            raise RuntimeError(f"Warmlane ended during the run, with status {router.returncode}")


def wait_for_scrapes(router: subprocess.Popen[bytes], url: str, pods: int) -> None:
    wait_until(
        "Warmlane has scraped every pod",
        lambda: router.poll() is not None or (answers(f"{url}/metrics") and metric(url, "llm_d_epp_ready_endpoints") == pods),
    )
    if router.poll() is not None:
        raise RuntimeError(f"Warmlane ended at its start, with status {router.returncode}")
