"""Passes another scheduler's calls on to the daemons, and adds what Cobalt's does not know."""

import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from cobaltlike.client._connection import Connection
from cobaltlike.faults import Fault, Unavailable
from cobaltlike.parsing.queries import Spec
from cobaltlike.parsing.text import printable

#: Besides these, a scheduler may call what begins with get_.
_PLAIN = ("ping", "verify_locations", "reserve_resources_until")
_NEEDS = ("user", "kernel", "attrs", "where", "alike", "roles", "networks", "begin")
#: Cobalt's default policy adds a queue's priority and this much to a score, in each period.
_GAIN = 0.1
_GAIN_PERIOD_S = 10


class DelegatedCalls:
    """Holds the delegation, and answers the other scheduler. Its methods are for any thread."""

    def __init__(self) -> None:
        self._holder = os.urandom(12).hex()
        self._scheduler = Connection("scheduler")
        self._system = Connection("system")
        self._queue_manager = Connection("queue-manager")
        self.daemons = {"system": self._system, "queue-manager": self._queue_manager}
        self._has_ended = False
        self._lock = threading.RLock()  # Nothing is placed or renewed after `end`.
        self._adapted: dict[tuple[str, str], Callable[..., Any]] = {
            ("system", "find_queue_equivalence_classes"): self._find_classes,
            ("system", "find_job_location"): self._find_job_location,
            ("queue-manager", "get_jobs"): self._get_jobs,
            ("queue-manager", "run_jobs"): self._run_jobs,
        }

    def renew(self) -> bool:
        """Keep the built-in scheduler out. Says whether the other one may start jobs now."""
        with self._lock:
            if self._has_ended:
                return False
            return bool(self._scheduler.call("delegate_scheduling", self._holder))

    def end(self) -> bool:
        """Hand the scheduling back. False if that has been done before."""
        with self._lock:
            if self._has_ended:
                return False
            self._has_ended = True
            self._scheduler.call("end_delegation", self._holder)
            return True

    def answer(self, daemon: str, method: str, arguments: Sequence[Any]) -> Any:
        if adapted := self._adapted.get((daemon, method)):
            try:
                return adapted(*arguments)
            except (TypeError, LookupError) as error:
                raise Fault(f"{method}: the arguments are not as in Cobalt: {error}") from None
        if method.startswith("get_") or method in _PLAIN:
            return self.daemons[daemon].call(method, *arguments)
        raise Fault(f"a delegated scheduler may not call {daemon}'s {method}")

    def _get_jobs(self, specs: list[Spec]) -> list[Spec]:
        """As in Cobalt, a score grows while its job waits, and the values of `attrs` are text."""
        jobs: list[Spec] = self._queue_manager.call("get_jobs", specs)
        queues = self._queue_manager.call("get_queues", [{"name": "*", "priority": "*"}])
        priorities = {queue["name"]: queue["priority"] for queue in queues}
        now = time.time()
        for job in jobs:
            if {"score", "queue", "submittime"} <= job.keys():
                periods = (now - job["submittime"]) / _GAIN_PERIOD_S
                job["score"] += (priorities.get(job["queue"], 0) + _GAIN) * periods
            if job.get("attrs"):
                job["attrs"] = {key: str(value) for key, value in job["attrs"].items()}
        return jobs

    def _find_classes(self, reservations: Spec, queues: list[str], *more: Any) -> list[Spec]:
        """A reservation's queue has no nodes of its own, and would never be scheduled."""
        method = "find_queue_equivalence_classes"
        classes: list[Spec] = self._system.call(method, reservations, queues, *more)
        covered = {name for each in classes for name in each["queues"]}
        reserved = {one["queue"] for one in self._active_reservations()}
        others = [name for name in queues if name in reserved - covered]
        return [{"queues": [name], "reservations": []} for name in others] + classes

    def _find_job_location(self, jobs: list[Spec], *more: Any) -> Any:
        """Without its needs, a job would get the same unfit nodes on every pass."""
        wanted = dict.fromkeys(["jobid", *_NEEDS], "*") | {"state": "queued"}
        queued = self._queue_manager.call("get_jobs", [wanted])
        needs = {str(job["jobid"]): job for job in queued}
        jobs = [job | needs[str(job["jobid"])] for job in jobs if str(job["jobid"]) in needs]
        with self._lock:
            return self._system.call("find_job_location", jobs, *more) if self.renew() else {}

    def _run_jobs(
        self, specs: list[Spec], nodes: list[str], user: Any = None, resid: Any = None, *more: Any
    ) -> Any:
        """A job that may not start after all gives its nodes back.

        A fault would end bgsched's pass, and so hold up the jobs behind this one on every pass.
        """
        with self._lock:
            wanted = dict.fromkeys(["jobid", "queue", "is_runnable", "is_active"], "*")
            jobs = self._queue_manager.call("get_jobs", [wanted | spec for spec in specs])
            is_repeated = any(job["is_active"] for job in jobs)
            if is_repeated or (any(job["is_runnable"] for job in jobs) and self.renew()):
                resid = resid or self._reservation_ids(jobs, nodes)
                try:
                    return self._queue_manager.call("run_jobs", specs, nodes, user, resid, *more)
                except Unavailable:
                    raise
                except Fault as fault:
                    print(f"run_jobs: {printable(str(fault))}", file=sys.stderr)
            for jobid in {spec["jobid"] for spec in [*specs, *jobs] if "jobid" in spec} - {"*"}:
                self._system.call("reserve_resources_until", nodes, None, jobid)
            return []

    def _reservation_ids(self, jobs: list[Spec], nodes: list[str]) -> dict[str, int]:
        return {
            str(job["jobid"]): one["res_id"]
            for one in self._active_reservations()
            for job in jobs
            if job["queue"] == one["queue"] and set(nodes) <= set(one["partitions"].split(":"))
        }

    def _active_reservations(self) -> list[Spec]:
        wanted = dict.fromkeys(["queue", "partitions", "res_id"], "*") | {"active": True}
        return list(self._scheduler.call("get_reservations", [wanted]))
