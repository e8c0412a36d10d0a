"""Submitting a sweep's jobs, within its caps, until none is left to do."""

import os
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec.structs import replace

from cobaltlike.faults import Fault, Unavailable
from cobaltlike.model.jobs import WAITING
from cobaltlike.sweep._daemons import Site, is_for_lack_of_room
from cobaltlike.sweep._file import SweepFile
from cobaltlike.sweep._inputs import Inputs
from cobaltlike.sweep._journal import Journal, Record, digest_of
from cobaltlike.sweep._plan import Plan
from cobaltlike.sweep._report import Report
from cobaltlike.sweep._status import Standing

_FIRST_PAUSE_S = 0.05
_LONGEST_PAUSE_S = 2
_MAX_CHECKS = 100


class Run:
    """Needs the books' lock."""

    def __init__(
        self, file: SweepFile, plans: list[Plan], inputs: Inputs, journal: Journal, site: Site
    ) -> None:
        self._file, self._inputs, self._journal, self._site = file, inputs, journal, site
        self._standing = Standing(file, plans, journal, site, journal.save)
        self._places = {plan.results: _place(plan) for plan in plans}
        self._full: set[str] = set()  # Queues that take no more until one of our jobs ends.
        self._dying = {f for f, job in self._standing.live.items() if _is_being_deleted(job)}

    def to_the_end(self, on_progress: Callable[[Report], object]) -> Report:
        self._check()
        self._begin()
        shown, pause_s = None, _FIRST_PAUSE_S
        if (report := self._standing.report()).warnings:  # Submitting ends those of stale results.
            on_progress(shown := report)
        while True:
            try:
                is_over, trouble = self._advance(), []
            except Unavailable as fault:
                is_over, trouble = False, [f"{fault}; still waiting"]
            if (report := self._standing.report(*trouble)) != shown:
                on_progress(shown := report)
                pause_s = _FIRST_PAUSE_S
            if is_over:
                self._journal.finish()
                return report
            time.sleep(pause_s)
            pause_s = min(1.2 * pause_s, _LONGEST_PAUSE_S)

    def _check(self) -> None:
        """Each kind of job is tried out before the first is submitted."""
        standing = self._standing
        kinds: dict[str, Plan] = {}
        for folder, plan in standing.plans.items():
            if standing.state(folder) != "done":
                self._require_writable(self._file.folder / folder)
                kinds.setdefault(digest_of(plan.request), plan)
        for plan in list(kinds.values())[:_MAX_CHECKS]:
            try:
                self._site.check(plan)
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
        standing, resumes = self._standing, self._journal.was_interrupted
        for folder, plan in standing.plans.items():
            if folder not in standing.live:
                standing.results[folder].migrate()
            if (record := standing.records.get(folder)) is None:
                continue
            is_forgiven = not resumes or record.outcome in ("deleted", "refused")
            if folder in standing.live:
                self._update_job(record, plan)
            elif record.outcome and is_forgiven and standing.state(folder) != "done":
                standing.keep(replace(record, attempts=0))
        self._journal.begin()

    def _update_job(self, record: Record, plan: Plan) -> None:
        """Give a job the new steps. One for another setup is deleted, unless it has started."""
        job = self._standing.live[plan.results]
        if plan.fits_job_of(record.plan):
            self._standing.keep(record.given(plan))
        elif job["state"] in WAITING:
            self._site.delete([job["jobid"]])

    def _advance(self) -> bool:
        """Whether nothing is left to wait for."""
        standing, before = self._standing, len(self._standing.live)
        standing.refresh()
        if len(standing.live) < before:
            self._full.clear()
            self._require_same_inputs()
        for folder in self._dying - standing.live.keys():
            self._dying.remove(folder)
            standing.keep(replace(standing.records[folder], attempts=0))
        for plan in self._next():
            if self._journal.is_cancelled:
                break
            self._submit(plan)
        if self._journal.is_cancelled:
            self._site.delete(job["jobid"] for job in self._site.live_jobs(self._journal).values())
            return not standing.live
        return not {"pending", "queued", "running"} & set(map(standing.state, standing.plans))

    def _require_same_inputs(self) -> None:
        """No job could make a current result now, and the table would show stale ones."""
        if not self._journal.is_cancelled and (path := self._inputs.changed()):
            raise Fault(f"{path} changed while the sweep ran; run it again to redo what used it")

    def _next(self) -> Iterator[Plan]:
        """Those that the caps allow, by turns, so that one cluster's jobs do not use up the cap."""
        standing, entries = self._standing, self._file.entries
        if len(standing.live) >= entries.max_running:
            return
        waiting: dict[str, deque[Plan]] = {}
        for folder, plan in standing.plans.items():
            if standing.state(folder) == "pending":
                waiting.setdefault(self._places[folder], deque()).append(plan)
        load = Counter(key for f in standing.live for key in _loads(standing.records[f].plan))
        while waiting and len(standing.live) < entries.max_running:
            place = min(waiting, key=load.__getitem__)
            plan = waiting[place].popleft()
            if not waiting[place]:
                del waiting[place]
            caps = entries.max_running_per.items()
            has_room = all(load[name, plan.parameters[name]] < cap for name, cap in caps)
            if has_room and plan.request["queue"] not in self._full:
                yield plan
                load.update(_loads(plan) if plan.results in standing.live else ())

    def _submit(self, plan: Plan) -> None:
        standing, folder = self._standing, plan.results
        standing.results[folder].migrate()
        last, spent = standing.records.get(folder), standing.spent(folder)
        if last and not last.outcome and plan.fits_job_of(last.plan):
            record = last.given(plan)  # It may have arrived, so it keeps its key.
        else:
            attempts, reason = spent + 1, last.reason if last and spent else ""
            key = os.urandom(12).hex()
            record = Record(plan, key, standing.digests[folder], attempts, reason=reason)
        standing.keep(record)
        try:
            standing.note(record, self._site.submit(self._file.name, self._journal, record))
        except Unavailable:
            raise
        except Fault as fault:
            queue = plan.request["queue"]
            queues = (standing.records[each].plan.request["queue"] for each in standing.live)
            if is_for_lack_of_room(fault) and queue in queues:
                self._full.add(queue)
            else:
                digest = standing.digests[folder]
                standing.keep(replace(record, digest=digest, outcome="refused", reason=str(fault)))


def _place(plan: Plan) -> str:
    """The same for combinations that compete for the same nodes."""
    return f"{plan.request['queue']} {plan.request['attrs']}"


def _loads(plan: Plan) -> list[str | tuple[str, str]]:
    return [_place(plan), *plan.parameters.items()]


def _is_being_deleted(job: dict[str, object]) -> bool:
    return job["outcome"] == "deleted" or (
        job["state"] == "killing" and "deleted" in str(job["reason"])
    )
