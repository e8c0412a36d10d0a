"""Polls jobs, through restarts of the daemons and outages of the network."""

import time
from collections.abc import Callable, Iterator
from typing import Any

from cobaltlike.cli.common.arguments import Parser
from cobaltlike.client._connection import Connection
from cobaltlike.faults import Fault, Unavailable

Job = dict[str, Any]

_FIRST_PAUSE_S = 0.02
_LONGEST_PAUSE_S = 1
_TIMEOUT_S = 10  # A connection that an outage has swallowed is soon replaced.
_PATIENCE_S = 3  # A shorter outage is not worth a word.
_AT_ONCE = 200
_ALWAYS = {"state": "*", "reason": "*"}


class JobWatch:
    """Polls the queue-manager for jobs.

    `pause` is called between polls, with their interval in seconds.
    """

    def __init__(self, parser: Parser, pause: Callable[[float], object] | None = None) -> None:
        self._parser = parser
        self._pause = pause or time.sleep
        self._manager = Connection("queue-manager", patience_s=0, timeout_s=_TIMEOUT_S)
        self._said: set[str] = set()
        self._away_since: float | None = None

    def polls(
        self, jobids: list[int], wanted: Job, method: str = "get_jobs"
    ) -> Iterator[list[Job] | None]:
        """Those that match `wanted`, until none does. It is None while there is no answer."""
        specs = [_ALWAYS | wanted | {"jobid": jobid} for jobid in jobids]
        pause_s = _FIRST_PAUSE_S
        while (jobs := self._try(method, specs)) != []:
            for job in jobs or ():
                if job["state"] == "dep_fail":
                    self._say(f"job {job['jobid']} {job['reason']}")
            yield jobs
            self._pause(pause_s)
            pause_s = min(1.1 * pause_s, _LONGEST_PAUSE_S)

    def wait(self, jobids: list[int], wanted: Job) -> None:
        """Until no job matches."""
        for start in range(0, len(jobids), _AT_ONCE):
            for _ in self.polls(jobids[start : start + _AT_ONCE], wanted):
                pass

    def results(self, jobids: list[int], *fields: str) -> list[Job]:
        """The results of jobs that have ended."""
        wanted = _ALWAYS | dict.fromkeys(["outcome", "exit_status", *fields], "*")
        specs = [wanted | {"jobid": jobid} for jobid in jobids]
        while (jobs := self._try("get_history", specs)) is None:
            self._pause(_LONGEST_PAUSE_S)
        if forgotten := set(jobids) - {job["jobid"] for job in jobs}:
            raise Fault(f"job {min(forgotten)} has ended, and history no longer says how")
        return jobs

    def status(self, jobs: list[Job]) -> int:
        """The highest of their exit statuses, which is 0 only if all have completed."""
        failed = [job for job in jobs if job["outcome"] != "completed"]
        if not failed:
            return 0
        worst = max(failed, key=lambda job: job["exit_status"] or 1)
        more = f" (and {len(failed) - 1} more did not complete)" if len(failed) > 1 else ""
        self._parser.warn(f"job {worst['jobid']}: {worst['reason']}{more}")
        return int(worst["exit_status"] or 1)

    def _try(self, method: str, specs: list[Job]) -> list[Job] | None:
        try:
            jobs: list[Job] = self._manager.call(method, specs)
        except Unavailable as fault:
            self._away_since = self._away_since or time.monotonic()
            if time.monotonic() >= self._away_since + _PATIENCE_S:
                self._say(str(fault))
            return None
        self._away_since = None
        return jobs

    def _say(self, news: str) -> None:
        if news not in self._said:
            self._said.add(news)
            self._parser.warn(f"{news}; still waiting")
