"""Kills a llama.cpp server in mid-answer, and checks that the stream goes on at another as one answer."""

import argparse
import json
import sys
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from urllib.request import urlopen

from openai import OpenAI
from processes import free_port, running
from servers import answers, wait_until

ANSWER_TOKENS = 48
# The API, the prompt, and the number of events after which the server dies.
CASES = (
    ("chat", "Write a long essay about volcanoes.", 9),
    ("chat", "List five rivers, each with a sentence about it.", 20),
    ("completions", "The history of bread begins", 14),
)


@dataclass(frozen=True)
class Answer:
    text: str
    ids: int
    prompt_tokens: int
    answer_tokens: int


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag in ("--warmlane", "--llama", "--model"):
        parser.add_argument(flag, required=True)
    arguments = parser.parse_args()
    if not all([check(arguments, *case) for case in CASES]):
        sys.exit("FAILED: a resumed answer differs from the one that was not cut.")
    print(f"All {len(CASES)} resumed answers equal the uncut ones, with one id and the same usage.")


def check(arguments: argparse.Namespace, api: str, prompt: str, cut_after: int) -> bool:
    ports, front, admin = [free_port(), free_port()], free_port(), free_port()
    with ExitStack() as stack:
        flags = ["--model", arguments.model, "--host", "127.0.0.1", "--metrics", "--ctx-size", "2048", "--parallel", "1", "--threads", "1"]
        servers = {f"127.0.0.1:{port}": stack.enter_context(running(arguments.llama, *flags, "--port", str(port))) for port in ports}
        for address in servers:
            wait_until(f"{address} answers", lambda address=address: answers(f"http://{address}/health"))
        flags = ["--bind=127.0.0.1", "--grpc-port=0", "--grpc-health-port=0", "--metrics-port=0", f"--admin-addr=127.0.0.1:{admin}"]
        stack.enter_context(running(arguments.warmlane, "--resume-streams", f"--endpoints={','.join(servers)}", f"--http-port={front}", *flags))
        wait_until("Warmlane answers", lambda: answers(f"http://127.0.0.1:{front}/v1/models"))

        def kill_the_busy_server(events: int) -> None:
            if events == cut_after:
                with urlopen(f"http://127.0.0.1:{admin}/api/v1/status") as status:
                    [busy] = [pod["address"] for pod in json.load(status)["endpoints"] if pod["in_flight"]]
                servers[busy].kill()

        whole = ask(ports[0], api, prompt, lambda _: None)
        resumed = ask(front, api, prompt, kill_the_busy_server)
        was_cut = any(server.poll() is not None for server in servers.values())
    print(f"{api}, cut after {cut_after} events:\n  uncut   {whole}\n  resumed {resumed}", flush=True)
    return was_cut and resumed == whole


def ask(port: int, api: str, prompt: str, on_event: Callable[[int], None]) -> Answer:
    client = OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="unused", max_retries=0)
    options = {"model": "chat", "max_tokens": ANSWER_TOKENS, "temperature": 0, "stream": True, "stream_options": {"include_usage": True}}
    if api == "chat":
        stream = client.chat.completions.create(messages=[{"role": "user", "content": prompt}], **options)
    else:
        warnings.simplefilter("ignore", DeprecationWarning)
        stream = client.completions.create(prompt=prompt, **options)
    chunks = []
    for chunk in stream:
        chunks.append(chunk)
        on_event(len(chunks))
    choices = [choice for chunk in chunks for choice in chunk.choices]
    text = "".join((choice.delta.content if api == "chat" else choice.text) or "" for choice in choices)
    usage = chunks[-1].usage
    return Answer(text, len({chunk.id for chunk in chunks}), usage.prompt_tokens, usage.completion_tokens)


if __name__ == "__main__":
    main()
