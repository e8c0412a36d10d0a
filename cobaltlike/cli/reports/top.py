"""Watch the nodes and the queue as they change. Press q or Ctrl-C to leave.

Into a pipe or a file, it prints one picture.

examples:
  cobaltlike top
  cobaltlike top | less
"""

import math
import os
import select
import signal
import sys
import termios
import time
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from rich.console import Console
from rich.live import Live

from cobaltlike.cli.common.arguments import Parser
from cobaltlike.cli.common.live_view import NODE_FIELDS, LiveView, picture
from cobaltlike.client._connection import Connection
from cobaltlike.faults import Fault
from cobaltlike.model.job_timeline import forecast_pause_s
from cobaltlike.model.jobs import ACTIVE
from cobaltlike.parsing.local_time import as_moment

_REFRESH_S = 1
_TIMEOUT_S = 5
_HOLDS = {
    "user_hold": "is held by its user",
    "admin_hold": "is held by an admin",
    "dep_hold": "waits for a job that it depends on",
    "dep_fail": "depends on a job that failed",
}


def main(program: str, arguments: list[str]) -> int:
    Parser(program, __doc__).parse_args(arguments)
    console = Console()
    testbed = _Testbed()
    if not sys.stdout.isatty() or console.is_dumb_terminal:
        view = testbed.view()
        Console(width=max(console.width, 160)).print(picture(view, max(console.width, 160)))
        return int(bool(view.problems))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    live = Live(console=console, auto_refresh=False, screen=True)
    with suppress(KeyboardInterrupt), _keyboard() as next_key, live:
        while True:
            live.update(picture(testbed.view(), console.width, console.height), refresh=True)
            if next_key() in (b"q", b"Q"):
                break
    return 0


@contextmanager
def _keyboard() -> Iterator[Callable[[], bytes]]:
    """Gives a function that waits for a key, or until the next picture is due."""
    keyboards = [0] if os.isatty(0) else []
    before = termios.tcgetattr(0) if keyboards else None
    try:
        if before:
            tty.setcbreak(0)
        yield lambda: os.read(0, 1) if select.select(keyboards, [], [], _REFRESH_S)[0] else b""
    finally:
        if before:
            termios.tcsetattr(0, termios.TCSADRAIN, before)


class _TableMirror:
    """A copy of one table of a daemon, kept from its change feed."""

    def __init__(self, daemon: str, table: str) -> None:
        self.daemon = Connection(daemon, patience_s=0, timeout_s=_TIMEOUT_S)
        self.rows: dict[Any, dict[str, Any]] = {}
        self.cursor: str | None = None
        self._table = table

    def catch_up(self) -> None:
        while True:
            page = self.daemon.call("get_changes", self.cursor)
            if page["reset"]:
                self.rows.clear()
            for table, key, row in page["changes"]:
                if table == self._table and row is None:
                    self.rows.pop(key, None)
                elif table == self._table:
                    self.rows[key] = row
            self.cursor = page["cursor"]
            if not page["more"]:
                return


class _Testbed:
    """Fetches what top shows. It drops the data of a daemon that is down, which is not live."""

    def __init__(self) -> None:
        self._system = _TableMirror("system", "nodes")
        self._queue_manager = _TableMirror("queue-manager", "jobs")
        self._scheduler = Connection("scheduler", patience_s=0, timeout_s=_TIMEOUT_S)
        self._nodes: tuple[str | None, list[dict[str, Any]]] = None, []
        self._estimates: dict[int, dict[str, Any]] = {}
        self._forecast_due = 0.0

    def view(self) -> LiveView:
        problems: list[str] = []

        def attempt(step: Callable[[], list[Any]]) -> list[Any] | None:
            try:
                return step()
            except Fault as fault:
                problems.append(str(fault))
                return None

        nodes = attempt(self._read_nodes)
        jobs = attempt(self._read_jobs)
        problems += attempt(lambda: self._read_forecast(jobs or [])) or []
        return LiveView(
            nodes, jobs and list(map(self._job, sorted(jobs, key=self._rank))), problems
        )

    def _read_nodes(self) -> list[dict[str, Any]]:
        self._system.catch_up()
        if self._nodes[0] != self._system.cursor:
            nodes = self._system.daemon.call("get_resources", [NODE_FIELDS])
            self._nodes = self._system.cursor, nodes
        return self._nodes[1]

    def _read_jobs(self) -> list[dict[str, Any]]:
        self._queue_manager.catch_up()
        return list(self._queue_manager.rows.values())

    def _read_forecast(self, jobs: list[dict[str, Any]]) -> list[str]:
        known = self._estimates
        self._estimates = {}
        is_enabled = self._scheduler.call("sched_status")
        began = time.monotonic()
        if began >= self._forecast_due and any(job["state"] == "queued" for job in jobs):
            known = {j: one for one in self._scheduler.call("get_forecast") for j in one["jobs"]}
            self._forecast_due = began + 5 * forecast_pause_s(time.monotonic() - began)
        self._estimates = known
        return [] if is_enabled else ["scheduling is disabled"]

    def _rank(self, job: dict[str, Any]) -> tuple[bool, bool, float, int]:
        start = self._estimates.get(job["id"], {}).get("start", math.inf)
        return job["state"] not in ACTIVE, job["state"] in _HOLDS, start, job["id"]

    def _job(self, job: dict[str, Any]) -> dict[str, Any]:
        reason = _HOLDS.get(job["state"])
        if job["state"] == "queued" and (estimate := self._estimates.get(job["id"])):
            reason = estimate["reason"]
            if start := estimate.get("start"):
                reason = f"~{as_moment(start, time.time())}: {reason}"
        return {
            **{key: job.get(key) for key in ("user", "nodes", "state", "location")},
            "jobid": job["id"],
            "jobname": job.get("name"),
            "kernel": job.get("image", "default"),
            "outcome": None,
            "reason": reason,
        }
