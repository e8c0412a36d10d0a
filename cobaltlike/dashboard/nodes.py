"""The nodes, images and leases, from the system daemon's feed."""

import re
from collections import deque
from typing import Any

from msgspec.structs import replace

from cobaltlike.dashboard.daemon_monitor import DaemonMonitor
from cobaltlike.dashboard.view_model import ViewModel
from cobaltlike.model.deploys import DeployStep
from cobaltlike.model.images import ImageRecord
from cobaltlike.model.leases import Lease
from cobaltlike.model.lifecycle import Event
from cobaltlike.model.node_activity import activity_of
from cobaltlike.model.nodes import DEPLOYING, Node, Phase

KEPT_PHASES = 50

_MANAGED_IMAGE = re.compile(r"(image )?\S+@\d+")


class NodeTracker:
    """Keeps the nodes and leases current in the view model, and the images for the metrics."""

    def __init__(self, system: DaemonMonitor, view_model: ViewModel) -> None:
        self._system = system
        self._view_model = view_model
        #: The phases that each node has been seen in. No daemon stores these.
        self.phase_history: dict[str, deque[Event]] = {}
        self.nodes = system.mirror.table("nodes", Node, self._node_changed)
        self.images = system.mirror.table("images", ImageRecord, lambda *change: None)
        self.leases = system.mirror.table("leases", Lease, self._lease_changed)
        system.on_sync.append(self._prune_phases)

    async def history(self, name: str) -> dict[str, Any]:
        """A node's `runs` and `events` from the system daemon, and the `phases` that we saw."""
        history = await self._system.call("get_node_history", name)
        return {**history, "phases": list(self.phase_history.get(name, ()))}

    def _node_changed(self, name: str, old: Node | None, node: Node | None) -> None:
        self._view_model.put("nodes", name, node and _node_row(node))
        if node and node.since:
            phase_history = self.phase_history.setdefault(name, deque(maxlen=KEPT_PHASES))
            if not phase_history or (phase_history[-1].time, phase_history[-1].state) != (
                node.since,
                node.phase,
            ):
                phase_history.append(Event(node.since, node.phase, _phase_reason(node)))

    def _lease_changed(self, key: int, old: Lease | None, lease: Lease | None) -> None:
        shown = ("id", "provider", "jobid", "user", "size", "state", "since", "hosts", "reason")
        self._view_model.put(
            "leases", key, lease and {name: getattr(lease, name) for name in shown}
        )

    def _prune_phases(self) -> None:
        """Forget removed nodes, and the names of managed images, which may have become private."""
        self.phase_history = {
            name: deque(map(_without_managed_image, phases), KEPT_PHASES)
            for name, phases in self.phase_history.items()
            if name in self.nodes
        }


def _without_managed_image(phase: Event) -> Event:
    return replace(phase, reason=_MANAGED_IMAGE.sub("an image", phase.reason))


def _node_row(node: Node) -> dict[str, Any]:
    """A node's row. Its attributes are left out, since a site may keep secrets in them."""
    allocation = node.allocation
    quarantine = node.quarantine
    faults = [quarantine.reason if quarantine else "", node.port_problem]
    row = {
        "name": node.name,
        "rack": str(node.attributes.get("rack", "")),
        "pool": node.pool,
        "queues": node.queues,
        "state": activity_of(node),
        "phase": node.phase,
        "since": node.since,
        "reason": "; ".join(filter(None, [node.note, *faults])),
        "short_reason": node.why_down and "; ".join(filter(None, [node.why_down, *faults])),
        "last_test": quarantine and quarantine.last_test,
        "test_due": quarantine and quarantine.test_due,
        "job": allocation and allocation.jobid,
        "user": allocation and allocation.user,
        "image": (allocation and allocation.image) or _image(node),
        "switching": node.is_switching,  # So that a page asks for its history again.
        "deploy": _deploy_row(node),
    }
    return {key: value for key, value in row.items() if value}


def _deploy_row(node: Node) -> dict[str, Any] | None:
    """Many pools have no prologue, so that step is listed only once it has begun."""
    deploy = node.deploy
    if deploy is None or not (node.phase in DEPLOYING or node.phase is Phase.FAILED):
        return None
    ahead = (step for step in deploy.steps[deploy.step + 1 :] if step is not DeployStep.PROLOGUE)
    return {
        "steps": [*deploy.steps[: deploy.step + 1], *ahead],
        "step": deploy.step,
        "fraction": deploy.fraction,
        "attempt": deploy.attempt,
        "news": node.reason,
    }


def _image(node: Node) -> str | None:
    if node.deploy is None:
        return node.image
    return None if node.deploy.is_private else node.deploy.image or node.image


def _phase_reason(node: Node) -> str:
    if node.reason:
        fraction = node.deploy and node.deploy.fraction
        return node.reason.removesuffix(f": {fraction or 0:.0%}")
    if node.phase is Phase.QUARANTINED and node.quarantine:
        return node.quarantine.reason
    if node.deploy and node.deploy.jobid:
        return f"{node.deploy.image} for job {node.deploy.jobid}"
    return f"a test with {node.deploy.image}" if node.deploy and node.deploy.is_test else ""
