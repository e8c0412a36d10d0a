"""Keeps an allocation's job alive, and follows its state."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

from cobaltlike.client._connection import Connection
from cobaltlike.client._job_events import RETRY_S, JobEvents
from cobaltlike.client._jobs import STATUS_FIELDS, JobStatus, status_from
from cobaltlike.faults import Fault

State = Literal["queued", "starting", "running", "preempted", "released", "lost"]

_RENEWALS = 4  # How many fall within one keepalive period.
_LISTEN_S = 5
_STATES: dict[str, State] = {
    "starting": "starting",
    "running": "running",
    **dict.fromkeys(["killing", "exiting", "done"], "lost"),
}


class AllocationLost(Fault):
    """The allocation has ended, and not because this program released it."""


class Keepalive:
    """Renews an allocation's job, follows its state, and calls the state callbacks.

    Renewals have a thread of their own, so that a slow callback cannot cost the nodes.
    """

    def __init__(self, server: str | None, job: JobStatus, keepalive_s: float | None) -> None:
        self.job = job
        self.state = _STATES.get(job.state, "queued")
        self._server = server
        self._callbacks: list[Callable[[State], object]] = []
        self._changed = threading.Condition()
        self._notifying = threading.RLock()  # Callbacks hear of changes in order.
        self._notified = self.state
        self._stopped = threading.Event()
        name = f"cobaltlike job {job.id}"
        threading.Thread(target=self._follow, name=name, daemon=True).start()
        if keepalive_s:
            threading.Thread(target=self._renew, args=[keepalive_s], name=name, daemon=True).start()

    def on_state(self, callback: Callable[[State], object]) -> None:
        with self._notifying:
            self._callbacks.append(callback)
            _call(callback, self._notified)

    def wait(self, timeout_s: float | None) -> None:
        with self._changed:
            if not self._changed.wait_for(self._is_wait_over, timeout_s):
                job = self.job
                raise TimeoutError(f"job {job.id} is still {job.state} ({job.reason})")
        self.require()
        if self.job.state == "dep_fail":
            raise Fault(f"job {self.job.id} will not start: {self.job.reason}")

    def require(self) -> None:
        """Raises unless the nodes are still ours, or yet to come."""
        if self.state == "lost":
            raise AllocationLost(f"job {self.job.id} has lost its nodes: {self.job.reason}")
        if self._stopped.is_set():
            what = "released" if self.state == "released" else "detached"
            raise Fault(f"the allocation of job {self.job.id} was {what}")

    def refresh(self) -> None:
        """Ask the queue-manager for the job's state. Raises Unavailable."""
        manager = Connection("queue-manager", self._server, patience_s=0, timeout_s=10)
        rows = manager.call(
            "get_history", [STATUS_FIELDS | {"jobid": self.job.id, "in_grace": "*"}]
        )
        with self._changed:
            if self._stopped.is_set():
                return
            self.job = status_from(rows[0]) if rows else self.job
            self.state = _STATES.get(self.job.state, "queued") if rows else "lost"
            if rows and rows[0]["in_grace"]:
                self.state = "preempted"
            if self.state == "lost":
                self._stopped.set()
            self._changed.notify_all()
        self.notify()

    def stop(self, released: bool) -> None:
        with self._changed:
            if released and self.state != "lost":
                self.state = "released"
            self._stopped.set()
            self._changed.notify_all()

    def notify(self) -> None:
        """Call the callbacks, if the state is new to them."""
        with self._notifying:
            state = self.state
            if state != self._notified:
                self._notified = state
                for callback in self._callbacks:
                    _call(callback, state)

    def _is_wait_over(self) -> bool:
        has_nodes = self.state in ("running", "preempted")
        return has_nodes or self.job.state == "dep_fail" or self._stopped.is_set()

    def _follow(self) -> None:
        events = JobEvents(self._server)
        is_behind = True
        while not self._stopped.is_set():
            try:
                if is_behind:
                    self.refresh()
                changes = events.listen({self.job.id}, _LISTEN_S)
                is_behind = changes is None or bool(changes) or self.state == "preempted"
            except Fault:
                is_behind = True
                self._stopped.wait(RETRY_S)

    def _renew(self, keepalive_s: float) -> None:
        period_s = keepalive_s / _RENEWALS
        manager = Connection("queue-manager", self._server, 0, max(period_s, 2))
        while not self._stopped.is_set():
            pause_s = min(period_s, 1)
            with suppress(Fault):
                manager.call("renew_jobs", [{"jobid": self.job.id}])
                pause_s = period_s
            self._stopped.wait(pause_s)


def _call(callback: Callable[[State], object], state: State) -> None:
    try:
        callback(state)
    except Exception:
        logging.getLogger("cobaltlike.client").exception("a state callback failed")
