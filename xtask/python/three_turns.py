"""Holds three-turn chats through Warmlane, and checks its prediction of each turn's cached tokens."""

import argparse
import json
import sys
import urllib.request
from typing import Any

from servers import answers, metric, wait_until

# Each chat's topic and cache_salt. The last two differ only in their salt.
CHATS = (("volcanoes", None), ("bread", None), ("sailing", None), ("sailing", "tenant"))
QUESTIONS = ("Write a long story about {}.", "Go on with the story.", "How does the story end?")
ANSWER_TOKENS = 64
Message = dict[str, str]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gateway", required=True, help="the URL of Warmlane's HTTP listener")
    parser.add_argument("--warmlane", required=True, help="the URL of its metrics port")
    parser.add_argument("--server", required=True, help="the URL of vLLM")
    arguments = parser.parse_args()

    def read(name: str) -> int:
        return int(metric(arguments.warmlane, name))

    wait_until("vLLM answers", lambda: answers(f"{arguments.server}/health"))
    # Warmlane never sees this request. Its events show that vLLM is connected.
    ask(arguments.server, [{"role": "user", "content": QUESTIONS[0].format(CHATS[0][0])}], None)
    wait_until("events arrive", lambda: read("llm_d_epp_kv_cache_index_admissions_total") > 0)

    print(f"{'chat':<16}{'turn':>6}{'prompt':>8}{'predicted':>11}{'reported':>10}")
    chats: dict[tuple[str, str | None], list[Message]] = {chat: [] for chat in CHATS}
    wrong = 0
    for number, question in enumerate(QUESTIONS, 1):
        # Every other round runs backwards, so that some chats are still cached and others are not.
        for topic, salt in CHATS if number % 2 else reversed(CHATS):
            messages = chats[topic, salt]
            messages.append({"role": "user", "content": question.format(topic)})
            before = read("warmlane_kv_predicted_tokens_total")
            response = ask(arguments.gateway, messages, salt)
            wait_until("the request has ended", lambda: read("llm_d_epp_inflight_requests") == 0)
            messages.append({"role": "assistant", "content": response["choices"][0]["message"]["content"]})

            usage, predicted = response["usage"], read("warmlane_kv_predicted_tokens_total") - before
            reported = (usage["prompt_tokens_details"] or {}).get("cached_tokens", 0)
            wrong += predicted != reported
            name = f"{topic}, salted" if salt else topic
            print(f"{name:<16}{number:>6}{usage['prompt_tokens']:>8}{predicted:>11}{reported:>10}", flush=True)

    evicted = read("llm_d_epp_kv_cache_index_evictions_total")
    if wrong or not evicted or not read("warmlane_kv_predicted_tokens_total"):
        sys.exit(f"\nFAILED: {wrong} predictions were wrong, and {evicted} blocks were evicted.")
    print(f"\nEvery prediction was right, while vLLM evicted {evicted} blocks.")


def ask(url: str, messages: list[Message], salt: str | None) -> dict[str, Any]:
    body = {"model": "chat", "messages": messages, "max_tokens": ANSWER_TOKENS, "temperature": 0, "cache_salt": salt}
    headers = {"content-type": "application/json"}
    request = urllib.request.Request(f"{url}/v1/chat/completions", json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request, timeout=300) as response:
        return json.load(response)


if __name__ == "__main__":
    main()
