"""Tells the site's trouble from a sick node's.

When two nodes have failed in the same way, and no node has done that thing since, what they share
is to blame. Nodes that fail in such an outage are unavailable: they get no jobs, nothing counts
against them, and they are tested until they pass. The first success on any node ends the outage.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from cobaltlike.drivers.power.manager import PowerManager
from cobaltlike.model.deploys import FailureKind
from cobaltlike.model.health import Outage
from cobaltlike.model.nodes import DEPLOYING, Failure, Node, Phase
from cobaltlike.parsing.hostlists import some_of
from cobaltlike.system.deploy.deploy_steps import deploy_of
from cobaltlike.system.state import SystemState
from cobaltlike.timing.waiting import Clock

#: So many nodes must fail alike before the site is suspected.
NODES_FOR_OUTAGE = 2

#: How a node fails that boots while a boot server is away.
NEEDS_BOOT_SERVER = (FailureKind.DEADLINE, FailureKind.AGENT)

#: The metric's label and the words for each kind.
_KINDS = {
    FailureKind.DEADLINE: ("builds", "no node of pool {} comes up, so check the boot servers"),
    FailureKind.AGENT: ("agent", "no node of pool {} runs the agent, so check the ramdisk"),
    FailureKind.HARDWARE: ("hardware", "all nodes of pool {} lack hardware, so check the ramdisk"),
    FailureKind.ERASE: ("erase", "no node of pool {} can erase its disks"),
    FailureKind.DISK: ("disks", "no node of pool {} has a disk that works, so check its hints"),
    FailureKind.PROLOGUE: ("prologue", "the prologue of pool {} fails on every node"),
    FailureKind.EPILOGUE: ("epilogue", "the epilogue of pool {} fails on every node"),
    FailureKind.POWER: ("power", "the power controller {} switches no node"),
}

#: A way to fail, and the pool or the power controller that it is about.
Scope = tuple[FailureKind, str]


class Outages:
    """The evidence for outages. Each `note` method returns a node for its transaction to store."""

    def __init__(self, db: SystemState, power: PowerManager, clock: Clock):
        self._db = db
        self._power = power
        self._clock = clock
        self._failed = db.nodes.index(_scopes, needs="failure")
        self._untested = db.nodes.index(_awaits_first_boot_test, needs="quarantine")
        self._succeeded: dict[Scope, float] = {}
        self._last_good_start: dict[str, float] = {}  # Of the deploys that came up, by pool.
        self._missed_boots: dict[str, float] = {}  # When each node last missed one.

    def note_failure(self, node: Node, kind: FailureKind, reason: str) -> Node:
        """A node has failed at something that is known to work."""
        scope = self._scope(node, kind)
        is_retest = node.quarantine and (not node.is_unavailable or node.quarantine.kind is kind)
        if is_retest or not scope[1] or self._has_worked_meanwhile(node, kind):
            return node
        if scope not in _scopes(node):
            failure = Failure(*scope, self._clock.seconds(), reason)
            node = self._db.save(replace(node, failure=failure))
            if self._failed.count(scope) == NODES_FOR_OUTAGE:
                self._excuse_earlier_victims(scope)
        return node

    def note_success(self, node: Node, kind: FailureKind) -> Node:
        """Whatever other nodes have failed at in this way, the site can do it now."""
        scope = self._scope(node, kind)
        self._succeeded[scope] = self._clock.seconds()
        if kind is FailureKind.DEADLINE:
            began = deploy_of(node).began
            self._last_good_start[node.pool] = max(self._last_good_start.get(node.pool, 0), began)
        if self._is_on(scope):
            self._resume(scope, node)
        for other in self._failed[scope]:
            self._db.save(replace(other, failure=None))
        return replace(node, failure=None) if scope in _scopes(node) else node

    def note_missed_boot(self, node: Node) -> None:
        """Nodes that were quarantined for the same meanwhile may have met one short outage."""
        now = self._missed_boots[node.name] = self._clock.seconds()
        for other in self._untested[True]:
            if (record := other.quarantine) and record.since >= node.since:
                self._db.save(replace(other, quarantine=replace(record, test_due=now)))

    def has_shared_trouble(self, node: Node, kind: FailureKind | None) -> bool:
        """Whether another node has missed a boot since this one began to fail in this way.

        An outage that is over before its victims miss their deadlines leaves no other trace.
        """
        since = node.deploy and node.deploy.failing_since
        if kind not in NEEDS_BOOT_SERVER or not since:
            return False
        return any(time >= since for name, time in self._missed_boots.items() if name != node.name)

    def covers(self, node: Node, kind: FailureKind) -> bool:
        """Whether an outage explains that this node fails in this way."""
        return self._is_on(self._scope(node, kind))

    def has_succeeded_since(self, node: Node, kind: FailureKind, time: float) -> bool:
        """Whether another node has done, since then, what this one fails at."""
        return self._succeeded.get(self._scope(node, kind), 0) >= time

    def report(self) -> list[Outage]:
        outages = []
        for scope in self._present():
            first = self._first_failure(scope)
            label, words = _KINDS[first.kind]
            evidence = f"{some_of([node.name for node in self._failed[scope]])}: {first.reason}"
            outages.append(Outage(label, first.time, f"{words.format(first.shared)} ({evidence})"))
        return outages

    def extents(self) -> Iterator[tuple[float, list[Node]]]:
        """For each outage, when it began, and all the nodes that share what seems to fail."""
        for scope in self._present():
            yield self._first_failure(scope).time, self._within(scope, *Phase)

    def _has_worked_meanwhile(self, node: Node, kind: FailureKind) -> bool:
        """A deploy with a head start proves nothing, unless it ended during the failed step.

        Nor does one that had ended before this node met any trouble.
        """
        if self.has_succeeded_since(node, kind, node.since):
            return True
        if kind is not FailureKind.DEADLINE:
            return False
        deploy = deploy_of(node)
        had_no_head_start = self._last_good_start.get(node.pool, 0) >= deploy.began
        failing_since = deploy.failing_since or node.since
        return had_no_head_start and self.has_succeeded_since(node, kind, failing_since)

    def _present(self) -> list[Scope]:
        return sorted(filter(self._is_on, self._failed.labels()))

    def _first_failure(self, scope: Scope) -> Failure:
        failures = filter(None, (node.failure for node in self._failed[scope]))
        return min(failures, key=lambda failure: failure.time)

    def _is_on(self, scope: Scope) -> bool:
        return self._failed.count(scope) >= NODES_FOR_OUTAGE

    def _scope(self, node: Node, kind: FailureKind) -> Scope:
        return kind, self._power.controller_of(node) if kind is FailureKind.POWER else node.pool

    def _within(self, scope: Scope, *phases: Phase) -> list[Node]:
        nodes = (node for phase in phases for node in self._db.nodes_in[phase])
        return [node for node in nodes if self._scope(node, scope[0]) == scope]

    def _excuse_earlier_victims(self, scope: Scope) -> None:
        """Those that were quarantined since the last success were the first to meet the outage."""
        since, now = self._succeeded.get(scope), self._clock.seconds()
        for node in self._within(scope, *Phase):
            record = node.quarantine
            is_recent = record and since and record.kind is scope[0] and record.since >= since
            if record and not record.outage and (is_recent or scope in _scopes(node)):
                record = replace(record, outage=True, test_due=now)
                self._db.save(replace(node, quarantine=record, failure_count=0))

    def _resume(self, scope: Scope, first: Node) -> None:
        """Tests need not wait any longer, and work that is under way may have been spoilt."""
        for node in self._within(scope, Phase.QUARANTINED, Phase.RELEASING):
            if node.quarantine and node.is_unavailable:
                record = replace(node.quarantine, test_due=self._clock.seconds(), tests=0)
                self._db.save(replace(node, quarantine=record))
        for node in self._within(scope, *DEPLOYING):
            if node.name != first.name and not (deploy := deploy_of(node)).restarted:
                self._db.save(replace(node, deploy=replace(deploy, met_outage=True)))
        for node in self._failed[scope]:
            if node.phase is Phase.FAILED:  # It has yet to be judged.
                self._db.save(replace(node, deploy=replace(deploy_of(node), met_outage=True)))


def _scopes(node: Node) -> list[Scope]:
    """A node that is down is no evidence, since it is never tested again."""
    return [(node.failure.kind, node.failure.shared)] if node.failure and node.enabled else []


def _awaits_first_boot_test(node: Node) -> list[bool]:
    has_missed_boot = node.quarantine is not None and node.quarantine.kind in NEEDS_BOOT_SERVER
    return [True] if has_missed_boot and node.failure_count == 1 and not node.deploy else []
