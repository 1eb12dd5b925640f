"""Prints runs as Markdown tables."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from statistics import fmean

from .client import Call


@dataclass(frozen=True)
class Run:
    profile: str
    calls: list[Call]
    preemptions: int
    lateness: list[float]

    @property
    def waits(self) -> list[float]:
        return [call.wait for call in self.calls]

    @property
    def hit_rate(self) -> float:
        return sum(call.cached_tokens for call in self.calls) / max(1, sum(call.prompt_tokens for call in self.calls))


Columns = dict[str, Callable[[Run], object]]

FIRST: Columns = {
    "Profile": lambda run: f"`{run.profile}`",
    "Finished": lambda run: sum(call.finished for call in run.calls),
    "Failed": lambda run: sum(call.failed for call in run.calls),
    "Open at the end": lambda run: sum(not (call.finished or call.failed) for call in run.calls),
    "Hit rate": lambda run: f"{run.hit_rate:.3f}",
    "Mean TTFT": lambda run: milliseconds(mean(run.waits)),
    "p90 TTFT": lambda run: milliseconds(quantile(run.waits, 0.9)),
}
LAST: Columns = {
    "Preemptions": lambda run: run.preemptions,
    "Steps late by, p50 / p99 / most": lambda run: " / ".join(milliseconds(quantile(run.lateness, share)) for share in (0.5, 0.99, 1)),
}
AGENTS: Columns = {**FIRST, "Longest wait": lambda run: milliseconds(quantile(run.waits, 1)), **LAST}
ARRIVALS: Columns = {
    **FIRST,
    "p99 TTFT": lambda run: milliseconds(quantile(run.waits, 0.99)),
    "Mean end-to-end": lambda run: milliseconds(mean([call.duration for call in run.calls])),
    **LAST,
}


def print_head(title: str, columns: Columns) -> None:
    print(f"\n{title}:\n")
    print_cells(columns)
    print_cells("---" for _ in columns)


def print_row(run: Run, columns: Columns) -> None:
    print_cells(cell(run) for cell in columns.values())


def print_cells(cells: Iterable[object]) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def mean(values: list[float]) -> float:
    return fmean(values) if values else math.nan


def quantile(values: list[float], share: float) -> float:
    return sorted(values)[round(share * (len(values) - 1))] if values else math.nan


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:.0f}"
