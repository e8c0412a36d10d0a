"""Changing several jobs at once. One that cannot be changed does not hold up the rest."""

import argparse
from collections import Counter
from collections.abc import Callable
from typing import Any

from cobaltlike.cli.common.arguments import Parser
from cobaltlike.cli.common.job_names import ids_of, spec_of, subject
from cobaltlike.cli.common.output import print_json
from cobaltlike.client._connection import Connection
from cobaltlike.faults import Fault, Unavailable
from cobaltlike.model.arrays import JobName
from cobaltlike.parsing.text import counted, printable

Job = dict[str, Any]
#: The jobs that were changed under one name, or why that was refused.
ChangeResult = list[Job] | str
#: Words what became of a job, to follow "is".
Describe = Callable[[Job], str]

_SHOWN = dict.fromkeys(["jobid", "state", "is_active", "reason", "queue", "walltime"], "*")


class JobChanges:
    """Changes the jobs that a command line names. Each method returns the exit status."""

    def __init__(self, parser: Parser, options: argparse.Namespace, if_running: str = "") -> None:
        """`if_running` is advice for a job that it is too late for. It may hold {jobid}."""
        self._if_running = if_running
        self.manager = Connection("queue-manager")
        self.names: list[JobName] = list(dict.fromkeys(options.jobs))
        self._parser = parser
        self._options = options

    def delete(self) -> int:
        """Workflow tools delete several jobs at once, and one may just have ended by itself."""
        force, reason = bool(self._options.force), self._options.reason
        results = self.manager.call("delete_each", self.names, force, reason)
        return self.conclude(results, "delete", _after_deletion, ended_is_fine=True)

    def alter(self, updates: object, verb: str, describe: Describe, **flags: bool) -> int:
        """Only jobs that have not started, unless `also_active` is set."""
        edits = [{"name": name, "updates": updates, **flags} for name in self.names]
        return self.conclude(self.manager.call("alter_each", edits), verb, describe)

    def call_for_each(self, method: str, *arguments: object) -> list[ChangeResult]:
        """For one of Cobalt's methods that takes specs first."""
        results: list[ChangeResult] = []
        for name in self.names:
            try:
                results.append(self.manager.call(method, [_SHOWN | spec_of(name)], *arguments))
            except Unavailable:
                raise
            except Fault as fault:
                results.append(str(fault))
        return results

    def conclude(
        self,
        results: list[ChangeResult],
        verb: str,
        describe: Describe,
        ended_is_fine: bool = False,
    ) -> int:
        """Say what became of each name."""
        changed = list[Job]()
        failed = False
        for name, result in zip(self.names, results, strict=True):
            if isinstance(result, list) and result:
                self._report(name, result, describe)
                changed += result
                continue
            refusal = result or self._why_unchanged(name, verb)
            self._parser.warn(str(refusal or f"{subject(name)} has ended"))
            failed |= bool(refusal) or not ended_is_fine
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

    def _why_unchanged(self, name: JobName, verb: str) -> str | None:
        """None if it has ended."""
        jobs = self.manager.call("get_jobs", [spec_of(name) | {"state": "*", "user": "*"}])
        if jobs and isinstance(name, int):
            state = jobs[0]["state"]
            if verb in ("pre-empt", "requeue"):
                return f"job {name} is {state}, so it has no run to stop"
            advice = self._if_running.format(jobid=name) if state == "running" else ""
            return f"job {name} is {state}, so it is too late to {verb} it{advice}"
        if jobs:
            return f"array {name} of {jobs[0]['user']} has no job left that you can {verb}"
        try:
            ids_of([name])
        except Unavailable:
            raise
        except Fault as fault:
            return str(fault)
        return None


def _after_deletion(job: Job) -> str:
    return "being stopped" if job["is_active"] else "deleted"


def after_release(job: Job) -> str:
    return "queued" if job["state"] == "queued" else f"still in {job['state']}"
