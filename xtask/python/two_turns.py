"""Holds two-turn chats through a gateway, and checks that each second turn found its first answer cached."""

import argparse
import sys
from dataclasses import dataclass

from openai import OpenAI
from openai.types.chat import ChatCompletionMessageParam as Message
from servers import answers, metric, wait_until

# Each question is far shorter than the router's 256-byte block, so only its answer can lead a second turn back.
# A router that guessed between two servers would get all of them right once in 256 runs.
TOPICS = ("volcanoes", "bread", "sailing", "bees", "chess", "glaciers", "violins", "railways")
ANSWER_TOKENS = 128
FOLLOW_UP_TOKENS = 8
COLUMNS = ("chat", "turn", "server", "prompt tokens", "cached tokens", "answer tokens")


@dataclass(frozen=True)
class Turn:
    """One answer, with the usage that its server reported."""

    server: int
    text: str
    prompt_tokens: int
    cached_tokens: int
    answer_tokens: int


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gateway", required=True, help="the URL of Envoy")
    parser.add_argument("--warmlane", required=True, help="the URL of Warmlane's metrics port")
    parser.add_argument("--servers", required=True, nargs="+", help="the URLs of the llama.cpp servers")
    arguments = parser.parse_args()

    for url in [*(f"{server}/health" for server in arguments.servers), f"{arguments.gateway}/v1/models"]:
        wait_until(f"{url} answers", lambda url=url: answers(url))

    client = OpenAI(base_url=f"{arguments.gateway}/v1", api_key="unused", max_retries=0)
    first, second = hold_chats(client, arguments.servers)

    missed = [topic for topic in TOPICS if second[topic].cached_tokens <= first[topic].prompt_tokens]
    if missed:
        sys.exit(f"\nFAILED: the first answer was not cached for {', '.join(missed)}.")
    print(f"\nAll {len(TOPICS)} second turns had more tokens cached than their first turn's whole prompt.")

    if len({turn.server for turn in first.values()}) == len(arguments.servers):
        print("Every server was used.")
    else:
        print("A server went unused, which is chance: idle servers tie on a new chat. Run again for a real test.")

    running = "llm_d_epp_request_running"
    wait_until(f"{running} is 0", lambda: metric(arguments.warmlane, running) == 0)
    print(f"{running} is back to 0.")


def hold_chats(client: OpenAI, servers: list[str]) -> tuple[dict[str, Turn], dict[str, Turn]]:
    """Plays every first turn and then every second."""
    chats: dict[str, list[Message]] = {topic: [] for topic in TOPICS}

    def play(topic: str, number: int, question: str, tokens: int) -> Turn:
        chats[topic].append({"role": "user", "content": question})
        turn = ask(client, servers, chats[topic], tokens)
        chats[topic].append({"role": "assistant", "content": turn.text})
        print_row(topic, number, turn.server, turn.prompt_tokens, turn.cached_tokens, turn.answer_tokens)
        return turn

    print_row(*COLUMNS)
    first = {topic: play(topic, 1, f"Write a long essay about {topic}.", ANSWER_TOKENS) for topic in TOPICS}
    # In this order a router cannot pass by taking turns among the servers, nor by staying with the last one.
    by_server = sorted(TOPICS, key=lambda topic: first[topic].server)
    second = {topic: play(topic, 2, "Sum that up.", FOLLOW_UP_TOKENS) for topic in by_server}
    return first, second


def ask(client: OpenAI, servers: list[str], messages: list[Message], tokens: int) -> Turn:
    """Streams an answer of `tokens` tokens. The servers' own counters tell which of them gave it."""

    def prompt_tokens_read() -> list[float]:
        return [metric(server, "llamacpp:prompt_tokens_total") for server in servers]

    before = prompt_tokens_read()
    chunks = list(
        client.chat.completions.create(
            model="chat",
            messages=messages,
            max_tokens=tokens,
            temperature=0,
            stream=True,
            stream_options={"include_usage": True},
            extra_body={"ignore_eos": True},
        )
    )
    served = [number for number, (old, new) in enumerate(zip(before, prompt_tokens_read()), 1) if new > old]
    if len(served) != 1:
        sys.exit(f"FAILED: {len(served)} servers worked on one request.")
    usage = chunks[-1].usage
    if usage is None or usage.prompt_tokens_details is None:
        sys.exit("FAILED: the stream ended without a count of cached tokens. Is llama-server too old to send one?")
    return Turn(
        server=served[0],
        text="".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices),
        prompt_tokens=usage.prompt_tokens,
        cached_tokens=usage.prompt_tokens_details.cached_tokens or 0,
        answer_tokens=usage.completion_tokens,
    )


def print_row(*cells: object) -> None:
    numbers = (f"{cell:>{len(title)}}" for cell, title in zip(cells[1:], COLUMNS[1:]))
    print(f"{cells[0]:<10}", *numbers, sep="  ", flush=True)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
