"""Copies a job's inputs to its hosts before its script, and fetches its outputs afterwards."""

import dataclasses
import signal
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from cobaltlike.drivers.launch import Script
from cobaltlike.forker.task import ForkerReport
from cobaltlike.model.preemption import TIDY_S
from cobaltlike.model.process_groups import EVICTIONS, SYSTEM_FAILURE, Cause, GroupState
from cobaltlike.parsing.durations import as_words
from cobaltlike.parsing.hostlists import some_of
from cobaltlike.parsing.text import printable
from cobaltlike.system.drivers import Drivers
from cobaltlike.system.execution import forker_tasks
from cobaltlike.system.execution.forker_client import ForkerApi
from cobaltlike.system.execution.host_source import Host, HostSources, is_head
from cobaltlike.system.execution.job_logs import JobLogs
from cobaltlike.system.staging import scripts
from cobaltlike.system.state import ProcessGroup
from cobaltlike.system.updates import Updates
from cobaltlike.timing.deadlines import Deadlines
from cobaltlike.timing.waiting import Clock, together

_FETCH_ATTEMPTS = 2
_FIRST_LOGIN_S = 60  # A node's sshd answers the probe before it lets users in.
_LOGIN_AGAIN_S = 3


def staging_task(group: ProcessGroup) -> str | None:
    """The name of the forker's task that copies this group's files now, if one does."""
    if group.phase is GroupState.STAGING_OUT:
        return f"{group.task}-get{group.fetch_attempt}"
    return _put_task(group) if group.phase is GroupState.STAGING_IN else None


def _put_task(group: ProcessGroup) -> str:
    return f"{group.task}-put"


@dataclass
class Staging:
    """The steps for groups that stage files. The forker runs each copy, and bounds its time."""

    updates: Updates
    sources: HostSources
    drivers: Drivers
    forker: ForkerApi
    logs: JobLogs
    deadlines: Deadlines
    clock: Clock

    async def begin(self, group: ProcessGroup) -> None:
        news = "copying its inputs" if group.put else "making its working folder"
        await self.updates.group(group, lambda g, now: g.moved(GroupState.STAGING_IN, now, news))

    async def stage_in(self, group: ProcessGroup) -> float | None:
        source = self.sources.of(group)
        if loss := source.loss(group):
            await self._give_up(group, loss, source.loss_cause(group))
            return None
        report = await self._copy(group, scripts.put_script)
        first_login = self.deadlines.after(group.since, _FIRST_LOGIN_S)
        if report.cause == Cause.NODE and not first_login.has_passed:
            await self.forker.ask("forget", _put_task(group))
            return min(first_login.at, self.clock.seconds() + _LOGIN_AGAIN_S)
        if report.status == 0:
            news = "its inputs are in place" if group.put else "its working folder is made"
            if group.put and (down := set(group.location) - self._up(group)):
                news = f"no inputs are copied to {some_of(down)}, which did not come up"
            await self.updates.group(
                group, lambda g, now: g.moved(GroupState.LAUNCHING, now, news, is_staged=True)
            )
        elif report.status is not None:
            cause = source.loss_cause(group) if report.cause == Cause.NODE else Cause.SYSTEM
            await self._give_up(group, _problem(group, report), cause)
        return None

    async def stage_out(self, group: ProcessGroup) -> float | None:
        if not await self._stop_inputs(group):
            return None
        report = await self._copy(group, scripts.get_script)
        if report.status is None:
            return None
        attempt = group.fetch_attempt + 1
        may_retry = attempt <= _FETCH_ATTEMPTS and self._time_for_copy_s(group, attempt) > 0
        if report.cause == Cause.NODE and self._up(group) and may_retry:
            again = await self.sources.of(group).check_after_failure(group)
            if again is None:
                await self.updates.group(group, lambda g, _: replace(g, fetch_attempt=attempt))
            return again
        problem = _problem(group, report) if report.status and group.fetches else ""
        if problem:
            await self.logs.add(group, f"not all outputs were fetched: {problem}")
        is_notice = report.status == 0 and report.cause == Cause.SYSTEM
        notice = printable(report.reason) if is_notice else ""
        await self.updates.group(group, partial(_fetched, problem, notice))
        return None

    async def _give_up(self, group: ProcessGroup, problem: str, cause: Cause) -> None:
        reason = f"its inputs could not be copied: {problem}"
        await self.updates.group(
            group, lambda g, now: g.finished(now, reason, exit_status=SYSTEM_FAILURE, cause=cause)
        )

    async def _stop_inputs(self, group: ProcessGroup) -> bool:
        """Whether their copy has ended. If it has not, the forker will tell us when it does."""
        answer = None if group.is_staged else await self.forker.ask("report", _put_task(group))
        if not answer or ForkerReport(**answer).status is not None:
            return True
        await self.forker.ask("signal", _put_task(group), signal.SIGTERM, group.ending)
        return False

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
        up = self._up(group)
        if not up and group.phase is GroupState.STAGING_IN:
            return ForkerReport(status=0)  # The job is keeping nodes that did not boot.
        if not up:
            what = "its lease is over" if group.provider else "none of its nodes is up"
            return ForkerReport(status=SYSTEM_FAILURE, reason=what)
        hosts = [host for host in self.sources.of(group).hosts(group) if host.name in up]
        are_head = await together(is_head(host, self.drivers) for host in hosts)
        on_head = {host.name for host, is_here in zip(hosts, are_head, strict=True) if is_here}
        task = dataclasses.replace(
            forker_tasks.task_of(group, script_for(group, hosts, on_head)),
            name=name,
            stdout=None,
            stderr=None,
            log=None,
            walltime_s=max(self._time_for_copy_s(group, group.fetch_attempt), 1),
            grace_s=TIDY_S,
        )
        return ForkerReport(**await self.forker.ask("start", task))

    def _time_for_copy_s(self, group: ProcessGroup, attempt: int) -> float:
        """Others wait for an evicted group's nodes, so a second attempt gets only what is left."""
        if group.cause not in EVICTIONS:
            return group.copy_s
        allowed_s = group.copy_s if group.fetches else TIDY_S
        if attempt == 1:
            return allowed_s
        return self.deadlines.after(group.since, allowed_s).at - self.clock.seconds()

    def _up(self, group: ProcessGroup) -> set[str]:
        return {name for name in group.location if self.sources.of(group).is_up(group, name)}


def _problem(group: ProcessGroup, report: ForkerReport) -> str:
    if report.cause == Cause.WALLTIME:
        return f"it took longer than {as_words(group.copy_s)}"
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
