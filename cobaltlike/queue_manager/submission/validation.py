"""Checks that jobs could run, and pins their images.

A job for the rack is checked against the mirror. If that does not accept it, the system daemon has
the last word, so nothing is refused for want of a node or an image that has only just come.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from cobaltlike.config.settings import SystemSettings
from cobaltlike.faults import Code, Fault
from cobaltlike.model.requests import CheckedRequest, PinnedImage, ResourceRequest
from cobaltlike.model.reservations import Reservation
from cobaltlike.model.roles import NodeRole, each_has_image
from cobaltlike.parsing.text import counted
from cobaltlike.planner.explain import WhereBudget
from cobaltlike.queue_manager.execution.system_client import SystemClient
from cobaltlike.queue_manager.jobs.job import Job
from cobaltlike.queue_manager.projects.membership import Memberships
from cobaltlike.queue_manager.queues.queues import Queues
from cobaltlike.queue_manager.submission.site_mirror import SiteMirror
from cobaltlike.timing.waiting import Clock, Condition, sleep
from cobaltlike.validation.nodes import require_budget
from cobaltlike.validation.requests import RackCheck, require_networks
from cobaltlike.validation.reservations import require_reservation

_DERIVED = {"provider", "queue_overflows", "stages_files", "has_user_data"}
_SENT_FIELDS = frozenset(ResourceRequest.__struct_fields__) - _DERIVED
#: The job's fields that the answer depends on.
CHECKED_FIELDS = _SENT_FIELDS | {"put", "get", "project"}

_AT_ONCE = 50  # Each request may take 256 KiB, and a call 16 MiB.

Changes = Mapping[str, Any]


class Validations:
    """The calls that have had jobs checked, or are about to, and have not yet stored them."""

    def __init__(
        self,
        system: SystemClient,
        site: SiteMirror,
        queues: Queues,
        settings: SystemSettings,
        clock: Clock,
        memberships: Memberships,
    ) -> None:
        self._parts = system, site, queues, memberships, settings, clock
        self._open: set[Validation] = set()
        self._closed = Condition()

    @contextmanager
    def open(self) -> Iterator["Validation"]:
        validation = Validation(*self._parts)
        self._open.add(validation)
        try:
            yield validation
        finally:
            self._open.remove(validation)
            self._closed.notify()

    async def require_project(self, job: Job) -> None:
        """Raise Fault if a job's user may no longer charge its project."""
        await Validation(*self._parts).require_project(job)

    async def wait_for_open(self) -> None:
        """Return when those that are open now have been closed."""
        earlier = set(self._open)
        while earlier & self._open:
            await self._closed.wait()


class Validation:
    """The checks for one call. Jobs that ask for the same are checked only once."""

    def __init__(
        self,
        system: SystemClient,
        site: SiteMirror,
        queues: Queues,
        memberships: Memberships,
        settings: SystemSettings,
        clock: Clock,
    ) -> None:
        #: Only the system daemon knows of a damaged file, so the mirror cannot release a job.
        self.uses_mirror = True
        self._system = system
        self._memberships = memberships
        self._site = site
        self._queues = queues
        self._networks = settings.networks
        self._clock = clock
        self._rack = RackCheck(site.machine, site, settings.min_walltime_s)
        self._budget = WhereBudget()
        self._checked: dict[bytes, CheckedRequest] = {}
        self._refusals: dict[tuple[bytes, ...], Fault] = {}
        self._images: dict[tuple[str, str | None], PinnedImage] = {}
        self._reservations: dict[tuple[str, str], list[Reservation]] = {}
        #: By user, queue and the project that was asked for.
        self._projects: dict[tuple[str, str, str | None], str | None] = {}
        self._project_refusals: dict[tuple[str, str], str | None] = {}

    async def project(self, user: str, queue: str, asked: str | None) -> str | None:
        """The project that a job is charged to. Raises Fault if its user may not charge it."""
        key = user, queue, asked
        if key not in self._projects:
            wanted = await self._reserved_for(queue, user)
            chosen = await self._memberships.choose(user, asked, wanted)
            _require_among(chosen, wanted, queue)
            self._projects[key] = chosen
        return self._projects[key]

    async def require_project(self, job: Job) -> None:
        """A label from before the site had projects stays good."""
        if job.project is None:
            return
        key = job.user, job.project
        if key not in self._project_refusals:
            self._project_refusals[key] = await self._memberships.refusal(*key)
        if problem := self._project_refusals[key]:
            raise Fault(problem, Code.VALIDATION)

    async def node_counts(self, jobs: Iterable[Mapping[str, Any]]) -> list[int]:
        """How many nodes each job counts as. Raises Fault if one could never run."""
        keys, new = [], {}
        for job in jobs:
            request = self._request(job)
            keys.append(msgspec.json.encode(request))
            if keys[-1] not in self._checked:
                new[keys[-1]] = request
        pairs = iter(new.items())
        for first in range(0, len(new), _AT_ONCE):
            if first:
                await sleep(self._clock, 0)  # Other callers are answered in between.
            await self._check(dict(islice(pairs, _AT_ONCE)))
        return [self._checked[key].nodes for key in keys]

    async def require_image_unnamed(self, fault: Fault, user: str, queue: str) -> None:
        """Raise another Fault if this one would tell a user the name of a queue's private image."""
        name, private = self._queues.image(queue).partition("@")[0], self._site.private_images
        if private and name in str(fault) and await private.hidden_from(user, [name]):
            problem = f"the image of queue {queue!r} is not shared with you"
            raise Fault(problem, Code.VALIDATION, "choose another with --image") from None

    def image_fields(
        self, user: str, image: str, user_data: str | None, roles: Sequence[NodeRole] = ()
    ) -> dict[str, Any]:
        """The fields that pin the images of a job that has been checked."""
        pinned = self._pinned(user, image)
        return _image_fields(pinned, self._pinned_roles(user, roles) if roles else (), user_data)

    async def check_edits(self, edits: Sequence[tuple[Job, Changes]]) -> None:
        """Raise Fault if one of these jobs could never run with its changes."""
        for edit in edits:
            await self._check_project(*edit)
        asked = [_edited(job, changes) for job, changes in edits]
        for job, count in zip(asked, await self.node_counts(asked), strict=True):
            if count != job["nodes"]:
                message = f"its provider would count job {job['id']} as {counted(count, 'node')}"
                raise Fault(f"{message}; change its node count to that too", Code.VALIDATION)

    def pinned_changes(self, job: Job, changes: Changes) -> dict[str, Any]:
        """What to add to changes that `check_edits` has passed, so that images are pinned."""
        charged = job.user, changes.get("queue", job.queue), changes.get("project")
        is_checked = msgspec.json.encode(self._request(_edited(job, changes))) in self._checked
        if not is_checked or ("project" in changes and charged not in self._projects):
            raise Fault(f"job {job.id} has just changed; try again", Code.JOB)
        image, roles = PinnedImage.of(job), changes.get("roles", job.roles)
        if _may_change_image(job, changes):
            image = self._pinned(job.user, changes.get("image", job.image))
        if "roles" in changes:
            roles = self._pinned_roles(job.user, roles)
        pinned = _image_fields(image, roles, job.user_data)
        if "project" in changes:
            pinned["project"] = self._projects[charged]
        return {
            key: new for key, new in pinned.items() if key in changes or new != getattr(job, key)
        }

    def _pinned(self, user: str, image: str) -> PinnedImage:
        return self._images.get((user, image)) or PinnedImage(image)

    def _pinned_roles(self, user: str, roles: Sequence[NodeRole]) -> tuple[NodeRole, ...]:
        return tuple(
            replace(role, **asdict(self._pinned(user, role.image))) if role.image else role
            for role in roles
        )

    async def _check(self, requests: dict[bytes, ResourceRequest]) -> None:
        keys = tuple(requests)
        if keys in self._refusals:
            raise self._refusals[keys].with_traceback(None)
        try:
            answers = await self._answers(list(requests.values()))
            for request, answer in zip(requests.values(), answers, strict=True):
                if not (request.provider or self._site.machine().in_queue(request.queue)):
                    await self._require_reservation(request, answer)
        except Fault as fault:
            self._refusals[keys] = fault
            raise
        for (key, request), answer in zip(requests.items(), answers, strict=True):
            self._checked[key] = answer
            self._note_images(request, answer)

    async def _answers(self, requests: list[ResourceRequest]) -> list[CheckedRequest]:
        for request in requests:
            if request.where or request.roles:
                require_budget(self._budget, self._site.machine(), request)
            if (request.networks or request.roles) and not request.is_leased:
                require_networks(request, self._networks)
        has_mirror = self.uses_mirror and self._site.system.synced
        if has_mirror and not any(one.needs_provider for one in requests):
            with suppress(Fault):
                return [await self._rack.check(request) for request in requests]
        return await self._system.check_requests(requests)

    async def _require_reservation(self, request: ResourceRequest, answer: CheckedRequest) -> None:
        """For a job whose queue has no nodes of its own."""
        site = self._site
        own = await self._reservations_for(request.queue, request.user)
        now = self._clock.seconds()
        try:
            require_reservation(own, site.machine(), request, answer, now)
        except Fault:
            await site.system.catch_up()
            if not site.machine().in_queue(request.queue):
                require_reservation(own, site.machine(), request, answer, now)

    async def _check_project(self, job: Job, changes: Changes) -> None:
        queue = changes.get("queue", job.queue)
        if "project" in changes:
            await self.project(job.user, queue, changes["project"])
            return
        await self.require_project(job)
        if "queue" in changes:
            _require_among(job.project, await self._reserved_for(queue, job.user), queue)

    async def _reserved_for(self, queue: str, user: str) -> list[str]:
        """If a queue's only nodes are in the reservations of projects, those projects."""
        site = self._site
        if not self._memberships.db.projects:
            return []
        if self._queues.named(queue).provider or site.machine().in_queue(queue):
            return []
        names = [one.project or "" for one in await self._reservations_for(queue, user)]
        if not (names and all(map(self._memberships.is_project, names))):
            return []
        await site.system.catch_up()
        return [] if site.machine().in_queue(queue) else list(dict.fromkeys(names))

    async def _reservations_for(self, queue: str, user: str) -> list[Reservation]:
        if (queue, user) not in self._reservations:
            self._reservations[queue, user] = await self._site.reservations_for(queue, user)
        return self._reservations[queue, user]

    def _note_images(self, request: ResourceRequest, answer: CheckedRequest) -> None:
        """A name stands for one version in all jobs of a call, even if another comes meanwhile."""
        if answer.image and not each_has_image(request.roles):
            self._images.setdefault((request.user, request.image), answer.image)
        for asked, role in zip(request.roles, answer.roles, strict=True):
            if asked.image:
                self._images.setdefault((request.user, asked.image), PinnedImage.of(role))

    def _request(self, job: Mapping[str, Any]) -> ResourceRequest:
        queue = self._queues.named(job["queue"])
        asked = {field: job[field] for field in _SENT_FIELDS.intersection(job)}
        # A client fetches its own outputs, also from hosts that the head cannot reach.
        needs_head = job.get("get") and not job.get("has_working_folder")
        asked["stages_files"] = bool(job.get("put") or needs_head)
        asked["has_user_data"] = bool(job.get("user_data"))
        overflows = queue.overflow_s is not None
        return ResourceRequest(**asked, provider=queue.provider, queue_overflows=overflows)


def _require_among(project: str | None, wanted: Sequence[str], queue: str) -> None:
    if wanted and project not in wanted:
        whose = f"jobs that are charged to project {' or '.join(wanted)}"
        raise Fault(f"the nodes of queue {queue!r} are reserved for {whose}", Code.VALIDATION)


def _image_fields(
    image: PinnedImage, roles: tuple[NodeRole, ...], user_data: str | None
) -> dict[str, Any]:
    if each_has_image(roles):
        image = PinnedImage.of(roles[0])
    if user_data and not image.digest:
        problem = f"user data is only for managed images, and {image.image} is not one"
        raise Fault(problem, Code.VALIDATION)
    return asdict(image) | ({"roles": roles} if roles else {})


def _may_change_image(job: Job, changes: Changes) -> bool:
    """A job that moves from leased hosts to the rack has not had its image looked up yet."""
    return "image" in changes or ("queue" in changes and not job.digest)


def _edited(job: Job, changes: Changes) -> dict[str, Any]:
    passed = {
        "is_pinned": not _may_change_image(job, changes),
        "roles_are_pinned": "roles" not in changes,
        "where_is_accepted": changes.keys().isdisjoint(["where", "roles"]),
    }
    return {**asdict(job), **changes, **passed}
