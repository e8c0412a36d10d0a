"""Changing several jobs, so that one which cannot be changed does not hold up the rest."""

import argparse
from collections import Counter
from collections.abc import Callable
from typing import Any

from cobaltlike.cli._arguments import Parser
from cobaltlike.cli._job_names import ids_of, spec_of, subject
from cobaltlike.cli._output import print_json
from cobaltlike.client._connection import Connection
from cobaltlike.core.arrays import JobName
from cobaltlike.core.faults import Fault, Unavailable
from cobaltlike.core.text import counted, printable

Job = dict[str, Any]
#: Words what became of a job, to follow "is".
Describe = Callable[[Job], str]

_SHOWN = dict.fromkeys(["jobid", "state", "is_active", "reason", "queue", "walltime"], "*")


class Changes:
    """For the `jobs` among a command's options. Each method returns the exit status."""

    def __init__(self, parser: Parser, options: argparse.Namespace) -> None:
        self.manager = Connection("queue-manager")
        self._parser = parser
        self._options = options

    def delete(self) -> int:
        """Workflow tools delete several jobs at once, and one may just have ended by itself."""
        return self.make(
            lambda spec: self.manager.call("del_jobs", [spec], self._options.force),
            "delete",
            lambda job: "being stopped" if job["is_active"] else "deleted",
            ended_is_fine=True,
        )

    def alter(self, updates: object, verb: str, describe: Describe) -> int:
        """Only jobs that have not started."""
        return self.make(
            lambda spec: self.manager.call("set_jobs", [spec | {"is_active": False}], updates),
            verb,
            describe,
        )

    def make(
        self,
        change: Callable[[Job], list[Job]],
        verb: str,
        describe: Describe,
        ended_is_fine: bool = False,
    ) -> int:
        """`change` gets a spec, and returns the jobs that it has changed."""
        changed, failed = list[Job](), False
        for name in dict.fromkeys(self._options.jobs):
            try:
                if jobs := change(_SHOWN | spec_of(name)):
                    self._report(name, jobs, describe)
                    changed += jobs
                else:
                    self._refuse_unless_ended(name, verb)
                    self._parser.warn(f"{subject(name)} has ended")
                    failed |= not ended_is_fine
            except Unavailable:
                raise
            except Fault as fault:
                self._parser.warn(str(fault))
                failed = True
        if self._options.json:
            print_json(changed)
        return int(failed or not changed)

    def _report(self, name: JobName, jobs: list[Job], describe: Describe) -> None:
        if self._options.json:
            return
        if isinstance(name, int):
            print(printable(f"job {name} is {describe(jobs[0])}"))
        else:
            news = (
                f"{counted(n, 'job')} {what}" for what, n in Counter(map(describe, jobs)).items()
            )
            print(printable(f"array {name}: {', '.join(news)}"))

    def _refuse_unless_ended(self, name: JobName, verb: str) -> None:
        jobs = self.manager.call("get_jobs", [spec_of(name) | {"state": "*", "user": "*"}])
        if not jobs:
            ids_of([name])
        elif isinstance(name, int):
            raise Fault(f"job {name} is {jobs[0]['state']}, so it is too late to {verb} it")
        else:
            whose = f"array {name} of {jobs[0]['user']}"
            raise Fault(f"{whose} has no job left that you can {verb}")


def after_release(job: Job) -> str:
    return "queued" if job["state"] == "queued" else f"still in {job['state']}"
