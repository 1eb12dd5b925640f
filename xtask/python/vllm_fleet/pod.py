"""Serves an engine on loopback: streamed chats, and vLLM's metrics."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

from aiohttp import web

from . import tokens
from .engine import Engine, Job
from .fleet import MODEL

MAX_BODY_BYTES = 64 << 20


@asynccontextmanager
async def serving(engine: Engine) -> AsyncIterator[str]:
    """Gives the pod's address."""
    app = web.Application(client_max_size=MAX_BODY_BYTES)
    app.add_routes([web.post("/v1/chat/completions", partial(chat, engine)), web.get("/metrics", partial(metrics, engine))])
    runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        # The group ends the run if the engine fails.
        async with asyncio.TaskGroup() as group:
            stepping = group.create_task(engine.run())
            yield f"127.0.0.1:{runner.addresses[0][1]}"
            stepping.cancel()
    finally:
        await runner.cleanup()


async def chat(engine: Engine, request: web.Request) -> web.StreamResponse:
    body = await request.json()
    prompt = tokens.encode_chat(body["messages"])
    if len(prompt) + body["max_tokens"] > engine.fleet.pod_tokens:
        raise web.HTTPBadRequest(text="The request is longer than the cache.")
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    with engine.submit(prompt, body["max_tokens"]) as job, suppress(ConnectionResetError):
        await response.prepare(request)
        async for fields in chunks(job):
            chunk = {"id": job.request.request_id, "object": "chat.completion.chunk", "model": MODEL, **fields}
            await response.write(f"data: {json.dumps(chunk)}\n\n".encode())
        await response.write_eof(b"data: [DONE]\n\n")
    return response


async def chunks(job: Job) -> AsyncIterator[dict[str, object]]:
    output = await job.outputs.get()
    cached = output.prefill_stats.num_cached_tokens
    yield choice({"role": "assistant", "content": ""})
    while not output.finished:
        yield choice({"content": tokens.decode(output.new_token_ids)})
        output = await job.outputs.get()
    yield choice({"content": tokens.decode(output.new_token_ids)}, str(output.finish_reason))
    usage = {
        "prompt_tokens": job.request.num_prompt_tokens,
        "completion_tokens": job.request.num_output_tokens,
        "total_tokens": job.request.num_tokens,
        "prompt_tokens_details": {"cached_tokens": cached},
    }
    yield {"choices": [], "usage": usage}


def choice(delta: dict[str, str], finish_reason: str | None = None) -> dict[str, object]:
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


async def metrics(engine: Engine, _: web.Request) -> web.Response:
    stats, fleet = engine.stats, engine.fleet
    model = f'engine="0",model_name="{MODEL}"'
    cache = f'block_size="{fleet.block_tokens}",enable_prefix_caching="True",engine="0",num_gpu_blocks="{fleet.kv_blocks}"'
    series = [
        ("num_requests_running", "gauge", model, stats.running),
        ("num_requests_waiting", "gauge", model, stats.waiting),
        ("kv_cache_usage_perc", "gauge", model, stats.kv_usage),
        ("cache_config_info", "gauge", cache, 1),
        ("prompt_tokens_total", "counter", model, stats.prompt_tokens),
        ("generation_tokens_total", "counter", model, stats.generation_tokens),
        ("num_preemptions_total", "counter", model, stats.preemptions),
    ]
    lines = (f"# TYPE vllm:{name} {kind}\nvllm:{name}{{{labels}}} {float(value)}\n" for name, kind, labels, value in series)
    return web.Response(text="".join(lines))
