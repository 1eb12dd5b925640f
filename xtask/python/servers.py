"""Waits for servers, and reads their metrics."""

import sys
import time
import urllib.request
from collections.abc import Callable

PATIENCE_SECONDS = 300


def metric(base_url: str, name: str) -> float:
    """The sum of a metric's series, of which there must be at least one."""
    lines = get(f"{base_url}/metrics").splitlines()
    values = [float(line.rsplit(" ", 1)[1]) for line in lines if line.startswith((f"{name} ", f"{name}{{"))]
    if not values:
        sys.exit(f"FAILED: {base_url}/metrics has no {name}.")
    return sum(values)


def wait_until(description: str, condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"FAILED: gave up waiting until {description}.")
        time.sleep(0.1)


def answers(url: str) -> bool:
    try:
        get(url)
    except OSError:
        return False
    return True


def get(url: str) -> str:
    with urllib.request.urlopen(url, timeout=PATIENCE_SECONDS) as response:
        return response.read().decode()
