"""Whether a job could ever run here. The messages are the ones that Cobalt's users know."""

import math
from dataclasses import dataclass
from typing import Any

import msgspec

from cobaltlike.component.rpc.client import Peer
from cobaltlike.faults import Code, Fault
from cobaltlike.model.failure_policy import FailurePolicy
from cobaltlike.model.jobs import Queue
from cobaltlike.model.requests import CheckedRequest, PinnedImage, ResourceRequest
from cobaltlike.parsing import fields
from cobaltlike.parsing.durations import MAX_S, as_minutes
from cobaltlike.parsing.hostlists import members, some_of
from cobaltlike.parsing.queries import Spec
from cobaltlike.parsing.sizes import as_size
from cobaltlike.parsing.text import counted, printable, quoted
from cobaltlike.planner.machine import LOCATION
from cobaltlike.providers import LeaseRequest
from cobaltlike.system.drivers import Drivers
from cobaltlike.system.execution import forker_tasks
from cobaltlike.system.images.catalog import ImageCatalog
from cobaltlike.system.leases.providers import named, provider_attrs
from cobaltlike.system.other_machines import refuse_job_options
from cobaltlike.system.state import SystemState

MAX_LEASED = 10_000

#: The images that one call has looked up, by name, kernel options and user.
_Pinned = dict[tuple[str, str, str | None], PinnedImage]

_QUEUE_READERS: fields.Readers = {
    "provider": ("provider", fields.optional(fields.name)),
    "overflow": ("overflow_s", fields.optional(fields.minutes)),
}
_READERS: fields.Readers = {
    "time": ("walltime_s", fields.minutes),
    "kernel": ("image", fields.optional(fields.text)),
    "kerneloptions": ("options", fields.optional(fields.kernel_options, "")),
    "attrs": ("attrs", fields.optional(fields.attributes, {})),
    "proccount": ("procs", fields.optional(fields.positive)),
}


@dataclass
class Validator:
    """Checks what a job asks for against the nodes, the images and the providers."""

    db: SystemState
    catalog: ImageCatalog
    drivers: Drivers
    queue_manager: Peer
    min_walltime_s: float
    has_agent: bool

    async def check(self, requests: list[ResourceRequest]) -> list[CheckedRequest]:
        """Raises Fault if one of the jobs could never run."""
        pinned: _Pinned = {}
        return [await self._check(request, pinned) for request in requests]

    async def validate_spec(self, spec: Spec, user: str) -> Spec:
        """Cobalt's validate_job: the spec, with the numbers and the mode that qsub copies."""
        refuse_job_options(spec)
        nodes = _whole_count(spec.get("nodecount"))
        values = fields.read(spec, _READERS, Code.VALIDATION, required=["time"])
        procs = values.pop("procs", None)
        provider, overflows = await self._provider_for(spec)
        request = ResourceRequest(
            nodes, user=user, provider=provider, queue_overflows=overflows, **values
        )
        checked = await self._check(request, {})
        count = checked.nodes
        mode = spec.get("mode") or "script"
        if "runs_on_head" in spec:
            spec = spec | {
                "runs_on_head": self._is_sure_to_run_on_head(request, checked.image, mode)
            }
        if mode == "interactive":
            # Cobalt's qsub -I opens the session itself; the job only has to keep the nodes.
            seconds = math.ceil(request.walltime_s or MAX_S)
            spec = spec | {"command": "/bin/sleep", "args": [str(seconds)]}
        return spec | {"nodecount": count, "proccount": procs or count, "mode": mode}

    async def _check(self, request: ResourceRequest, pinned: _Pinned) -> CheckedRequest:
        count, is_leased = request.nodes, _is_leased(request)
        most = MAX_LEASED if is_leased else len(self.db.nodes)
        if not 0 < count <= most:
            hint = f"ask for 1 to {most}" if most else "the machine has no node yet"
            raise _refusal("Node count out of realistic range", hint)
        # Zero asks for the longest, which is for the queue-manager to say.
        if 0 < request.walltime_s < self.min_walltime_s:
            raise _refusal(
                f"Walltime less than minimum {as_minutes(self.min_walltime_s)} minutes",
                "an admin can lower system.min_walltime",
            )
        policy = FailurePolicy.of(request.attrs)
        image = None
        if is_leased:
            count = self._size_at_provider(request)
        else:
            image = await self._pin(request, pinned) if request.image or request.options else None
            self._require_attributes(request)
            if image and image.boot_methods:
                self._require_boot_methods(request, image)
            if request.provider and policy.overflow:
                self._require_overflow(request)
        if (policy.min_nodes or 0) > count:
            raise _refusal(f"min_nodes is more than the {counted(count, 'node')} asked for")
        return CheckedRequest(count, image)

    async def _pin(self, request: ResourceRequest, pinned: _Pinned) -> PinnedImage:
        name, options = request.image or "default", request.options
        key = name, options, None if request.is_pinned else request.user
        if key not in pinned and request.is_pinned:
            pinned[key] = await self.catalog.require(name, options)
        elif key not in pinned:
            pinned[key] = await self.catalog.pin(name, options, request.user)
        return pinned[key]

    def _require_boot_methods(self, request: ResourceRequest, image: PinnedImage) -> None:
        machine = self.db.machine()
        booting = machine.having(request.attrs) & machine.booting_by(image.boot_methods)
        found = (booting & machine.with_room_for(image.disk_needed)).bit_count()
        if found < request.nodes:
            loaders = " or ".join(image.boot_methods)
            hint = f"it has entries only for nodes whose 'loader' attribute is {loaders}"
            if booting.bit_count() >= request.nodes:
                hint = f"it needs a disk of {as_size(image.disk_needed)}"
            elif image.digest:
                hint = "it needs nodes that may be erased, in a pool that rebuilds its disks"
            problem = f"{counted(found, 'node')} can start image {image.image}"
            raise _refusal(f"{problem}, and the job asks for {request.nodes}", hint)

    def _require_attributes(self, request: ResourceRequest) -> None:
        if not request.attrs:
            return
        machine = self.db.machine()
        if LOCATION in request.attrs and not machine.by_value(LOCATION):
            self._require_nodes(str(request.attrs[LOCATION]))
        found = machine.having(request.attrs).bit_count()
        if found < request.nodes:
            asked = ":".join(f"{key}={value}" for key, value in request.attrs.items())
            hint = f"{counted(found, 'node')} with {quoted(asked)}, {request.nodes} asked for"
            raise _refusal("Not enough nodes exist with the attributes to match", hint)

    def _require_nodes(self, ranges: str) -> None:
        try:
            unknown = members(ranges) - self.db.nodes.keys()
        except ValueError as error:
            raise _refusal(f"location: {error}") from None
        if unknown:
            raise _refusal(f"location: there is no node {printable(some_of(unknown))}")

    def _size_at_provider(self, request: ResourceRequest) -> int:
        attrs = provider_attrs(request.attrs)
        lease = LeaseRequest("", "", request.nodes, request.walltime_s, attrs=attrs)
        provider = named(self.drivers.providers, str(request.provider))
        if request.stages_files and not getattr(provider.kind, "has_logins", True):
            problem = f"the head node cannot log in to the hosts of {provider.name}"
            raise Fault(f"put and get are not supported: {problem}", Code.UNSUPPORTED)
        return provider.size_of(lease)

    def _require_overflow(self, request: ResourceRequest) -> None:
        try:
            size = self._size_at_provider(request)
        except Fault as fault:
            raise _refusal(f"the job could not overflow: {fault}") from None
        if size != request.nodes:
            problem = f"{request.provider} counts it as {size} nodes"
            raise _refusal(f"the job could not overflow: {problem}")

    async def _provider_for(self, spec: Spec) -> tuple[str | None, bool]:
        """The provider of a job's queue, and whether that queue tries the rack first."""
        name = spec.get("queue")
        if "provider" in spec or not (self.drivers.providers and isinstance(name, str)):
            given = fields.read(spec, _QUEUE_READERS, Code.VALIDATION)
            return given.get("provider"), given.get("overflow_s") is not None
        queue = msgspec.convert(await self.queue_manager.call("find_queue", name), Queue | None)
        return (queue.provider, queue.overflow_s is not None) if queue else (None, False)

    def _is_sure_to_run_on_head(
        self, request: ResourceRequest, pinned: PinnedImage | None, mode: str
    ) -> bool:
        is_leased = _is_leased(request)
        # Without a name, the image is the queue's, which may be of either kind.
        kinds = [self.drivers.launchers_for(pinned.image)] if pinned else [self.drivers.launchers]
        if not pinned and self.has_agent:
            kinds.append(self.drivers.managed_launchers)
        launchers = [] if is_leased else [one for kind in kinds for one in kind.values()]
        may_lease = is_leased or FailurePolicy.of(request.attrs).overflow
        provider = self.drivers.providers.get(request.provider or "") if may_lease else None
        return forker_tasks.is_sure_to_run_on_head(mode, launchers, provider)


def _is_leased(request: ResourceRequest) -> bool:
    return request.provider is not None and not request.queue_overflows


def _whole_count(value: Any) -> int:
    try:
        return int(str(value))
    except ValueError:
        raise _refusal("Non-integer node count", quoted(value)) from None


def _refusal(message: str, hint: str = "") -> Fault:
    return Fault(message, Code.VALIDATION, hint)
