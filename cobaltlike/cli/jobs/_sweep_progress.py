"""A sweep as it goes, on standard error: a bar on a terminal, plain lines anywhere else."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cobaltlike.cli.common.arguments import Parser
from cobaltlike.parsing.text import printable
from cobaltlike.sweep import Combination, Report
from cobaltlike.sweep._plan import label


@contextmanager
def progress(parser: Parser) -> Iterator[Callable[[Report], None]]:
    if not sys.stderr.isatty():
        yield _Narrator(parser, tells_all=True).tell
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    name, counts = (
        TextColumn(f"{{task.fields[{key}]}}", markup=False) for key in ("name", "counts")
    )
    columns = name, BarColumn(), TimeElapsedColumn(), counts
    narrator = _Narrator(parser, tells_all=False)
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=None, name="", counts="")

        def show(report: Report) -> None:
            narrator.tell(report)
            bar.update(task, total=len(report.combinations), completed=_ended(report))
            bar.update(task, name=report.name, counts=summary(report))

        yield show


def summary(report: Report) -> str:
    return ", ".join(f"{count} {state}" for state, count in report.counts.items())


class _Narrator:
    """Warnings and failures are always told."""

    def __init__(self, parser: Parser, tells_all: bool) -> None:
        self._parser = parser
        self._tells_all = tells_all
        self._last: Report | None = None

    def tell(self, report: Report) -> None:
        last = self._last
        self._last = report
        for warning in report.warnings:
            if last is None or warning not in last.warnings:
                self._parser.warn(f"warning: {warning}")
        if last is None:
            if self._tells_all:
                print(f"{report.name}: {summary(report)}", file=sys.stderr)
            return
        place = f"[{_ended(report)}/{len(report.combinations)}]"
        for old, new in zip(last.combinations, report.combinations, strict=True):
            if news := self._news(old, new):
                print(printable(f"{place} {label(new.parameters)}: {news}"), file=sys.stderr)

    def _news(self, old: Combination, new: Combination) -> str | None:
        is_retried = new.state == "pending" or new.attempts > old.attempts
        if old.state in ("queued", "running") and is_retried and new.reason:
            return f"will be tried again: {new.reason}"
        if new.state == old.state:
            return None
        if new.state in ("failed", "cancelled"):
            return f"{new.state}: {new.reason}"
        is_news = self._tells_all and new.state in ("running", "done")
        return f"{new.state} (job {new.jobid})" if is_news else None


def _ended(report: Report) -> int:
    return sum(report.counts.get(state, 0) for state in ("done", "failed", "cancelled"))
