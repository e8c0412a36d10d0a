"""Takes each process group from its build to its end."""

import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress

from msgspec.structs import replace

from cobaltlike.component.log import log
from cobaltlike.component.reconciler import Reconciler
from cobaltlike.drivers.launch import Script
from cobaltlike.faults import Code, Fault, Unavailable
from cobaltlike.forker.task import ForkerReport
from cobaltlike.model.nodes import FailureKind, Node, Phase
from cobaltlike.model.process_groups import Cause, GroupState
from cobaltlike.parsing.durations import as_words
from cobaltlike.parsing.text import printable
from cobaltlike.providers import TASK_PREFIX
from cobaltlike.system.allocation.assignment import Assignment
from cobaltlike.system.allocation.failure_analysis import FailureAnalysis, is_fit, is_settled
from cobaltlike.system.execution import forker_tasks
from cobaltlike.system.execution.forker_client import Forker
from cobaltlike.system.leases.reconciler import LeaseReconciler
from cobaltlike.system.nodes import transitions
from cobaltlike.system.nodes.bench import Bench
from cobaltlike.system.nodes.liveness import Liveness
from cobaltlike.system.state import ProcessGroup

_KILL_AGAIN_S = 5
_TICK_S = 0.001


class GroupReconciler:
    def __init__(
        self,
        bench: Bench,
        forker: Forker,
        assignment: Assignment,
        watch: Liveness,
        leases: LeaseReconciler,
        server: str,
    ):
        db, clock = self._db, self._clock = bench.db, bench.clock
        self._bench = bench
        self._forker = forker
        self._assignment = assignment
        self._watch = watch
        self._leases = leases
        self._server = server
        self._short: set[int] = set()  # The groups that could use a spare.
        self._steps: dict[GroupState, Callable[[ProcessGroup], Awaitable[float | None]]] = {
            GroupState.BUILDING: self._await_nodes,
            GroupState.LAUNCHING: self._launch,
            GroupState.RUNNING: self._supervise,
            GroupState.KILLING: self._supervise,
        }
        self.driver: Reconciler[int] = Reconciler("process group", clock, self._step)
        self.tidier: Reconciler[int] = Reconciler("ended process group", clock, self._tidy)
        self._ended: dict[int, ProcessGroup] = {}
        db.groups.watch(self._group_changed)
        db.nodes.watch(self._node_changed)

    def poke_all(self) -> None:
        for number in self._db.groups:
            self.driver.poke(number)

    async def extend(self, key: str, walltime_s: float) -> None:
        """The shepherd first: it must not end a script that the books have given more time."""
        group = next((group for group in self._db.groups.values() if group.key == key), None)
        if group is None or group.phase is not GroupState.RUNNING:
            raise Fault("its script is not running", Code.JOB)
        if group.provider:
            await self._leases.extend(group, walltime_s)
        await self._forker.ask("extend", group.task, walltime_s)

        def longer() -> None:
            current = self._db.groups.get(group.id)
            if current is None or current.phase is not GroupState.RUNNING:
                raise Fault("its script is not running", Code.JOB)
            self._expect_back(current, (current.starttime or 0) + walltime_s)
            self._db.groups.put(group.id, replace(current, walltime_s=walltime_s))

        await self._db.write(longer)

    def forker_news(self, task: str | None) -> None:
        if task is None:
            self.poke_all()
        elif (number := task.partition("-")[0]).isdecimal():
            self.driver.poke(int(number))

    async def clear_spool(self) -> None:
        """Have the forker drop, and if need be kill, the tasks that no live group owns."""
        names = await self._forker.ask("names")
        groups = self._db.groups.values()
        owned = {group.task for group in groups if group.phase is not GroupState.TERMINATED}
        for name in set(names) - owned:
            if not name.startswith(TASK_PREFIX):
                await self._forker.ask("forget", name)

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
            self.driver.poke(number)

    def _node_changed(self, name: str, old: Node | None, new: Node | None) -> None:
        if new and new.group is not None and is_settled(new):
            self.driver.poke(new.group)
        elif new and new.at_rest:
            for number in self._short:
                self.driver.poke(number)

    async def _step(self, number: int) -> float | None:
        self._short.discard(number)
        group = self._db.groups.get(number)
        if group is None or group.phase not in self._steps:
            return None
        return await self._steps[group.phase](group)

    async def _await_nodes(self, group: ProcessGroup) -> float | None:
        if group.provider:
            return None  # Its lease moves it on.
        nodes, now = self._nodes(group), self._clock.seconds()
        pool = self._bench.pool(nodes[0])
        if all(map(is_fit, nodes)):
            early = [node for node in nodes if node.since < now - pool.probe_interval_s]
            if not await self._watch.all_answer(early):
                return now + pool.probe_interval_s
            began, ready = group.events[0].time, "the nodes are ready"
            if began <= now and not self._bench.jumps.has_jumped_since(began):
                ready += f" after {as_words(max(self._clock.seconds() - began, 0))}"
            await self._change(group, lambda g, now: g.moved(GroupState.LAUNCHING, now, ready))
        elif any(is_settled(node) and not is_fit(node) for node in nodes):
            self._short.add(group.id)
            await self._triage(group)
        return None

    async def _triage(self, group: ProcessGroup) -> None:
        catalog = self._bench.catalog
        if problem := await catalog.problem(group.image, group.options):
            await self._change(group, lambda g, now: g.failed(now, problem[0], Cause.OUTAGE))
            return
        images = await catalog.names()
        await self._change(
            group, lambda g, _: FailureAnalysis(self._bench, self._assignment, g, images).run()
        )

    async def _launch(self, group: ProcessGroup) -> None:
        try:
            script = self._wrapped(group, forker_tasks.script_of(group, self._clock.seconds()))
            if script.relay is None:  # It runs here, and may want to call us.
                script = script._replace(env={"COBALTLIKE_SERVER": self._server} | script.env)
            report = ForkerReport(
                **await self._forker.ask("start", forker_tasks.task_of(group, script))
            )
        except Unavailable as fault:
            waited_s = self._clock.seconds() - self._bench.jumps.counted_from(group.since)
            if waited_s < self._bench.settings.launch_timeout_s:
                raise
            reason = f"could not start the script: {fault}"
            await self._change(group, lambda g, now: g.failed(now, reason, Cause.OUTAGE))
        else:
            await self._change(group, lambda current, now: self._started(current, report, now))

    def _wrapped(self, group: ProcessGroup, script: Script) -> Script:
        if group.provider:
            return self._leases.wrap(group, script)
        first = self._nodes(group)[0]
        script = script._replace(is_watched=self._watch.covers(first))
        return self._bench.drivers.launcher(first).wrap(script, first.address)

    def _started(self, group: ProcessGroup, report: ForkerReport, now: float) -> ProcessGroup:
        started = forker_tasks.start_of(report.started or now, report, now)
        self._expect_back(group, started + group.walltime_s)
        return group.moved(GroupState.RUNNING, started, "the script started", starttime=started)

    def _redated(self, group: ProcessGroup, started: float) -> ProcessGroup:
        self._expect_back(group, started + group.walltime_s)
        return replace(group, starttime=started)

    def _expect_back(self, group: ProcessGroup, ends: float) -> None:
        for node in self._nodes(group):
            allocation = node.allocation and replace(node.allocation, ends=ends, started=True)
            self._db.save(replace(node, allocation=allocation))

    async def _supervise(self, group: ProcessGroup) -> float | None:
        """Ask first, so that a script that ended in time while we were down is not blamed."""
        answer = await self._forker.ask("report", group.task)
        report = answer and ForkerReport(**answer)
        if report and report.status != 0 and group.cause is None and (loss := self._loss(group)):
            cause = forker_tasks.loss_cause(group)
            await self._change(group, lambda g, now: g.signalled(signal.SIGTERM, now, cause, loss))
            return None
        if report is None or report.status is not None:
            return await self._conclude(group, report)
        return await self._keep_time(group, report)

    async def _conclude(self, group: ProcessGroup, report: ForkerReport | None) -> float | None:
        """A script that fails with a silent node may be the victim, so that is settled first."""
        nodes = self._nodes(group)
        suspicious = report and report.status and not group.cause and report.cause != Cause.WALLTIME
        if suspicious and group.provider:
            await self._leases.confirm(group)
        elif suspicious and not await self._watch.all_answer(nodes):
            began = self._bench.jumps.counted_from(group.starttime or group.since)
            pool, now = self._bench.pool(nodes[0]), self._clock.seconds()
            if now < began + group.walltime_s + 2 * pool.lost_after_s:
                return now + pool.probe_interval_s
        await self._change(group, lambda current, now: self._ended_by(current, report, now))
        return None

    def _ended_by(
        self, group: ProcessGroup, report: ForkerReport | None, now: float
    ) -> ProcessGroup:
        """A node that answers but drops the launcher would get the rerun, and every next job."""
        first, is_first_run = next(iter(self._nodes(group)), None), (group.runid or 1) == 1
        dropped = report and report.cause == Cause.NODE and not group.cause and is_first_run
        is_watched = first and is_fit(first) and transitions.deploy_of(first).watched
        if report and dropped and first and is_watched and not self._watch.was_cut_off(first):
            reason = f"lost the launcher's connection: {printable(report.reason)}"
            pool = self._bench.pool(first)
            self._db.save(transitions.quarantined(first, FailureKind.SILENCE, reason, pool, now))
        return forker_tasks.ended(group, report, now)

    async def _keep_time(self, group: ProcessGroup, report: ForkerReport) -> float | None:
        """By the forker's count of the time that the script has had, which no jump upsets."""
        now, why = self._clock.seconds(), group.events[-1].reason if group.cause else ""
        if group.signals:
            for number in group.signals:
                await self._forker.ask("signal", group.task, number, why)
            sent = len(group.signals)
            await self._change(
                group, lambda g, _: replace(g, signals=g.signals[sent:]), always=True
            )
            return None
        if group.phase is GroupState.KILLING:
            if now < (end := self._bench.jumps.counted_from(group.since) + group.grace_s):
                return end
            await self._forker.ask("signal", group.task, signal.SIGKILL, why)
            return now + _KILL_AGAIN_S
        if (
            group.starttime
            and forker_tasks.start_of(group.starttime, report, now) != group.starttime
        ):
            await self._change(group, lambda g, _: self._redated(g, now - report.ran_s))
        if (left_s := group.walltime_s - report.ran_s) > _TICK_S:
            return now + left_s
        why = f"the walltime of {as_words(group.walltime_s)} ran out"
        await self._change(
            group, lambda g, now: g.signalled(signal.SIGTERM, now, Cause.WALLTIME, why)
        )
        return None

    async def _tidy(self, number: int) -> None:
        """At best effort: clear_spool follows up, and the reason is in the job's history too."""
        if (group := self._ended.pop(number, None)) is None:
            return
        with suppress(Unavailable):
            if group.starttime is None and group.log:
                task = forker_tasks.task_of(group, forker_tasks.script_of(group, group.since))
                await self._forker.ask("note", task, group.events[-1].reason)
            await self._forker.ask("forget", group.task)

    def _nodes(self, group: ProcessGroup) -> list[Node]:
        return [self._db.nodes[name] for name in group.nodes]

    def _loss(self, group: ProcessGroup) -> str | None:
        for node in self._nodes(group):
            if node.phase is not Phase.READY and not (node.deploy and node.deploy.user_action):
                return f"{node.name} {node.quarantine.reason if node.quarantine else 'was lost'}"
        return None

    async def _change(
        self,
        seen: ProcessGroup,
        change: Callable[[ProcessGroup, float], ProcessGroup],
        always: bool = False,
    ) -> None:
        """Store a change, unless the group has left the phase in which the step saw it."""

        def transition() -> None:
            group = self._db.groups.get(seen.id)
            if group and (always or group.phase is seen.phase):
                self._db.groups.put(group.id, change(group, self._clock.seconds()))

        await self._db.write(transition)
