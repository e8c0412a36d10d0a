"""Whether the nodes and queues in the databases could take a job."""

from collections.abc import Iterator

from cobaltlike.admin.doctor import Finding, shell
from cobaltlike.admin.listeners import callback_problem
from cobaltlike.config.pools import POOL_REMEDY, pool_problems
from cobaltlike.config.settings import Settings
from cobaltlike.model.jobs import Queue
from cobaltlike.model.nodes import Node
from cobaltlike.parsing.addresses import is_loopback
from cobaltlike.parsing.hostlists import fold

_SET_CALLBACK = "Set system.callback.address to the head's address on the nodes' network."


def check(
    settings: Settings, nodes: list[Node] | None, queues: list[Queue] | None
) -> Iterator[Finding]:
    """`nodes` or `queues` is None if its database could not be read."""
    yield from _check_callback(settings, nodes or [])
    if nodes is not None:
        for problem in pool_problems(settings.system.pools, nodes):
            yield Finding("settings", problem, POOL_REMEDY)
        yield from _check_nodes(nodes)
    if queues is not None:
        yield from _check_queues(queues, nodes or [])


def _check_callback(settings: Settings, nodes: list[Node]) -> Iterator[Finding]:
    address = settings.system.callback.address
    if problem := callback_problem(settings):
        yield Finding("callback", problem, f"{_SET_CALLBACK} Its port must be free.")
    remote = [node.name for node in nodes if not is_loopback(node.address)]
    if remote and is_loopback(address):
        yield Finding("callback", f"{fold(remote)} cannot reach {address}", _SET_CALLBACK)


def _check_nodes(nodes: list[Node]) -> Iterator[Finding]:
    if not nodes:
        yield Finding("nodes", "there are no nodes", "cobaltlike nodes import FILE")
    elif not any(node.in_service or (node.enabled and node.is_kept_by_switch) for node in nodes):
        remedy = "Choose those whose disks jobs may overwrite (see nodelist): nodeadm --up NODES"
        yield Finding("nodes", "no node is in service", remedy)
    for key in ("mac", "power"):
        if lacking := [node.name for node in nodes if not node.attributes.get(key)]:
            remedy = f"Give them one in a column '{key}': cobaltlike nodes import FILE"
            yield Finding("nodes", f"no {key!r} attribute on {fold(lacking)}", remedy)
    if sick := fold(node.name for node in nodes if node.quarantine):
        command = shell("nodeadm", "--up", sick)
        remedy = f"nodelist says why. They return when they pass a test, or at once with: {command}"
        yield Finding("nodes", f"in quarantine: {sick}", remedy)


def _check_queues(queues: list[Queue], nodes: list[Node]) -> Iterator[Finding]:
    if not queues:
        yield Finding(
            "queues", "there are no queues", "cqadm --addq default; cqadm --start default"
        )
    elif not any(queue.starts_jobs for queue in queues):
        yield Finding("queues", "no queue starts jobs", shell("cqadm", "--start", queues[0].name))
    if not nodes:
        return
    served = {name for node in nodes for name in node.queues}
    served |= {node.booking.queue for node in nodes if node.booking and node.booking.queue}
    for queue in queues:
        needs_own_nodes = not (queue.only_leases or queue.name.startswith("R."))
        if queue.starts_jobs and needs_own_nodes and queue.name not in served:
            remedy = shell("nodeadm", "--queue", queue.name, "NODES")
            yield Finding("queues", f"no node serves the queue {queue.name}", remedy)
