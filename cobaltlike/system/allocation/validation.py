"""Whether a job could ever run, on the nodes as they are now or at a provider."""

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
from cobaltlike.parsing.durations import MAX_S
from cobaltlike.parsing.queries import Spec
from cobaltlike.parsing.text import quoted
from cobaltlike.providers import LeaseRequest
from cobaltlike.system.drivers import Drivers
from cobaltlike.system.execution import forker_tasks
from cobaltlike.system.images.catalog import ImageCatalog
from cobaltlike.system.leases.providers import named, provider_attrs
from cobaltlike.system.other_machines import refuse_job_options
from cobaltlike.system.state import SystemState
from cobaltlike.validation.nodes import refusal
from cobaltlike.validation.requests import RackCheck, require_min_nodes, require_size

MAX_LEASED = 10_000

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
        rack = self._rack_check()
        return [await self._check(request, rack) for request in requests]

    async def validate_spec(self, spec: Spec, user: str) -> Spec:
        """Cobalt's validate_job: the spec, with the numbers and the mode that qsub copies."""
        refuse_job_options(spec)
        nodes = _whole_count(spec.get("nodecount"))
        values = fields.read(spec, _READERS, Code.VALIDATION, required=["time"])
        procs = values.pop("procs", None)
        provider, overflows = await self._provider_for(spec)
        queue = str(spec.get("queue") or "default")
        request = ResourceRequest(
            nodes, user=user, queue=queue, provider=provider, queue_overflows=overflows, **values
        )
        checked = await self._check(request, self._rack_check())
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

    def _rack_check(self) -> RackCheck:
        return RackCheck(self.db.machine, self.catalog, self.min_walltime_s)

    async def _check(self, request: ResourceRequest, rack: RackCheck) -> CheckedRequest:
        if request.is_leased:
            return self._check_lease(request)
        checked = await rack.check(request)
        if request.needs_provider:
            self._require_overflow(request)
        return checked

    def _check_lease(self, request: ResourceRequest) -> CheckedRequest:
        if names := request.rack_fields:
            problem = f"queue {request.queue!r} leases its hosts from {request.provider}"
            raise refusal(f"{problem}, so its jobs take no {' or '.join(names)}")
        require_size(request, MAX_LEASED, self.min_walltime_s)
        count = self._size_at_provider(request)
        require_min_nodes(request, count)
        return CheckedRequest(count)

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
            raise refusal(f"the job could not overflow: {fault}") from None
        if size != request.nodes:
            problem = f"{request.provider} counts it as {size} nodes"
            raise refusal(f"the job could not overflow: {problem}")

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
        is_leased = request.is_leased
        # Without a name, the image is the queue's, which may be of either kind.
        kinds = [self.drivers.launchers_for(pinned.image)] if pinned else [self.drivers.launchers]
        if not pinned and self.has_agent:
            kinds.append(self.drivers.managed_launchers)
        launchers = [] if is_leased else [one for kind in kinds for one in kind.values()]
        may_lease = is_leased or FailurePolicy.of(request.attrs).overflow
        provider = self.drivers.providers.get(request.provider or "") if may_lease else None
        return forker_tasks.is_sure_to_run_on_head(mode, launchers, provider)


def _whole_count(value: Any) -> int:
    try:
        return int(str(value))
    except ValueError:
        raise refusal("Non-integer node count", quoted(value)) from None
