"""Keeps a job alive while somebody waits for it, or works on its nodes."""

import os
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

from cobaltlike.cli.access._node_shell import SSH_FAILED, NodeShell
from cobaltlike.cli.common.arguments import Parser
from cobaltlike.cli.jobs._watch import Job, JobWatch
from cobaltlike.client._connection import Connection
from cobaltlike.faults import Fault, Unavailable

ENDING_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_WANTED = dict.fromkeys(["user", "keepalive", "provider", "location", "in_grace"], "*")
_LAST_STATES = ("killing", "exiting")


class GraceNotice:
    """Tells somebody who works on a job's nodes, once, that the job must give them up."""

    def __init__(self, parser: Parser) -> None:
        self._parser = parser
        self._is_given = False

    def may_work(self, job: Job) -> bool:
        """Whether the job runs, or is in its grace."""
        if job["in_grace"] and not self._is_given:
            self._is_given = True
            self._parser.warn(f"job {job['jobid']} is {job['reason']}; save your work now")
        return bool(job["state"] == "running" or job["in_grace"])


class Attendance:
    """Follows one job, and renews its keepalive if the caller may.

    `job` is the latest news of it, and `signal` is the one that cut a process short, or 0.
    """

    def __init__(self, parser: Parser, jobid: int) -> None:
        self.jobid = jobid
        self.signal = 0
        self._parser = parser
        self._process: subprocess.Popen[bytes] | None = None
        self._watch = JobWatch(parser, self._pause)
        self._said = ""
        self._notice = GraceNotice(parser)
        manager = Connection("queue-manager")
        specs = [_WANTED | {"jobid": jobid, "state": "*", "reason": "*"}]
        method = "renew_jobs"
        try:
            jobs = manager.call(method, specs)
        except Unavailable:
            raise
        except Fault:  # A guest may not renew.
            jobs = manager.call(method := "get_jobs", specs)
        if not jobs:
            self._raise_ended()
        self.job: Job = jobs[0]
        self._polls = self._watch.polls([jobid], _WANTED, method)

    def step(self) -> None:
        """Pause for up to a second, and renew the job. Raises once it has ended."""
        jobs = next(self._polls, [])
        self.job = jobs[0] if jobs else self.job
        if jobs == [] or self._has_ended():
            self._raise_ended()

    def require_running(self, advice: str = "") -> None:
        if self._has_ended():
            self._raise_ended()
        if not self._notice.may_work(self.job):
            raise Fault(f"job {self.jobid} is not running yet: {self.job['reason']}{advice}")

    def await_running(self) -> None:
        while not self._notice.may_work(self.job):
            self.say(f"job {self.jobid}: {self.job['reason']}")
            self.step()

    def say(self, news: str) -> None:
        """Unless it is what was said last."""
        if news != self._said:
            self._said = news
            self._parser.warn(news)

    def run(self, shell: NodeShell) -> int:
        """Its exit status. That is negative after a signal, to it or to us."""
        with self._catching_signals(), shell.opened() as process:
            status = self.attend(process)
        if status is None or (status == SSH_FAILED and self.signal):
            return -self.signal
        return status

    def attend(self, process: subprocess.Popen[bytes]) -> int | None:
        """Wait for its exit status, or for a signal that ends us. Raises if the job ends first."""
        self._process = process
        try:
            while process.poll() is None and not self._must_end():
                self.step()
                if process.poll() is None and not self._notice.may_work(self.job):
                    raise Fault(f"job {self.jobid} has lost its nodes: {self.job['reason']}")
        except Fault:
            if process.poll() in (None, SSH_FAILED):
                raise
        finally:
            self._process = None
        return None if self._must_end() else process.returncode

    def _has_ended(self) -> bool:
        return self.job["state"] in _LAST_STATES and not self.job["in_grace"]

    def _must_end(self) -> bool:
        """The terminal sends its Ctrl-C to the process too, which may have a use for it."""
        return bool(self.signal) and not (self.signal in _FROM_KEYBOARD and os.isatty(0))

    @contextmanager
    def _catching_signals(self) -> Iterator[None]:
        """One that is ignored, as under nohup, stays so."""
        numbers = [one for one in ENDING_SIGNALS if signal.getsignal(one) != signal.SIG_IGN]
        before = {number: signal.signal(number, self._note_signal) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():  # A closing terminal sends more than one.
                signal.signal(number, signal.SIG_IGN if self._must_end() else handler)

    def _note_signal(self, number: int, frame: object) -> None:
        if not self._must_end():
            self.signal = number
        if self._process and self._must_end():
            self._process.send_signal(signal.SIGHUP)

    def _pause(self, seconds: float) -> None:
        seconds = min(seconds, (self.job["keepalive"] or 4 * seconds) / 4)
        with suppress(subprocess.TimeoutExpired):
            if self._process:
                self._process.wait(seconds)
            else:
                time.sleep(seconds)

    def _raise_ended(self) -> NoReturn:
        spec = {"jobid": self.jobid, "reason": "*"}
        for job in Connection("queue-manager").call("get_history", [spec]):
            raise Fault(f"job {self.jobid} has ended: {job['reason']}")
        raise Fault(f"there is no job {self.jobid}")


def node_of(job: Job, name: str) -> dict[str, Any]:
    """The `phase` of a running job's node, and the `reason` for it. A leased host is ready."""
    spec = {"name": name, "phase": "*", "reason": "*", "jobid": job["jobid"]}
    if job["provider"]:
        return {"phase": "ready", "reason": ""}
    for node in Connection("system").call("get_resources", [spec]):
        return dict(node)
    raise Fault(f"{name} no longer belongs to job {job['jobid']}")


def exit_status(status: int) -> int:
    """As a shell gives it."""
    return 128 - status if status < 0 else status
