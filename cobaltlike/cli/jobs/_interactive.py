"""qsub -I: a shell that has a job's nodes for as long as it runs.

With a managed image the shell is on the first node. Otherwise it is on this host.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from cobaltlike.cli.access._attendance import (
    ENDING_SIGNALS,
    Attendance,
    GraceNotice,
    exit_status,
    node_of,
)
from cobaltlike.cli.access._node_shell import SSH_FAILED, NodeShell, hang_up
from cobaltlike.cli.common.arguments import Parser
from cobaltlike.cli.common.output import hosts, moment
from cobaltlike.cli.jobs._watch import Job, JobWatch
from cobaltlike.client._connection import Connection
from cobaltlike.client._remote.logins import JobLogins
from cobaltlike.faults import Fault, Unavailable
from cobaltlike.model.managed_images import is_managed
from cobaltlike.parsing.durations import as_words

_WANTED = dict.fromkeys(["kernel", "location", "procs", "resid", "starttime", "walltime"], "*")
_WANTED |= dict.fromkeys(["envs", "provider", "roles", "in_grace"], "*")
_KEEPALIVE_S = 120
_KEEPALIVE_ON_NODE_S = 900  # Time for a reboot of the node, or to find another terminal.


def default_keepalive_s(spec: dict[str, Any]) -> int:
    """For an interactive job that is about to be submitted."""
    image = spec.get("kernel")
    if not image:
        wanted = {"name": spec.get("queue") or "default", "kernel": "*"}
        queues = Connection("queue-manager").call("get_queues", [wanted])
        image = (queues and queues[0]["kernel"]) or "default"
    return _KEEPALIVE_ON_NODE_S if _will_be_managed(image) else _KEEPALIVE_S


def _will_be_managed(image: str) -> bool:
    """Of an entry image and a managed one with the same name, a job gets the first."""
    if is_managed(image):
        return True
    if any(entry["name"] == image for entry in Connection("system").call("get_images")):
        return False
    try:
        managed = Connection("image-store", patience_s=0).call("get_managed_images")
    except Fault:  # The site may have no store.
        return False
    return any(one["name"] == image for one in managed)


class InteractiveSession:
    """Submits an interactive job, runs a shell, and ends the job with the shell.

    It renews the job's keepalive, so the nodes also come back if this process is lost.
    """

    def __init__(self, parser: Parser, spec: dict[str, Any]) -> None:
        self._parser = parser
        self._spec = spec
        self._watch = JobWatch(parser, self._pause)
        self._shell: subprocess.Popen[bytes] | None = None
        self._owns_shell = False
        self._signal = 0
        self._keeps_job = False

    def run(self, submit: Callable[[], Job]) -> int:
        """Returns the shell's status."""
        for number in ENDING_SIGNALS:
            signal.signal(number, self._interrupt)
        try:
            jobid = submit()["jobid"]
        except SystemExit:
            self._give_back()
            raise
        try:
            return self._attend(jobid)
        finally:
            if not self._keeps_job:
                self._give_back()

    def _attend(self, jobid: int) -> int:
        polls = self._watch.polls([jobid], _WANTED, "renew_jobs")
        reason, notice = None, GraceNotice(self._parser)
        for job in (job for jobs in polls for job in jobs or ()):
            if job["state"] == "running":
                if is_managed(job["kernel"] or "") and not job["provider"]:
                    return self._on_first_node(job)
                with self._opened(job) as shell:
                    for jobs in polls:
                        if (status := shell.poll()) is not None:
                            return exit_status(status)
                        if self._signal or (jobs and not notice.may_work(jobs[0])):
                            break
                break
            if job["reason"] != reason:
                reason = job["reason"]
                self._parser.warn(f"job {jobid}: {reason}")
        self._watch.wait([jobid], {"outcome": None})
        (ended,) = self._watch.results([jobid])
        raise Fault(f"job {jobid} has ended: {ended['reason']}")

    def _on_first_node(self, job: Job) -> int:
        """Only leaving the shell ends the job. After anything else, its owner may come back."""
        self._keeps_job = True
        jobid = job["jobid"]
        first = job["location"][0]
        way_back = (
            f"job {jobid} is kept for {as_words(self._spec['keepalive'])}; to get back in and keep "
            f"it: cobaltlike ssh --wait {jobid}; to end it: qdel {jobid}"
        )
        try:
            attendance = Attendance(self._parser, jobid)
            node = node_of(attendance.job, first)
            logins = JobLogins(jobid)
        except Unavailable as fault:
            raise Fault(f"{fault}; {way_back}") from None
        if node["phase"] != "ready":
            self._parser.warn(f"{first} is not up: {node['reason']}")
            self._parser.warn(f"to see why: cobaltlike console {first}")
            raise Fault(way_back)
        had_terminal = os.isatty(0)
        env = job["envs"] | _variables(job)
        shell = NodeShell(logins, logins.host(first), has_terminal=had_terminal, env=env)
        self._parser.warn(f"{_holding(job)} on {first}")
        self._parser.warn(f"if you are cut off, {way_back}")
        status = attendance.run(shell)
        is_cut_off = status < 0 or (status == SSH_FAILED and shell.host.ssh is not None)
        if had_terminal and not os.isatty(0):  # The shell may learn that before we get SIGHUP.
            is_cut_off = True
        self._keeps_job = is_cut_off
        if is_cut_off:
            try:
                self._parser.warn(f"the shell on {first} was cut off; {way_back}")
            except OSError:  # The terminal is gone, and Python would try it again at exit.
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
        return exit_status(status)

    @contextmanager
    def _opened(self, job: Job) -> Iterator[subprocess.Popen[bytes]]:
        env = os.environ | job["envs"] | _variables(job)
        with tempfile.NamedTemporaryFile("w", prefix=f"cobalt.{job['jobid']}.") as nodefile:
            print(*job["location"], sep="\n", file=nodefile, flush=True)
            self._parser.warn(f"{_holding(job)}; to log in: cobaltlike ssh {job['jobid']}")
            self._owns_shell = True
            self._shell = shell = subprocess.Popen(
                [os.environ.get("SHELL") or "/bin/sh"],
                cwd=self._spec["cwd"],
                umask=self._spec["umask"],
                env=env | {"COBALT_NODEFILE": nodefile.name},
            )
            try:
                yield shell
            finally:
                self._shell = None
                hang_up(shell)
                self._owns_shell = False
                if self._signal:
                    sys.exit(128 + self._signal)

    def _interrupt(self, number: int, frame: object) -> None:
        """A closing terminal sends more than one signal, and only the first counts."""
        if self._signal:
            return
        self._signal = number
        if not self._owns_shell:  # An exception while it is being started would leave it behind.
            sys.exit(128 + number)
        if self._shell:
            self._shell.send_signal(signal.SIGHUP)

    def _pause(self, seconds: float) -> None:
        seconds = min(seconds, self._spec["keepalive"] / 4)
        with suppress(subprocess.TimeoutExpired):
            if self._shell:
                self._shell.wait(seconds)
            else:
                time.sleep(seconds)

    def _give_back(self) -> None:
        """End the job by its submit key, since Ctrl-C may have come before its id."""
        try:
            Connection("queue-manager").call("del_jobs", [{"submit_key": self._spec["submit_key"]}])
        except Unavailable as fault:
            lapse = as_words(self._spec["keepalive"])
            self._parser.warn(f"{fault}; it will end the job by itself, after {lapse}")


def _variables(job: Job) -> dict[str, str]:
    start = float(job["starttime"])
    facts = {
        "JOBID": job["jobid"],
        "RESID": job["resid"],
        **dict.fromkeys(["PARTNAME", "BLOCKNAME"], job["location"][0]),
        **dict.fromkeys(["PARTSIZE", "BLOCKSIZE"], len(job["location"])),
        "JOBSIZE": job["procs"],
        "STARTTIME": int(start),
        "ENDTIME": int(start + 60 * job["walltime"]),
        **{f"ROLE_{role['name'].upper()}": " ".join(role["location"]) for role in job["roles"]},
    }
    return {f"COBALT_{key}": str(fact) for key, fact in facts.items() if fact is not None}


def _holding(job: Job) -> str:
    end = moment(float(job["starttime"]) + 60 * job["walltime"])
    nodes = hosts(job["location"])
    return f"job {job['jobid']} has {nodes} until {end}, or until you exit this shell"
