"""qsub -I: a shell that has a job's nodes for as long as it runs."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from cobaltlike.cli.common.arguments import Parser
from cobaltlike.cli.common.output import hosts, moment
from cobaltlike.cli.jobs._watch import Job, JobWatch
from cobaltlike.client._connection import Connection
from cobaltlike.client._hosts import keys_of
from cobaltlike.faults import Fault, Unavailable
from cobaltlike.host import ssh_folder
from cobaltlike.model.managed_images import is_managed
from cobaltlike.parsing.durations import as_words

_WANTED = dict.fromkeys(
    ["kernel", "location", "procs", "resid", "starttime", "walltime", "envs"], "*"
)
_ENDINGS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
_HANG_UP_S = 2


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

    def run(self, submit: Callable[[], Job]) -> int:
        """Returns the shell's status."""
        for number in _ENDINGS:
            signal.signal(number, self._interrupt)
        try:
            jobid = submit()["jobid"]
        except SystemExit:
            self._give_back()
            raise
        try:
            return self._attend(jobid)
        finally:
            self._give_back()

    def _attend(self, jobid: int) -> int:
        polls = self._watch.polls([jobid], _WANTED, "renew_jobs")
        reason = None
        for job in (job for jobs in polls for job in jobs or ()):
            if job["state"] == "running":
                with self._opened(job) as shell:
                    for jobs in polls:
                        if (status := shell.poll()) is not None:
                            return 128 - status if status < 0 else status
                        if self._signal or (jobs and jobs[0]["state"] != "running"):
                            break
                break
            if job["reason"] != reason:
                reason = job["reason"]
                self._parser.warn(f"job {jobid}: {reason}")
        self._watch.wait([jobid], {"outcome": None})
        (ended,) = self._watch.results([jobid])
        raise Fault(f"job {jobid} has ended: {ended['reason']}")

    @contextmanager
    def _opened(self, job: Job) -> Iterator[subprocess.Popen[bytes]]:
        variables = _variables(job)
        end = moment(float(variables["COBALT_ENDTIME"]))
        env = os.environ | job["envs"] | variables
        with (
            tempfile.NamedTemporaryFile("w", prefix=f"cobalt.{job['jobid']}.") as nodefile,
            ExitStack() as cleanup,
        ):
            if keys := keys_of(job["jobid"]) if is_managed(job["kernel"] or "") else None:
                cleanup.callback(keys.close)
                env |= ssh_folder.variables(keys.path, env)
            print(*job["location"], sep="\n", file=nodefile, flush=True)
            self._parser.warn(
                f"job {job['jobid']} has {hosts(job['location'])} until {end}, or until you exit "
                f"this shell; to log in: ssh {job['location'][0]}"
            )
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
                _hang_up(shell)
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
    }
    return {f"COBALT_{key}": str(fact) for key, fact in facts.items() if fact is not None}


def _hang_up(shell: subprocess.Popen[bytes]) -> None:
    shell.send_signal(signal.SIGHUP)
    try:
        shell.wait(_HANG_UP_S)
    except subprocess.TimeoutExpired:
        shell.kill()
        shell.wait()
