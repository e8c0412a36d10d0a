"""Has the system daemon check that jobs could run, and pin their images."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from typing import Any

import msgspec
from msgspec.structs import asdict

from cobaltlike.faults import Code, Fault
from cobaltlike.model.requests import CheckedRequest, PinnedImage, ResourceRequest
from cobaltlike.queue_manager.queues import Queues
from cobaltlike.queue_manager.system_client import SystemClient
from cobaltlike.timing.waiting import Condition

_DERIVED = {"provider", "queue_overflows", "stages_files"}
_SENT_FIELDS = frozenset(ResourceRequest.__struct_fields__) - _DERIVED
#: The job's fields that the system daemon's answer depends on.
CHECKED_FIELDS = _SENT_FIELDS | {"put", "get"}

_AT_ONCE = 50  # Each request may take 256 KiB, and a call 16 MiB.


class Validation:
    """The checks for one call. Jobs that ask for the same are checked only once."""

    def __init__(self, system: SystemClient, queues: Queues) -> None:
        self._system = system
        self._queues = queues
        self._checked: dict[bytes, CheckedRequest] = {}
        self._refusals: dict[tuple[bytes, ...], Fault] = {}
        self._images: dict[tuple[str, str | None], PinnedImage] = {}

    async def node_counts(self, jobs: Iterable[Mapping[str, Any]]) -> list[int]:
        """How many nodes each job counts as. Raises Fault if one could never run."""
        keys, new = [], {}
        for job in jobs:
            request = self._request(job)
            keys.append(msgspec.json.encode(request))
            if keys[-1] not in self._checked:
                new[keys[-1]] = request
        for first in range(0, len(new), _AT_ONCE):
            await self._ask(dict(islice(new.items(), first, first + _AT_ONCE)))
        return [self._checked[key].nodes for key in keys]

    def image_fields(self, user: str, image: str, user_data: str | None) -> dict[str, Any]:
        """The fields that pin the image of a job that has been checked."""
        pinned = self._images.get((user, image)) or PinnedImage(image)
        if user_data and not pinned.digest:
            problem = f"user data is only for managed images, and {image} is not one"
            raise Fault(problem, Code.VALIDATION)
        return asdict(pinned)

    async def _ask(self, requests: dict[bytes, ResourceRequest]) -> None:
        keys = tuple(requests)
        if keys in self._refusals:
            raise self._refusals[keys].with_traceback(None)
        try:
            answers = await self._system.check_requests(list(requests.values()))
        except Fault as fault:
            self._refusals[keys] = fault
            raise
        for (key, request), answer in zip(requests.items(), answers, strict=True):
            self._checked[key] = answer
            if answer.image:
                self._images.setdefault((request.user, request.image), answer.image)

    def _request(self, job: Mapping[str, Any]) -> ResourceRequest:
        queue = self._queues.named(job["queue"])
        asked = {field: job[field] for field in _SENT_FIELDS if field in job}
        # A client fetches its own outputs, also from hosts that the head cannot reach.
        needs_head = job.get("get") and not job.get("has_working_folder")
        asked["stages_files"] = bool(job.get("put") or needs_head)
        overflows = queue.overflow_s is not None
        return ResourceRequest(**asked, provider=queue.provider, queue_overflows=overflows)


class Validations:
    """The calls that have had jobs checked, or are about to, and have not yet stored them."""

    def __init__(self, system: SystemClient, queues: Queues) -> None:
        self._system = system
        self._queues = queues
        self._open: set[Validation] = set()
        self._closed = Condition()

    @contextmanager
    def open(self) -> Iterator[Validation]:
        validation = Validation(self._system, self._queues)
        self._open.add(validation)
        try:
            yield validation
        finally:
            self._open.remove(validation)
            self._closed.notify()

    async def wait_for_open(self) -> None:
        """Return when those that are open now have been closed."""
        earlier = set(self._open)
        while earlier & self._open:
            await self._closed.wait()
