"""Measuring, and the rows that it ends in."""

import os
import re
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import NamedTuple, TypeVar

T = TypeVar("T")


class Row(NamedTuple):
    """One line of the results: our figure and another from the same run.

    The target is for ours divided by the other.
    """

    work: str
    unit: str
    ours: float
    other: float
    at_most: float | None = None
    at_least: float | None = None

    @property
    def ratio(self) -> float:
        return self.ours / self.other

    @property
    def is_met(self) -> bool:
        return (
            (self.at_least or 0)
            <= self.ratio
            <= (self.ratio if self.at_most is None else self.at_most)
        )

    def cells(self) -> list[str]:
        figures = (f"{_rounded(figure)} {self.unit}" for figure in (self.ours, self.other))
        return [self.work, *figures, _rounded(self.ratio), self._verdict()]

    def _verdict(self) -> str:
        if self.at_most is None and self.at_least is None:
            return "none"
        target = f">= {self.at_least:g}" if self.at_most is None else f"<= {self.at_most:g}"
        return f"{target} {'met' if self.is_met else 'MISSED'}"


def table(headers: list[str], rows: list[Row]) -> str:
    """In reStructuredText, as the docs have it."""
    lines = [headers, *(row.cells() for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    rule = ["=" * width for width in widths]
    lines = [rule, lines[0], rule, *lines[1:], rule]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def median_ms(work: Callable[[], object], times: int) -> float:
    return 1000 * median(seconds(work) for _ in range(times))


def wait_for(
    condition: Callable[[], T], what: str, within_s: float = 300, step_s: float = 0.02
) -> T:
    deadline = time.monotonic() + within_s
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {within_s:g} s for {what}")
        time.sleep(step_s)
    return result


def cpu_s(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def resident_mb(pid: int) -> float:
    (kilobytes,) = re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kilobytes) / 1024


def _rounded(figure: float) -> str:
    return f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"
