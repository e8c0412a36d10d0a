"""Copies a job's inputs to its hosts before its script, and fetches its outputs afterwards."""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from cobaltlike.drivers.launch import Script
from cobaltlike.forker.task import ForkerReport
from cobaltlike.model.process_groups import SYSTEM_FAILURE, Cause, GroupState
from cobaltlike.parsing.durations import as_words
from cobaltlike.parsing.text import printable
from cobaltlike.system.drivers import Drivers
from cobaltlike.system.execution import forker_tasks, staging_scripts
from cobaltlike.system.execution.forker_client import ForkerApi
from cobaltlike.system.execution.host_source import Host, HostSources, is_head
from cobaltlike.system.execution.job_logs import JobLogs
from cobaltlike.system.state import ProcessGroup
from cobaltlike.system.updates import Updates
from cobaltlike.timing.waiting import together

_GRACE_S = 30  # To move into place what has arrived.
_FETCH_ATTEMPTS = 2


def staging_task(group: ProcessGroup) -> str | None:
    """The name of the forker's task that copies this group's files now, if one does."""
    if group.phase is GroupState.STAGING_OUT:
        return f"{group.task}-get{group.fetch_attempt}"
    return f"{group.task}-put" if group.phase is GroupState.STAGING_IN else None


@dataclass
class Staging:
    """The steps for groups that stage files. The forker runs each copy, and bounds its time."""

    updates: Updates
    sources: HostSources
    drivers: Drivers
    forker: ForkerApi
    logs: JobLogs
    timeout_s: float

    async def begin(self, group: ProcessGroup) -> None:
        news = "copying its inputs" if group.put else "making its working folder"
        await self.updates.group(group, lambda g, now: g.moved(GroupState.STAGING_IN, now, news))

    async def stage_in(self, group: ProcessGroup) -> float | None:
        report = await self._copy(group, staging_scripts.put_script)
        if report.status is None:
            return None
        if report.status == 0:
            staged = partial(ProcessGroup.moved, reason="its inputs are in place", is_staged=True)
            await self.updates.group(group, lambda g, now: staged(g, GroupState.LAUNCHING, now))
            return None
        source = self.sources.of(group)
        cause = source.loss_cause(group) if report.cause == Cause.NODE else Cause.SYSTEM
        reason = f"its inputs could not be copied: {self._problem(report)}"
        await self.updates.group(group, lambda g, now: g.failed(now, reason, cause))
        return None

    async def stage_out(self, group: ProcessGroup) -> float | None:
        report = await self._copy(group, staging_scripts.get_script)
        if report.status is None:
            return None
        if report.cause == Cause.NODE and group.fetch_attempt < _FETCH_ATTEMPTS:
            again = await self.sources.of(group).check_after_failure(group)
            if again is None:
                attempt = group.fetch_attempt + 1
                await self.updates.group(group, lambda g, _: replace(g, fetch_attempt=attempt))
            return again
        problem = self._problem(report) if report.status and group.get else ""
        if problem:
            await self.logs.add(group, f"not all outputs were fetched: {problem}")
        is_notice = report.status == 0 and report.cause == Cause.SYSTEM
        notice = printable(report.reason) if is_notice else ""
        await self.updates.group(group, partial(_fetched, problem, notice))
        return None

    async def _copy(
        self,
        group: ProcessGroup,
        script_for: Callable[[ProcessGroup, Sequence[Host], Collection[str]], Script],
    ) -> ForkerReport:
        """How the copy stands. It is started if it has not been, or the head has cut it short."""
        name = str(staging_task(group))
        if answer := await self.forker.ask("report", name):
            if (report := ForkerReport(**answer)).cause != "head":
                return report
            await self.forker.ask("forget", name)
        source = self.sources.of(group)
        hosts = [host for host in source.hosts(group)[0] if source.is_up(group, host.name)]
        if not hosts:
            return ForkerReport(status=SYSTEM_FAILURE, reason="none of its nodes is up")
        are_head = await together(is_head(host, self.drivers) for host in hosts)
        on_head = {host.name for host, is_here in zip(hosts, are_head, strict=True) if is_here}
        task = dataclasses.replace(
            forker_tasks.task_of(group, script_for(group, hosts, on_head)),
            name=name,
            stdout=None,
            stderr=None,
            log=None,
            walltime_s=self.timeout_s,
            grace_s=_GRACE_S,
        )
        return ForkerReport(**await self.forker.ask("start", task))

    def _problem(self, report: ForkerReport) -> str:
        if report.cause == Cause.WALLTIME:
            return f"it took longer than {as_words(self.timeout_s)}"
        return printable(report.reason)


def _fetched(problem: str, notice: str, group: ProcessGroup, now: float) -> ProcessGroup:
    """A job whose outputs are missing has not completed, whatever its script has said."""
    if group.mode == "interactive" and (problem or notice):
        # A job that was given back has a last reason of its own.
        news = notice or f"not all outputs were fetched: {problem}"
        group = group.moved(group.phase, now, news)
    if not problem:
        reason = f"{group.ending}; {notice}" if notice else group.ending
        return group.moved(GroupState.TERMINATED, now, reason)
    reason = f"{group.ending}, but not all outputs were fetched: {problem}"
    if group.cause is None and group.exit_status == 0:
        return group.failed(now, reason)
    return group.moved(GroupState.TERMINATED, now, reason)
