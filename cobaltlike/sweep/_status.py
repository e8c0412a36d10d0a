"""Each combination's state, from its results folder, the journal and the queue-manager."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from cobaltlike.model.jobs import WAITING
from cobaltlike.parsing.text import counted, printable
from cobaltlike.sweep._combinations import gathered
from cobaltlike.sweep._daemons import Daemons, Job
from cobaltlike.sweep._file import SweepFile
from cobaltlike.sweep._journal import Journal, Record, digest_of
from cobaltlike.sweep._plan import Plan, label
from cobaltlike.sweep._receipts import Origin
from cobaltlike.sweep._report import Combination, Report, State
from cobaltlike.sweep._results import STALE, Results

#: A job ends with these after it has said why, in the last line of its log.
STEP_FAILED = 1
CANNOT_START = 127

_TAIL_BYTES = 2000


class SweepStatus:
    """The state of every combination, keyed by results folder.

    `save` is called with each record that changes.
    """

    def __init__(
        self,
        file: SweepFile,
        plans: list[Plan],
        journal: Journal,
        daemons: Daemons,
        save: Callable[[Record], None] = lambda record: None,
    ) -> None:
        self.plans = {plan.results: plan for plan in plans}
        self.digests = {plan.results: digest_of(plan) for plan in plans}
        self.records = journal.records()
        self.live: dict[str, Job] = {}
        self._file = file
        self._journal = journal
        self._daemons = daemons
        self._save = save
        submitted = {folder: record.plan for folder, record in self.records.items()}
        self.results = {f: Results(file.folder, p, submitted.get(f)) for f, p in self.plans.items()}
        self._gather = {plan.results: tuple(gathered(file, plan.parameters)) for plan in plans}
        self._done: dict[str, Origin] = {}  # Each with the origin of its figures.
        self._stale: dict[str, str] = {}  # Each with the reason, until a job is submitted for it.
        self._adopt()
        self.refresh()
        # Last: a job that ends in between must not look as if it had left nothing.
        self._done.clear()
        for folder in self.plans:
            self._inspect(folder)
        self._stale_warning = self._describe_stale()

    def refresh(self) -> None:
        unended = {f: r for f, r in self.records.items() if r.jobid and not r.outcome}
        jobs = self._daemons.jobs(record.jobid for record in unended.values() if record.jobid)
        for record in unended.values():
            self.note(record, jobs.get(record.key))

    def note(self, record: Record, job: Job | None) -> None:
        """Take in what the queue-manager says of a record's job."""
        folder = record.plan.results
        if job and job["state"] != "done":
            self.live[folder] = job
            self._stale.pop(folder, None)
            self.keep(replace(record, jobid=job["jobid"]))
            return
        if job is None:
            reason = f"the queue-manager no longer knows job {record.jobid}"
            ended = replace(record, outcome="unknown", reason=reason)
        else:
            ended = replace(
                record,
                jobid=job["jobid"],
                outcome=job["outcome"],
                reason=self._why(job),
                nodes=tuple(job["location"] or ()),
            )
            if job["outcome"] == "failed" and job["exit_status"] == CANNOT_START:
                ended = replace(ended, outcome="refused")  # Another attempt would do no better.
        self.keep(ended)
        # A shared file system may show the outputs late, so a job that we watched is believed.
        is_believed = self.live.pop(folder, None) and ended.outcome == "completed"
        self._done.pop(folder, None)
        results = self.results.get(folder)
        if results and ((is_believed and self._is_current(ended)) or not results.due()):
            self._done[folder] = results.origin(self._gather[folder])

    def keep(self, record: Record) -> None:
        if record != self.records.get(record.plan.results):
            self._save(record)
            self.records[record.plan.results] = record

    def start_over(self, folder: str) -> None:
        """Set aside a combination's results, and give it all its attempts anew."""
        self.results[folder].migrate()
        self.results[folder].set_all_aside()
        self._done.pop(folder, None)
        self._stale.pop(folder, None)
        self._stale_warning = self._describe_stale()
        if (record := self.records.get(folder)) and record.outcome:
            self.keep(replace(record, attempts=0))

    def attempts_used(self, folder: str) -> int:
        """The attempts that count against the combination as it is now."""
        record = self.records.get(folder)
        return record.attempts if record and self._counts(record) else 0

    def state(self, folder: str) -> State:
        if job := self.live.get(folder):
            return "queued" if job["state"] in WAITING else "running"
        if folder in self._done:
            return "done"
        attempts_used = self.attempts_used(folder)
        outcome = self.records[folder].outcome if attempts_used else None
        if not outcome:
            return "pending"
        if outcome == "deleted":
            return "cancelled"
        return (
            "failed"
            if outcome == "refused" or attempts_used > self._file.entries.retries
            else "pending"
        )

    def report(self, *warnings: str) -> Report:
        notes = [self._stale_warning] if self._stale else []
        if strays := len(self.live.keys() - self.plans.keys()):
            jobs = counted(strays, "job")
            notes.append(f"{jobs} of combinations that the file no longer has will go on")
        combinations = tuple(map(self._combination, self.plans))
        return Report(self._file.name, combinations, (*notes, *warnings))

    def _combination(self, folder: str) -> Combination:
        record = self.records.get(folder)
        state = self.state(folder)
        attempts = 0
        origin = Origin()
        reason = self._stale.get(folder, "")
        # The job that made a stale result, or that failed for another plan, says nothing now.
        if record and (state != "pending" or self._counts(record)):
            attempts = record.attempts
            live = self.live.get(folder)
            nodes = tuple(live["location"] or ()) if live else record.nodes
            origin = Origin(record.jobid, nodes, record.plan.setup.digests if record.jobid else "")
            reason = record.reason
        if state == "done":
            made = self._done[folder]
            # Older receipts lack the job or its nodes.
            if made.jobid and (made.nodes or made.jobid != origin.jobid):
                origin = made
            reason = ""
        parameters = dict(self.plans[folder].parameters)
        results = self.results[folder]
        files = partial(results.gathered, self._gather[folder])
        return Combination(
            parameters,
            results.folder,
            state,
            attempts,
            origin.jobid,
            reason,
            origin.nodes,
            origin.image_digest,
            files,
            results.origins,
        )

    def _counts(self, record: Record) -> bool:
        """Whether it is an attempt at the present plan that has not succeeded, or not yet."""
        return record.outcome != "completed" and self._is_current(record)

    def _is_current(self, record: Record) -> bool:
        return record.digest == self.digests.get(record.plan.results)

    def _adopt(self) -> None:
        """Find the jobs of a run that was killed before it could record their ids."""
        if without_id := [r for r in self.records.values() if not (r.jobid or r.outcome)]:
            jobs = self._daemons.live_jobs(self._journal)
            for record in without_id:
                if record.key in jobs:
                    self.note(record, jobs[record.key])

    def _why(self, job: Job) -> str:
        if job["outcome"] == "completed":
            return ""
        if job["outcome"] == "failed" and job["exit_status"] in (STEP_FAILED, CANNOT_START):
            with (
                suppress(OSError, IndexError),
                self._journal.log_of(job["jobid"]).open("rb") as log,
            ):
                log.seek(max(os.fstat(log.fileno()).st_size - _TAIL_BYTES, 0))
                return printable(log.read().decode(errors="replace").splitlines()[-1])
        return str(job["reason"])

    def _inspect(self, folder: str) -> None:
        """Notes whether the folder is done or stale. Raises if it is another combination's."""
        plan = self.plans[folder]
        results = self.results[folder]
        if folder in self.live:
            self._require_same(plan, self.records[folder].plan.parameters, "awaits")
        if not (due := results.due()):
            self._done[folder] = results.origin(self._gather[folder])
            return
        receipts = results.receipts()
        for step in plan.steps:
            receipt = receipts.get(step.name)
            if receipt and not results.missing(step, receipt):
                self._require_same(plan, receipt.parameters, "holds")
        reasons = [f"step {name} is stale: {why}" for name, why in due.items() if why]
        if reasons and folder not in self.live:
            self._stale[folder] = printable(reasons[0])

    def _describe_stale(self) -> str:
        if not self._stale:
            return ""
        folder, reason = next(iter(self._stale.items()))
        return (
            f"{counted(len(self._stale), 'combination')} to redo "
            f"(for {self.plans[folder].label}, {reason}); "
            f"a run moves the old outputs to {STALE} in each results folder"
        )

    def _require_same(self, plan: Plan, earlier: dict[str, str], verb: str) -> None:
        for name, value in plan.parameters.items():
            if earlier.get(name, value) != value:
                self._file.top.at("results").fail(
                    f"{plan.results} {verb} the results of {label(earlier)}, not of {plan.label}; "
                    f"give {{{name}}} a place in results"
                )
