"""Has the system daemon check that jobs could run."""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

import msgspec

from cobaltlike.faults import Fault
from cobaltlike.model.requests import ResourceRequest
from cobaltlike.queue_manager.queues import Queues
from cobaltlike.queue_manager.system_client import SystemClient

#: The job's fields that the system daemon looks at.
CHECKED_FIELDS = frozenset(ResourceRequest.__struct_fields__) - {"provider", "queue_overflows"}

_AT_ONCE = 50  # Each request may take 256 KiB, and a call 16 MiB.


class Validation:
    """The checks for one call. Jobs that ask for the same are checked only once."""

    def __init__(self, system: SystemClient, queues: Queues) -> None:
        self._system = system
        self._queues = queues
        self._counts: dict[bytes, int] = {}
        self._refusals: dict[tuple[bytes, ...], Fault] = {}

    async def node_counts(self, jobs: Iterable[Mapping[str, Any]]) -> list[int]:
        """How many nodes each job counts as. Raises Fault if one could never run."""
        keys, new = [], {}
        for job in jobs:
            request = self._request(job)
            keys.append(msgspec.json.encode(request))
            if keys[-1] not in self._counts:
                new[keys[-1]] = request
        for first in range(0, len(new), _AT_ONCE):
            await self._ask(dict(islice(new.items(), first, first + _AT_ONCE)))
        return [self._counts[key] for key in keys]

    async def _ask(self, requests: dict[bytes, ResourceRequest]) -> None:
        keys = tuple(requests)
        if keys in self._refusals:
            raise self._refusals[keys].with_traceback(None)
        try:
            counts = await self._system.check_requests(list(requests.values()))
        except Fault as fault:
            self._refusals[keys] = fault
            raise
        self._counts.update(zip(keys, counts, strict=True))

    def _request(self, job: Mapping[str, Any]) -> ResourceRequest:
        queue = self._queues.named(job["queue"])
        asked = {field: job[field] for field in CHECKED_FIELDS if field in job}
        overflows = queue.overflow_s is not None
        return ResourceRequest(**asked, provider=queue.provider, queue_overflows=overflows)
