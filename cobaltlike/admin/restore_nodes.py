"""Decides what each node is after a restore.

What admins said about a node comes from the replaced state. Where that or the reservations are not
known, an admin may have taken any node out of service since the backup, so all are taken down.
"""

from collections.abc import Collection
from dataclasses import dataclass, field

from msgspec.structs import replace

from cobaltlike.admin.replaced_state import ReplacedState
from cobaltlike.config.pools import require_pools
from cobaltlike.config.settings import SystemSettings
from cobaltlike.model.deploys import BootEntry, Stage
from cobaltlike.model.nodes import ANYONE, DEPLOYING, Node, Phase
from cobaltlike.parsing.text import natural_key
from cobaltlike.system.nodes import transitions
from cobaltlike.system.state import SystemState

_TAKEN_DOWN = "taken down when the state was restored from a backup; its power was not checked"
_UNCHECKED = "its power has not been checked since the state was restored from a backup"
_INTERRUPTED = "the state was restored from a backup, which does not say whether it came up"
_SET_BY_ADMINS = (
    "attributes",
    "queues",
    "functional",
    "scheduled",
    "blocked",
    "note",
    "booking",
    "may_erase",
    "boot_methods",
)


@dataclass
class NodeFixups:
    """The nodes that a restore has treated in some way."""

    added: list[str] = field(default_factory=list)  # Since the backup,
    removed: list[str] = field(default_factory=list)  # and so were these.
    kept_out: list[str] = field(default_factory=list)  # Down or blocked by an admin.
    taken_down: list[str] = field(default_factory=list)  # By the restore.


def fix_nodes(
    db: SystemState, replaced: ReplacedState, settings: SystemSettings, now: float
) -> NodeFixups:
    """Part of a transaction, in which `db` has only the process groups that go on."""
    then = db.nodes.copy()
    latest = replaced.nodes or then
    busy = {
        name: _going_on(node, latest.get(name, replace(node, functional=False)), now)
        for name, node in then.items()
        if node.group is not None and node.group in db.groups
    }
    nodes = latest | busy
    require_pools(settings.pools, nodes.values())
    done = NodeFixups(_in_order(nodes.keys() - then), _in_order(then.keys() - nodes))
    for name in done.removed:
        db.nodes.delete(name)
    maintained = _in_maintenance(replaced, now)
    for name in _in_order(nodes):
        node = nodes[name]
        if not node.enabled:
            done.kept_out.append(name)
        elif replaced.gaps:
            done.taken_down.append(name)
            node = _taken_down(node, settings)
        if name not in busy:
            node = _freed(node, now, may_switch=node.enabled and name not in maintained)
        db.save(replace(node, unswitched=node.ports))  # A later job may have had them switched.
    return done


def _going_on(node: Node, latest: Node, now: float) -> Node:
    """A running job's node. The job may have switched or reimaged it since the backup."""
    decided = {key: getattr(latest, key) for key in _SET_BY_ADMINS}
    node = replace(node, image=None, switching=None, **decided)
    if node.phase in DEPLOYING:  # To take that up again could overwrite the job's disk.
        entry = transitions.without_deploy(node).entry
        return node.moved(Phase.FAILED, now, _INTERRUPTED, entry=entry)
    return node


def _taken_down(node: Node, settings: SystemSettings) -> Node:
    # It may have had its first job since. Power sync only looks at nodes that have a boot entry.
    entry = node.entry or BootEntry(settings.pool(node.pool).test_image, Stage.BOOT)
    return replace(node, functional=False, note=_TAKEN_DOWN, why_down="", entry=entry)


def _freed(node: Node, now: float, may_switch: bool) -> Node:
    """Without a job, and to be rebuilt for its next. It is powered off if it may be switched."""
    node = replace(node, allocation=None, image=None, last_user=None, switching=None, returned=None)
    node = replace(transitions.without_deploy(node), data_owner=ANYONE)
    if node.phase is Phase.QUARANTINED or (node.phase in (Phase.OFF, Phase.ON) and not may_switch):
        return node
    node = replace(node, since=now, reason="", revision=node.revision + 1)
    if may_switch:
        return replace(node, phase=Phase.RELEASING)
    if node.quarantine:
        return replace(node, phase=Phase.QUARANTINED)
    return replace(node, phase=Phase.OFF, reason=_UNCHECKED)


def _in_maintenance(replaced: ReplacedState, now: float) -> set[str]:
    names: set[str] = set()
    for reservation in replaced.schedule.reservations.values() if replaced.schedule else ():
        window = next(reservation.windows(now), None)
        if reservation.queue is None and window and window.start <= now:
            names.update(reservation.nodes)
    return names


def _in_order(names: Collection[str]) -> list[str]:
    return sorted(names, key=natural_key)
