"""The queue-manager's calls to the system daemon."""

from collections.abc import Sequence

import msgspec

from cobaltlike.component.rpc.client import Peer
from cobaltlike.model.leases import EXTENSION_TIMEOUT_S
from cobaltlike.model.process_groups import Cause, GroupSummary
from cobaltlike.model.requests import CheckedRequest, ResourceRequest, RunReply, RunRequest


class SystemClient:
    """Typed calls to the methods in system/daemon_api.py. Each may raise Fault."""

    def __init__(self, peer: Peer) -> None:
        self.peer = peer

    async def check_requests(self, requests: Sequence[ResourceRequest]) -> list[CheckedRequest]:
        answers = await self.peer.call("check_requests", requests)
        return msgspec.convert(answers, list[CheckedRequest])

    async def allocate_named_nodes(self, jobid: int, names: Sequence[str], for_s: float) -> bool:
        return bool(await self.peer.call("allocate_named_nodes", jobid, names, for_s))

    async def release_allocation(self, jobid: int) -> None:
        await self.peer.call("release_allocations", [str(jobid)])

    async def start_run(self, request: RunRequest) -> RunReply:
        return msgspec.convert(await self.peer.call("start_run", request), RunReply)

    async def find_run(self, key: str) -> GroupSummary | None:
        reply = await self.peer.call("find_run", key)
        return None if reply is None else msgspec.convert(reply, GroupSummary)

    async def set_run_walltime(self, key: str, walltime_s: float) -> None:
        await self.peer.call("set_run_walltime", key, walltime_s, timeout_s=EXTENSION_TIMEOUT_S)

    async def stop_run(self, key: str, force: bool, reason: str) -> None:
        await self.peer.call("stop_run", key, force, reason)

    async def evict_run(
        self, key: str, force: bool, reason: str, cause: Cause, grace_s: float | None
    ) -> None:
        await self.peer.call("evict_run", key, force, reason, cause, grace_s)

    async def reap_run(self, key: str, is_requeued: bool = False) -> None:
        await self.peer.call("reap_run", key, is_requeued)
