"""Each node's history. It is written in the commits that change the node, and stays on disk."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

from msgspec.structs import replace

from cobaltlike.component.auth.identity import Role
from cobaltlike.component.rpc.decorators import automatic, exposed
from cobaltlike.component.store.store import Store
from cobaltlike.component.store.tables import Archive
from cobaltlike.faults import Code, Fault
from cobaltlike.model.node_history import NodeEvent, NodeHistory, NodeRun
from cobaltlike.model.node_history import NodeEventKind as Kind
from cobaltlike.model.nodes import Node, Phase
from cobaltlike.parsing.text import printable, quoted, suggestion
from cobaltlike.system.state import SystemState
from cobaltlike.timing.waiting import Clock

R = TypeVar("R")

#: Of each node. Runs and events count apart, so that short jobs do not push an admin's note out.
KEPT_PER_NODE = 100

_DIGITS = 12
_PRUNED_AT_ONCE = 500
_LATEST = "SELECT record FROM {table} WHERE key BETWEEN ? AND ? ORDER BY key DESC LIMIT ?"
_SURPLUS = f"""
    SELECT key FROM (
        SELECT key, row_number() OVER (
            PARTITION BY substr(key, 1, length(key) - {_DIGITS}) ORDER BY key DESC
        ) AS age FROM {{table}}
    ) WHERE age > ?
"""


class NodeHistories:
    """Records the runs that each node was in, and the changes in its service."""

    def __init__(self, store: Store, db: SystemState, clock: Clock) -> None:
        self._store = store
        self._db = db
        self._actor: str | None = None
        self._reason = ""
        self._clock = clock
        self._runs: Archive[str, NodeRun] = store.archive("node_runs", NodeRun)
        self._events: Archive[str, NodeEvent] = store.archive("node_events", NodeEvent)
        db.nodes.trigger(self._node_changed)

    @exposed(Role.USER)
    async def get_node_history(self, node: str) -> NodeHistory:
        """A node's latest `runs` and `events`, each with the oldest first.

        A run has `jobid`, `user`, `image`, `began`, `ended`, and the node's `failure` in it. An
        event has `time`, `actor`, `reason` and a `kind`: added, removed, down, up, quarantined,
        unavailable, recovered or power.
        """
        history = NodeHistory(
            await self._latest(self._runs, node), await self._latest(self._events, node)
        )
        if node not in self._db.nodes and not history.events:
            hint = suggestion(node, self._db.nodes)
            raise Fault(f"there is no node {quoted(node)}{hint}", Code.RESOURCES)
        return history

    @automatic(period=3600)
    async def prune_node_history(self) -> None:
        """Forget all but the latest runs and events of each node."""
        for archive in (self._runs, self._events):
            rows = await self._store.browse(_SURPLUS.format(table=archive.name), KEPT_PER_NODE)
            for first in range(0, len(rows), _PRUNED_AT_ONCE):
                some = rows[first : first + _PRUNED_AT_ONCE]
                await self._store.write(partial(_delete, archive, some))

    def attributed(
        self, transaction: Callable[[], R], actor: str | None, reason: str | None
    ) -> Callable[[], R]:
        """The transaction, with its events naming this user, and their reason for a return."""

        def run() -> R:
            self._actor = actor
            self._reason = printable(reason or "")[:500]
            try:
                return transaction()
            finally:
                self._actor = None
                self._reason = ""

        return run

    async def _latest(self, archive: Archive[str, R], name: str) -> list[R]:
        bounds = _key(name, 0), _key(name, 10**_DIGITS - 1)
        rows = await self._store.browse(_LATEST.format(table=archive.name), *bounds, KEPT_PER_NODE)
        with archive.reading():
            return [archive.decode(record) for (record,) in reversed(rows)]

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        actor = self._actor
        if old and new:
            self._note_runs(old, new)
            for kind, who, reason in _changes(old, new, actor):
                why = self._reason if kind in (Kind.UP, Kind.RECOVERED) else ""
                self._note(new, kind, who, f"{reason}: {why}" if why else reason)
        elif new:
            self._note(new, Kind.ADDED, actor, _by("added", actor))
        elif old:
            self._note(old, Kind.REMOVED, actor, _by("removed", actor))

    def _note(self, node: Node, kind: Kind, actor: str | None, reason: str) -> None:
        key = _key(node.name, self._db.next_id("node_event"))
        self._events.put(key, NodeEvent(self._clock.seconds(), kind, actor, reason))

    def _note_runs(self, old: Node, new: Node) -> None:
        before, after = old.group, new.group
        if before is not None and before != after:
            self._change_run(old, before, ended=self._clock.seconds())
        if after is None:
            return
        if before != after:
            self._runs.put(_key(new.name, after), _run_of(new, self._clock.seconds()))
        elif (failure := _failure(new)) and not _failure(old):
            self._change_run(new, after, failure=failure)
        elif new.phase is Phase.PREPARING or new.phase is Phase.READY:
            self._note_recovery(old, new, after)

    def _note_recovery(self, old: Node, new: Node, number: int) -> None:
        """A node that comes up for the job at a later try has not failed in it."""
        group = self._db.groups.get(number)
        is_retried = group is not None and new.name in group.cleared and group.starttime is None
        if is_retried and new.phase is not old.phase and new.deploy and new.deploy.user:
            self._change_run(new, number, failure=None)

    def _change_run(self, node: Node, number: int, **changes: Any) -> None:
        key = _key(node.name, number)
        run = self._runs.get(key) or _run_of(node, node.deploy.began if node.deploy else node.since)
        self._runs.put(key, replace(run, **changes))


def _key(name: str, number: int) -> str:
    return f"{name}/{number:0{_DIGITS}}"


def _delete(archive: Archive[str, Any], rows: list[tuple[str]]) -> None:
    for (key,) in rows:
        archive.delete(key)


def _run_of(node: Node, began: float) -> NodeRun:
    allocation = node.allocation
    assert allocation is not None
    jobid = int(allocation.jobid) if allocation.jobid.isdecimal() else None
    return NodeRun(jobid, allocation.user, allocation.image, began)


def _failure(node: Node) -> str | None:
    if node.phase is Phase.FAILED:
        return node.reason or "did not come up"
    return node.quarantine.reason if node.quarantine else None


def _by(deed: str, actor: str | None) -> str:
    return f"{deed} by {actor}" if actor else deed


def _changes(old: Node, new: Node, actor: str | None) -> Iterator[tuple[Kind, str | None, str]]:
    if new.enabled and not old.enabled:
        yield Kind.UP, actor, _by("put in service", actor)
    elif not new.enabled and (old.enabled or new.note != old.note):
        yield Kind.DOWN, actor, new.note or _by("blocked" if new.blocked else "taken down", actor)
    if new.quarantine is not old.quarantine:
        yield from _quarantine_changes(old, new, actor)
    if new.is_kept_by_switch and not old.is_kept_by_switch:
        yield Kind.UNAVAILABLE, None, new.port_problem
    elif old.is_kept_by_switch and not new.port_problem:
        yield Kind.RECOVERED, None, "its switch ports are isolated"
    command = new.switching
    is_for_job = new.deploy is not None and new.deploy.user_action is not None
    if command and command != old.switching and not is_for_job:
        if command.pending:
            yield Kind.POWER, command.user, f"power {command.action} by {command.user}"
        elif command.error:
            yield Kind.POWER, command.user, f"power {command.action} failed: {command.error}"


def _quarantine_changes(
    old: Node, new: Node, actor: str | None
) -> Iterator[tuple[Kind, str | None, str]]:
    """Tests that fail again are left out, since they would soon be all that there is."""
    before, after = old.quarantine, new.quarantine
    if after and (before is None or before.outage != after.outage):
        yield Kind.UNAVAILABLE if after.outage else Kind.QUARANTINED, None, after.reason
    elif before and not after:
        how = "passed its test" if before.passed else new.reason or "is no longer to blame"
        yield Kind.RECOVERED, actor, _by("put back", actor) if actor else how
