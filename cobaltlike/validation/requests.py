"""The checks of one job. The messages are the ones that Cobalt's users know."""

from collections.abc import Awaitable, Callable
from typing import Protocol

from msgspec.structs import asdict, replace

from cobaltlike.config.private_networks import NetworkSettings
from cobaltlike.faults import Code, Fault
from cobaltlike.model.failure_policy import FailurePolicy
from cobaltlike.model.requests import CheckedRequest, PinnedImage, ResourceRequest
from cobaltlike.model.roles import NodeRole, each_has_image, network_names
from cobaltlike.parsing.durations import as_minutes
from cobaltlike.parsing.text import counted
from cobaltlike.planner.machine import Machine
from cobaltlike.validation.nodes import refusal, require_nodes, require_sound_expressions


class Images(Protocol):
    """Says what the name of an image stands for. Each method raises Fault if it is none."""

    async def pin(self, image: str, options: str, user: str) -> PinnedImage:
        """What this user gets for the name now."""

    async def require(self, image: str, options: str) -> PinnedImage:
        """An image that was pinned before, whoever may use it now."""


class RackCheck:
    """Checks the jobs of one call for the rack, and looks each of their images up once."""

    def __init__(self, machine: Callable[[], Machine], images: Images, min_walltime_s: float):
        self._machine = machine
        self._images = images
        self._min_walltime_s = min_walltime_s
        self._pinned: dict[tuple[str, str, str | None], PinnedImage] = {}

    async def check(self, request: ResourceRequest) -> CheckedRequest:
        """Raises Fault if the job could never run."""
        require_size(request, len(self._machine().nodes), self._min_walltime_s)
        require_min_nodes(request, request.nodes)
        checked = await self._with_images(request)
        machine = self._machine()  # It may have changed while the images were looked up.
        require_sound_expressions(machine, request)
        require_nodes(machine, request, checked)
        return checked

    async def _with_images(self, request: ResourceRequest) -> CheckedRequest:
        roles = tuple([await self._pinned_role(role, request) for role in request.roles])
        image = None
        if each_has_image(roles):
            image = PinnedImage.of(roles[0])
        elif request.image or request.options or roles:
            image = await self._pin(request.image or "default", request, request.is_pinned)
        if image and roles:
            _require_one_kind([image, *(PinnedImage.of(role) for role in roles if role.image)])
        return CheckedRequest(request.nodes, image, roles)

    async def _pinned_role(self, role: NodeRole, request: ResourceRequest) -> NodeRole:
        if role.image is None:
            return role
        try:
            image = await self._pin(role.image, request, request.roles_are_pinned)
        except Fault as fault:
            if fault.code != Code.VALIDATION:
                raise
            raise refusal(f"role {role.name}: {fault.message}", fault.hint) from None
        return replace(role, **asdict(image))

    async def _pin(self, name: str, request: ResourceRequest, is_pinned: bool) -> PinnedImage:
        key = name, request.options, None if is_pinned else request.user
        if key not in self._pinned:
            look_up: Awaitable[PinnedImage]
            if is_pinned:
                look_up = self._images.require(name, request.options)
            else:
                look_up = self._images.pin(name, request.options, request.user)
            self._pinned[key] = await look_up
        return self._pinned[key]


def require_size(request: ResourceRequest, most_nodes: int, min_walltime_s: float) -> None:
    if not 0 < request.nodes <= most_nodes:
        hint = f"ask for 1 to {most_nodes}" if most_nodes else "the machine has no node yet"
        raise refusal("Node count out of realistic range", hint)
    # Zero asks for the longest, which is for the queue-manager to say.
    if 0 < request.walltime_s < min_walltime_s:
        raise refusal(
            f"Walltime less than minimum {as_minutes(min_walltime_s)} minutes",
            "an admin can lower system.min_walltime",
        )


def require_min_nodes(request: ResourceRequest, count: int) -> None:
    """`count` is how many nodes the job counts as."""
    least = FailurePolicy.of(request.attrs).min_nodes
    if least and request.roles:
        raise refusal("a job with roles needs all of its nodes, so it takes no min_nodes")
    if least and least > count:
        raise refusal(f"min_nodes is more than the {counted(count, 'node')} asked for")


def require_networks(request: ResourceRequest, settings: NetworkSettings) -> None:
    count, vlans = len(network_names(request.networks, request.roles)), settings.vlans
    if count and not vlans:
        hint = "an admin must set system.networks.vlans"
        raise refusal("this site has no private networks", hint)
    if count > len(vlans):
        ids = counted(len(vlans), "VLAN id")
        raise refusal(f"the job has {count} networks, and this site has only {ids} for jobs")
    settings.subnets_for(count, request.nodes)


def _require_one_kind(images: list[PinnedImage]) -> None:
    managed = next((one.image for one in images if one.digest), None)
    entry = next((one.image for one in images if not one.digest), None)
    if managed and entry:
        raise refusal(
            "a job's roles must have all managed images or all entry images",
            f"{managed} is managed, and {entry} is an entry image",
        )
