"""Saves what a node last wrote on its console, when it has failed for a job."""

from dataclasses import dataclass

from cobaltlike.component.rpc.client import Peer
from cobaltlike.faults import Fault
from cobaltlike.model.nodes import Node
from cobaltlike.system.execution.job_logs import JobLogs
from cobaltlike.system.state import SystemState

_TIMEOUT_S = 5


@dataclass
class ConsoleExcerpts:
    """The lines are private, so they go to the job's log, and never into its timeline.

    The console daemon keeps them for the job's history. A site need not have one.
    """

    db: SystemState
    console: Peer
    logs: JobLogs

    async def save(self, node: Node, reason: str) -> None:
        group = None if node.group is None else self.db.groups.get(node.group)
        if group is None or node.deploy is None or node.deploy.is_test:
            return
        try:
            lines = await self.console.call(
                "keep_last_lines", node.name, group.holder, reason, timeout_s=_TIMEOUT_S
            )
        except Fault:
            return
        if lines:
            heading = f"{node.name} {reason}; the last lines of its console were:"
            await self.logs.add(group, "\n    ".join([heading, *lines]))
