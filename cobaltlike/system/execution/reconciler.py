"""Takes each process group from its build to its end."""

import dataclasses
import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from cobaltlike.component.log import log
from cobaltlike.component.reconciler import Reconciler
from cobaltlike.faults import Code, Fault, Unavailable
from cobaltlike.forker.task import ForkerReport, ForkerTask
from cobaltlike.host import job_log
from cobaltlike.model.health import Outage
from cobaltlike.model.process_groups import EVICTIONS, SYSTEM_FAILURE, Cause, GroupState
from cobaltlike.parsing.durations import as_words
from cobaltlike.parsing.hostlists import fold
from cobaltlike.providers import TASK_PREFIX
from cobaltlike.system.execution import forker_tasks
from cobaltlike.system.execution.forker_client import ForkerApi
from cobaltlike.system.execution.host_source import HostSources, is_head
from cobaltlike.system.execution.job_logs import JobLogs
from cobaltlike.system.staging.scripts import in_working_folder
from cobaltlike.system.staging.steps import Staging, staging_task
from cobaltlike.system.state import ProcessGroup, SystemState
from cobaltlike.system.updates import Updates
from cobaltlike.timing.deadlines import Deadlines
from cobaltlike.timing.waiting import Clock, sleep

_KILL_AGAIN_S = 5
_LOOK_AGAIN_S = 1
_TICK_S = 0.001
_EXTENSION_LOOKS = 60
_EXTENSION_PAUSE_S = 0.05
_OUT_OF_REACH = "its script cannot be reached now, so it cannot be given more time"
_HOST_IS_GONE = (Cause.NODE, Cause.SYSTEM)


@dataclass
class GroupReconciler:
    """Has each group's script started once its hosts are ready, and follows it to its end."""

    db: SystemState
    updates: Updates
    sources: HostSources
    forker: ForkerApi
    staging: Staging
    logs: JobLogs
    run_dir: str
    launch_timeout_s: float
    deadlines: Deadlines
    clock: Clock

    def __post_init__(self) -> None:
        self._steps: dict[GroupState, Callable[[ProcessGroup], Awaitable[float | None]]] = {
            GroupState.BUILDING: lambda group: self.sources.of(group).prepare(group),
            GroupState.LAUNCHING: self._launch,
            GroupState.STAGING_IN: self._stage_in,
            GroupState.RUNNING: self._supervise,
            GroupState.KILLING: self._supervise,
            GroupState.STAGING_OUT: self._stage_out,
        }
        self._outage: Outage | None = None
        self._ended: dict[int, ProcessGroup] = {}
        self.reconciler: Reconciler[int] = Reconciler("process group", self.clock, self._step)
        self.tidier: Reconciler[int] = Reconciler("ended process group", self.clock, self._tidy)
        self.db.groups.watch(self._group_changed)

    def poke_all(self) -> None:
        for number in self.db.groups:
            self.reconciler.poke(number)

    def outage(self) -> Outage | None:
        """Why the last script could not be started, while any group still waits for its own."""
        unstarted = (GroupState.BUILDING, GroupState.LAUNCHING, GroupState.STAGING_IN)
        if self._outage and not any(group.phase in unstarted for group in self.db.groups.values()):
            self._outage = None
        return self._outage

    async def extend(self, groups: list[ProcessGroup], walltime_s: float) -> None:
        """The shepherd hears first, or it might end a script that has been given more time."""
        group = _running(next(iter(groups), None))
        await self._require_in_time(group)
        await self.sources.of(group).extend(group, walltime_s)
        await self.forker.ask("extend", group.task, walltime_s)
        if walltime_s > group.walltime_s:
            await self._await_extension(group, walltime_s)

        def transaction() -> None:
            current = _running(self.db.groups.get(group.id))
            self.sources.of(current).note_end(current, (current.starttime or 0) + walltime_s)
            self.db.groups.put(group.id, replace(current, walltime_s=walltime_s))

        await self.db.write(transaction)

    async def _require_in_time(self, group: ProcessGroup) -> ForkerReport:
        """A shepherd and a node keep the time by themselves, so more must be able to reach them."""
        answer = await self.forker.ask("report", group.task)
        report = ForkerReport(**answer) if answer else None
        if report is None or report.status is not None:
            raise Fault("its script is not running", Code.JOB)
        if report.ran_s >= group.walltime_s:
            raise Fault("its walltime has run out", Code.JOB)
        if report.is_behind or report.is_interrupted:
            raise Unavailable(_OUT_OF_REACH)
        return report

    async def _await_extension(self, group: ProcessGroup, walltime_s: float) -> None:
        """Until the script's node, if it runs on one, has taken the new walltime."""
        for _ in range(_EXTENSION_LOOKS):
            report = await self._require_in_time(replace(group, walltime_s=walltime_s))
            if report.extended_to_s in (None, walltime_s):
                return
            await sleep(self.clock, _EXTENSION_PAUSE_S)
        raise Unavailable(_OUT_OF_REACH)

    def task_ended(self, task: str | None) -> None:
        """The forker says that this task has ended. With None, any task may have."""
        if task is None:
            self.poke_all()
        elif (number := task.partition("-")[0]).isdecimal():
            self.reconciler.poke(int(number))

    async def clear_spool(self) -> None:
        """Have the forker drop, and if need be kill, the tasks that no live group owns."""
        names = await self.forker.ask("names")
        live = [g for g in self.db.groups.values() if g.phase is not GroupState.TERMINATED]
        owned = {name for group in live for name in (group.task, staging_task(group))}
        for name in set(names) - owned:
            if not name.startswith(TASK_PREFIX):
                await self.forker.ask("forget", name)

    def _group_changed(
        self, number: int, old: ProcessGroup | None, new: ProcessGroup | None
    ) -> None:
        if new is None:
            return
        if old is None or old.events != new.events:
            reason = new.events[-1].reason
            log.info("group {id} (job {job}): {reason}", id=number, job=new.jobid, reason=reason)
        if new.phase is GroupState.TERMINATED:
            self._ended[number] = new
            self.tidier.poke(number)
        else:
            self.reconciler.poke(number)

    async def _step(self, number: int) -> float | None:
        group = self.db.groups.get(number)
        if group is None or group.phase not in self._steps:
            return None
        return await self._steps[group.phase](group)

    async def _launch(self, group: ProcessGroup) -> None:
        if group.stages_files and not group.is_staged:
            await self.staging.begin(group)
            return
        task = await self._task(group)
        try:
            answer = await self.forker.ask("start", task)
        except Unavailable as fault:
            await self._wait_for_forker(group, fault)
        else:
            self._outage = None
            await self.updates.group(group, partial(self._started, ForkerReport(**answer)))
            if group.skips_script:
                await self.logs.add(group, _why_held(group))

    async def _stage_in(self, group: ProcessGroup) -> float | None:
        try:
            again = await self.staging.stage_in(group)
        except Unavailable as fault:
            await self._wait_for_forker(group, fault)
            return None
        self._outage = None
        return again

    async def _stage_out(self, group: ProcessGroup) -> float | None:
        """Outputs are worth any wait for the forker, but the removal of a folder is not."""
        try:
            return await self.staging.stage_out(group)
        except Unavailable:
            if group.fetches or not self._is_forker_late(group):
                raise
        await self.updates.group(group, lambda g, at: g.moved(GroupState.TERMINATED, at, g.ending))
        return None

    def _is_forker_late(self, group: ProcessGroup) -> bool:
        return self.deadlines.after(group.since, self.launch_timeout_s).has_passed

    async def _task(self, group: ProcessGroup) -> ForkerTask:
        source = self.sources.of(group)
        plain = forker_tasks.script_of(group, group.starttime or self.clock.seconds())
        script = source.wrap(group, plain)
        if group.stages_files and not forker_tasks.is_placeholder(group):
            first = source.hosts(group)[0]
            # A simulated node's working folder is on the head too.
            is_in_reach = group.mode != "head" and await is_head(first, self.staging.drivers)
            stays = not (script.relay or is_in_reach)
            script = source.wrap(group, in_working_folder(group, plain, first, stays))
        if script.relay is None:  # It runs here, and may want to call us.
            script = script._replace(env={"COBALTLIKE_SERVER": self.run_dir} | script.env)
        task = forker_tasks.task_of(group, script)
        return dataclasses.replace(task, log=None) if group.skips_script else task

    async def _wait_for_forker(self, group: ProcessGroup, fault: Unavailable) -> None:
        """Have the launch repeated. Give it up only once the forker says that it never began."""
        since = self._outage.since if self._outage else self.clock.seconds()
        self._outage = Outage("forker", since, f"no script can be started: {fault}")
        task = staging_task(group) or group.task
        if not self._is_forker_late(group) or await self.forker.ask("report", task):
            raise fault
        reason = f"could not start the script: {fault}"
        await self.updates.group(group, lambda g, now: g.failed(now, reason, Cause.OUTAGE))

    def _started(self, report: ForkerReport, group: ProcessGroup, now: float) -> ProcessGroup:
        started = forker_tasks.start_of(report.started or now, report, now)
        group = self._with_start(group, started)
        news = _why_held(group) if group.skips_script else "the script started"
        return group.moved(GroupState.RUNNING, started, news)

    def _with_start(self, group: ProcessGroup, started: float) -> ProcessGroup:
        self.sources.of(group).note_end(group, started + group.walltime_s)
        return replace(group, starttime=started)

    async def _supervise(self, group: ProcessGroup) -> float | None:
        """The forker is asked first: a script may have ended in time while we were down."""
        answer = await self.forker.ask("report", group.task)
        if not answer:
            is_unstarted = group.task in await self.forker.ask("names")
            ended = forker_tasks.ended_unstarted if is_unstarted else forker_tasks.ended_unreported
            await self.updates.group(group, ended)
            return None
        report, source = ForkerReport(**answer), self.sources.of(group)
        loss = source.loss(group) if report.status != 0 and group.cause is None else None
        if loss:
            await self._terminate(group, source.loss_cause(group), loss)
            return None
        if report.is_interrupted:
            return await self._resume(group, report)
        if report.status is None:
            return await self._watch_script(group, report)
        return await self._conclude(group, report)

    async def _resume(self, group: ProcessGroup, report: ForkerReport) -> float | None:
        """The head has restarted under a script that runs on a node, or under a placeholder."""
        if group.cause in _HOST_IS_GONE:
            lost = dataclasses.replace(report, status=SYSTEM_FAILURE, may_linger=True)
            return await self._conclude(group, lost)
        await self.forker.ask("start", await self._task(group))
        if group.phase is GroupState.KILLING:
            await self.forker.ask("signal", group.task, signal.SIGTERM, group.events[-1].reason)
        return self.clock.seconds() + _LOOK_AGAIN_S

    async def _conclude(self, group: ProcessGroup, report: ForkerReport) -> float | None:
        """A script that has failed may be the victim of a lost host, so that is settled first."""
        source = self.sources.of(group)
        if report.status and not group.cause and report.cause != Cause.WALLTIME:
            again = await source.check_after_failure(group)
            if again is not None:
                return again

        def ended(current: ProcessGroup, now: float) -> ProcessGroup:
            current = source.note_result(current, report)
            return forker_tasks.ended(current, report, source.loss_cause(current), now)

        if report.cause == "head":
            await self.logs.add(group, report.reason)
        if forker_tasks.has_finished_in_grace(group, report) and not group.signals:
            await self.logs.add(group, job_log.completed(0))  # Its shepherd took it as cut short.
        await self.updates.group(group, ended)
        return None

    async def _watch_script(self, group: ProcessGroup, report: ForkerReport) -> float | None:
        """Pass on signals, and enforce the walltime as the forker counts it, on a steady clock."""
        now = self.clock.seconds()
        why = group.events[-1].reason if group.cause else ""
        if group.signals:
            await self._send_signals(group, why)
            return None
        if group.phase is GroupState.KILLING:
            grace = self.deadlines.after(group.since, group.grace_s)
            if not grace.has_passed:
                return grace.at
            if self._awaits_node(group, report, grace.at):
                return now + _LOOK_AGAIN_S
            await self.forker.ask("signal", group.task, signal.SIGKILL, why)
            return now + _KILL_AGAIN_S
        if len(report.notes) > group.notes_seen:
            await self.updates.group(group, lambda g, at: forker_tasks.with_notes(g, report, at))
        started = group.starttime and forker_tasks.start_of(group.starttime, report, now)
        if started and started != group.starttime:
            await self.updates.group(group, lambda g, _: self._with_start(g, started))
        left_s = group.walltime_s - report.ran_s
        if left_s > _TICK_S:
            return now + left_s
        if self._awaits_node(group, report, now + left_s):
            return now + _LOOK_AGAIN_S
        why = f"the walltime of {as_words(group.walltime_s)} ran out"

        def timed_out(current: ProcessGroup, at: float) -> ProcessGroup:
            if current.walltime_s != group.walltime_s:  # It was extended while we asked.
                return current
            return current.signalled(signal.SIGTERM, at, Cause.WALLTIME, why)

        await self.updates.group(group, timed_out)
        return None

    def _awaits_node(self, group: ProcessGroup, report: ForkerReport, due: float) -> bool:
        """A script on a node that we are cut off from may have ended well, and in time."""
        if not report.is_behind or group.cause in (*_HOST_IS_GONE, *EVICTIONS):
            return False
        return not self.sources.of(group).catch_up_deadline(group, due).has_passed

    async def _send_signals(self, group: ProcessGroup, why: str) -> None:
        for number in group.signals:
            await self.forker.ask("signal", group.task, number, why)
        sent = len(group.signals)
        await self.updates.group(
            group, lambda g, _: replace(g, signals=g.signals[sent:]), in_any_phase=True
        )

    async def _terminate(self, group: ProcessGroup, cause: Cause, why: str) -> None:
        await self.updates.group(group, lambda g, now: g.signalled(signal.SIGTERM, now, cause, why))

    async def _tidy(self, number: int) -> None:
        """This may fail: clear_spool follows up, and the reason is in the job's history too."""
        group = self._ended.pop(number, None)
        if group is None:
            return
        if group.starttime is None:
            await self.logs.add(group, group.events[-1].reason)
        if news := forker_tasks.news_of_guests(group):
            await self.logs.add(group, news)
        with suppress(Unavailable):
            await self.forker.ask("forget", group.task)
            if group.stages_out:
                await self.clear_spool()


def _why_held(group: ProcessGroup) -> str:
    return f"the script is not run; the nodes are held to debug {fold(group.kept)}"


def _running(group: ProcessGroup | None) -> ProcessGroup:
    if group is None or group.phase is not GroupState.RUNNING:
        raise Fault("its script is not running", Code.JOB)
    return group
