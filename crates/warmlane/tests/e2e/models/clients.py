"""For each line of model names: waits until both clients list those, uses each, and prints "ok"."""

import sys
import time

import anthropic
import openai

url, key = sys.argv[1:]
first = openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0)
second = anthropic.Anthropic(base_url=url, api_key=key, max_retries=0)
messages = [{"role": "user", "content": "Hello"}]


def chat(model):
    whole = first.chat.completions.create(model=model, messages=messages)
    stream = first.chat.completions.create(model=model, messages=messages, stream=True)
    message = second.messages.create(model=model, messages=messages, max_tokens=8)
    streamed = "".join(chunk.choices[0].delta.content for chunk in stream)
    assert [whole.choices[0].message.content, streamed, message.content[0].text] == [model] * 3


def refusal(error, call):
    try:
        call()
    except error as raised:
        return str(raised)
    raise AssertionError(f"there was no {error}")


for line in sys.stdin:
    names = line.split()
    # The pods change meanwhile, and this model has one all along.
    while [model.id for model in first.models.list()] != names:
        chat("large")
        time.sleep(0.01)
    assert [model.id for model in second.models.list()] == names
    assert first.models.retrieve("large").id == second.models.retrieve("large").display_name == "large"
    for name in names[1:]:
        chat(name)
    assert first.embeddings.create(model="embed", input="Hello").model == "embed"
    assert "typo" in refusal(openai.NotFoundError, lambda: chat("typo"))
    assert "typo" in refusal(anthropic.NotFoundError, lambda: second.messages.create(model="typo", messages=messages, max_tokens=8))
    if "small" not in names:
        assert "503" in refusal(openai.InternalServerError, lambda: chat("small"))
    refusal(anthropic.AuthenticationError, second.with_options(api_key="wrong").models.list)
    print("ok", flush=True)
