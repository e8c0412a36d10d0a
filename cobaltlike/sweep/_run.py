"""Submitting a sweep's jobs, within its caps, until none is left to do."""

import os
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec.structs import replace

from cobaltlike.faults import Fault, Unavailable
from cobaltlike.model.jobs import WAITING
from cobaltlike.sweep._daemons import Daemons, is_queue_limit
from cobaltlike.sweep._file import SweepFile
from cobaltlike.sweep._inputs import Inputs
from cobaltlike.sweep._journal import Journal, Record, digest_of
from cobaltlike.sweep._plan import Plan
from cobaltlike.sweep._redo import chosen
from cobaltlike.sweep._report import Report
from cobaltlike.sweep._status import SweepStatus

_FIRST_PAUSE_S = 0.05
_LONGEST_PAUSE_S = 2
_MAX_CHECKS = 100


class SweepRun:
    """Submits a sweep's jobs, and waits for them. The caller must hold the journal's lock."""

    def __init__(
        self, file: SweepFile, plans: list[Plan], inputs: Inputs, journal: Journal, daemons: Daemons
    ) -> None:
        self._file = file
        self._inputs = inputs
        self._journal = journal
        self._daemons = daemons
        self._status = SweepStatus(file, plans, journal, daemons, journal.save)
        self._node_groups = {plan.results: _node_group(plan) for plan in plans}
        self._begin_time: float | None = None
        self._full: set[str] = set()  # Queues that take no more until one of our jobs ends.
        self._being_deleted = {f for f, job in self._status.live.items() if _is_being_deleted(job)}

    def run(self, on_progress: Callable[[Report], object], redo: str | None = None) -> Report:
        again = set() if redo is None else self._to_redo(redo)
        self._check(again)
        for folder in again:
            self._status.start_over(folder)
        self._begin()
        shown = None
        pause_s = _FIRST_PAUSE_S
        report = self._status.report()
        if report.warnings:  # Submitting ends those of stale results.
            shown = report
            on_progress(shown)
        while True:
            try:
                is_over = self._advance()
                trouble = []
            except Unavailable as fault:
                is_over = False
                trouble = [f"{fault}; still waiting"]
            report = self._status.report(*trouble)
            if report != shown:
                shown = report
                on_progress(shown)
                pause_s = _FIRST_PAUSE_S
            if is_over:
                self._journal.finish()
                return report
            time.sleep(pause_s)
            pause_s = min(1.2 * pause_s, _LONGEST_PAUSE_S)

    def _to_redo(self, where: str) -> set[str]:
        status = self._status
        folders = {results.folder: folder for folder, results in status.results.items()}
        again = {folders[each.folder] for each in chosen(status.report().combinations, where)}
        if busy := again & status.live.keys():
            folder = min(busy)
            problem = f"{status.plans[folder].label} has job {status.live[folder]['jobid']} now"
            raise Fault(f"{problem}; let it end, cancel the sweep, or leave that row out")
        return again

    def _check(self, again: set[str]) -> None:
        """Each kind of job is tried out before the first is submitted."""
        status = self._status
        kinds: dict[str, Plan] = {}
        for folder, plan in status.plans.items():
            if status.state(folder) != "done" or folder in again:
                self._require_writable(self._file.folder / folder)
                kinds.setdefault(digest_of(plan.request), plan)
        for plan in list(kinds.values())[:_MAX_CHECKS]:
            try:
                self._daemons.check(plan)
            except Unavailable:
                raise
            except Fault as fault:
                problem = f"{self._file.top.file}: for {plan.label}, {fault}"
                raise Fault(problem, fault.code) from None

    def _require_writable(self, folder: Path) -> None:
        nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            self._file.top.at("results").fail(f"{nearest} is not a folder that you may write in")

    def _begin(self) -> None:
        """A run that was interrupted goes on counting attempts. Any other starts afresh."""
        status = self._status
        resumes = self._journal.was_interrupted
        for folder, plan in status.plans.items():
            if folder not in status.live:
                status.results[folder].migrate()
            if (record := status.records.get(folder)) is None:
                continue
            starts_afresh = not resumes or record.outcome in ("deleted", "refused")
            if folder in status.live:
                self._update_job(record, plan)
            elif record.outcome and starts_afresh and status.state(folder) != "done":
                status.keep(replace(record, attempts=0))
        text = self._file.entries.begin.read(str) if self._file.entries.begin else ""
        self._begin_time = self._journal.begin_time(text) or self._file.begin_time()
        self._journal.begin(self._begin_time, text)

    def _update_job(self, record: Record, plan: Plan) -> None:
        """Give a job the new steps. One for another setup is deleted, unless it has started."""
        job = self._status.live[plan.results]
        if plan.fits_job_of(record.plan):
            self._status.keep(record.given(plan))
        elif job["state"] in WAITING:
            self._daemons.delete([job["jobid"]])

    def _advance(self) -> bool:
        """Refresh the jobs and submit more. Returns whether nothing is left to wait for."""
        status = self._status
        before = len(self._status.live)
        status.refresh()
        if len(status.live) < before:
            self._full.clear()
            self._require_same_inputs()
        for folder in self._being_deleted - status.live.keys():
            self._being_deleted.remove(folder)
            status.keep(replace(status.records[folder], attempts=0))
        for plan in self._next():
            if self._journal.is_cancelled:
                break
            self._submit(plan)
        if self._journal.is_cancelled:
            self._daemons.delete(
                job["jobid"] for job in self._daemons.live_jobs(self._journal).values()
            )
            return not status.live
        return not {"pending", "queued", "running"} & set(map(status.state, status.plans))

    def _require_same_inputs(self) -> None:
        """No job could make a current result now, and the table would show stale ones."""
        if self._journal.is_cancelled:
            return
        if path := self._inputs.changed():
            raise Fault(f"{path} changed while the sweep ran; run it again to redo what used it")

    def _next(self) -> Iterator[Plan]:
        """The plans to submit now. Node groups take turns, so that none uses up the cap."""
        status = self._status
        entries = self._file.entries
        if len(status.live) >= entries.max_running:
            return
        waiting: dict[str, deque[Plan]] = {}
        for folder, plan in status.plans.items():
            if status.state(folder) == "pending":
                waiting.setdefault(self._node_groups[folder], deque()).append(plan)
        load = Counter(key for f in status.live for key in _loads(status.records[f].plan))
        while waiting and len(status.live) < entries.max_running:
            group = min(waiting, key=load.__getitem__)
            plan = waiting[group].popleft()
            if not waiting[group]:
                del waiting[group]
            caps = entries.max_running_per.items()
            has_room = all(load[name, plan.parameters[name]] < cap for name, cap in caps)
            if has_room and plan.request["queue"] not in self._full:
                yield plan
                load.update(_loads(plan) if plan.results in status.live else ())

    def _submit(self, plan: Plan) -> None:
        status = self._status
        folder = plan.results
        status.results[folder].migrate()
        last = status.records.get(folder)
        attempts_used = status.attempts_used(folder)
        if last and not last.outcome and plan.fits_job_of(last.plan):
            record = last.given(plan)  # It may have arrived, so it keeps its key.
        else:
            attempts = attempts_used + 1
            reason = last.reason if last and attempts_used else ""
            key = os.urandom(12).hex()
            record = Record(plan, key, status.digests[folder], attempts, reason=reason)
        status.keep(record)
        try:
            job = self._daemons.submit(self._file.name, self._journal, record, self._begin_time)
            status.note(record, job)
        except Unavailable:
            raise
        except Fault as fault:
            queue = plan.request["queue"]
            queues = (status.records[each].plan.request["queue"] for each in status.live)
            if is_queue_limit(fault) and queue in queues:
                self._full.add(queue)
            else:
                digest = status.digests[folder]
                status.keep(replace(record, digest=digest, outcome="refused", reason=str(fault)))


def _node_group(plan: Plan) -> str:
    """A key that is the same for combinations that compete for the same nodes."""
    request = plan.request
    of_roles = [role.get("where") for role in request.get("roles", ())]
    return f"{request['queue']} {request['attrs']} {request.get('where')} {of_roles}"


def _loads(plan: Plan) -> list[str | tuple[str, str]]:
    return [_node_group(plan), *plan.parameters.items()]


def _is_being_deleted(job: dict[str, object]) -> bool:
    return job["outcome"] == "deleted" or (job["state"] == "killing" and bool(job["deleted_by"]))
