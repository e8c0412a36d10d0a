"""Whether a job could ever run here. The messages are the ones that Cobalt's users know."""

import math
from typing import Any

from cobaltlike.component.rpc.client import Peer
from cobaltlike.faults import Code, Fault
from cobaltlike.model.failure_policy import FailurePolicy
from cobaltlike.parsing import fields
from cobaltlike.parsing.durations import MAX_S, as_minutes
from cobaltlike.parsing.hostlists import members, some_of
from cobaltlike.parsing.queries import Spec
from cobaltlike.parsing.text import counted, printable, quoted
from cobaltlike.planner.machine import LOCATION, Machine
from cobaltlike.providers import LeaseRequest
from cobaltlike.system.drivers import Drivers
from cobaltlike.system.execution.forker_tasks import is_sure_to_run_on_head
from cobaltlike.system.images.catalog import ImageCatalog
from cobaltlike.system.leases.providers import named, own_attrs
from cobaltlike.system.other_machines import refuse_job_options
from cobaltlike.system.state import SystemState

MAX_LEASED = 10_000

_Boots = set[tuple[str, str | None]]  # Images, with kernel options.
_BINDING: fields.Readers = {
    "provider": ("provider", fields.optional(fields.name)),
    "overflow": ("overflow_s", fields.optional(fields.minutes)),
}
_READERS: fields.Readers = {
    "time": ("walltime_s", fields.minutes),
    "kernel": ("image", fields.optional(fields.text)),
    "kerneloptions": ("options", fields.optional(fields.kernel_options)),
    "attrs": ("attrs", fields.optional(fields.attributes)),
    "proccount": ("procs", fields.optional(fields.positive)),
}


class Validator:
    def __init__(
        self,
        db: SystemState,
        catalog: ImageCatalog,
        drivers: Drivers,
        queue_manager: Peer,
        min_walltime_s: float,
    ):
        self._db = db
        self._catalog = catalog
        self._providers = drivers.providers
        self._queue_manager = queue_manager
        self._min_walltime_s = min_walltime_s
        self._launchers = drivers.launchers

    async def validate(self, specs: list[Spec]) -> list[Spec]:
        """Each with the numbers and the mode that qsub copies into the job."""
        machine = self._db.machine()
        bootable: _Boots = set()
        return [await self._validate(spec, machine, bootable) for spec in specs]

    async def _validate(self, spec: Spec, machine: Machine, bootable: _Boots) -> Spec:
        refuse_job_options(spec)
        binding = fields.read(await self._binding(spec), _BINDING, Code.VALIDATION)
        provider, overflows = binding.get("provider"), binding.get("overflow_s") is not None
        is_leased = provider and not overflows
        most = MAX_LEASED if is_leased else len(self._db.nodes)
        count = _node_count(spec.get("nodecount"), most)
        job = fields.read(spec, _READERS, Code.VALIDATION, required=["time"])
        # Zero asks for the longest, which is for the queue-manager to say.
        if 0 < job["walltime_s"] < self._min_walltime_s:
            raise _refusal(
                f"Walltime less than minimum {as_minutes(self._min_walltime_s)} minutes",
                "an admin can lower system.min_walltime",
            )
        tolerance = FailurePolicy.of(job.get("attrs"))
        if provider and is_leased:
            count = self._size_at(provider, count, job)
        else:
            boot = job.get("image") or "default", job.get("options")
            if (job.get("image") or job.get("options")) and boot not in bootable:
                await self.require_image(*boot)
                bootable.add(boot)
            self._require_fit(machine, count, job)
            if provider and tolerance.overflow:
                self._require_overflow(provider, count, job)
        if (tolerance.min_nodes or 0) > count:
            raise _refusal(f"min_nodes is more than the {counted(count, 'node')} asked for")
        mode = spec.get("mode") or "script"
        if mode == "interactive":
            # Cobalt's qsub -I opens the session itself; the job only has to keep the nodes.
            seconds = math.ceil(job["walltime_s"] or MAX_S)
            spec = spec | {"command": "/bin/sleep", "args": [str(seconds)]}
        if "runs_on_head" in spec:
            launchers = [] if is_leased else list(self._launchers.values())
            lessor = (
                self._providers.get(provider or "") if is_leased or tolerance.overflow else None
            )
            spec = spec | {"runs_on_head": is_sure_to_run_on_head(mode, launchers, lessor)}
        return spec | {"nodecount": count, "proccount": job.get("procs") or count, "mode": mode}

    async def require_image(self, image: str, options: str | None) -> None:
        if problem := await self._catalog.problem(image, options):
            raise _refusal(*problem)

    def _require_fit(self, machine: Machine, count: int, job: Spec) -> None:
        if not (attrs := job.get("attrs")):
            return
        if LOCATION in attrs and not machine.by_value(LOCATION):
            self._require_nodes(str(attrs[LOCATION]))
        if (found := machine.having(attrs).bit_count()) < count:
            asked = ":".join(f"{key}={value}" for key, value in attrs.items())
            hint = f"{counted(found, 'node')} with {quoted(asked)}, {count} asked for"
            raise _refusal("Not enough nodes exist with the attributes to match", hint)

    def _require_nodes(self, ranges: str) -> None:
        try:
            unknown = members(ranges) - self._db.nodes.keys()
        except ValueError as error:
            raise _refusal(f"location: {error}") from None
        if unknown:
            raise _refusal(f"location: there is no node {printable(some_of(unknown))}")

    async def _binding(self, spec: Spec) -> Spec:
        """The queue-manager says where a job's queue leases from. Cobalt's qsub only names it."""
        if "provider" in spec or not (self._providers and isinstance(spec.get("queue"), str)):
            return spec
        wanted = {"name": spec["queue"], **dict.fromkeys(_BINDING, "*")}
        return next(iter(await self._queue_manager.call("get_queues", [wanted])), {})

    def _size_at(self, provider: str, count: int, job: Spec) -> int:
        wish = LeaseRequest(
            "", "", count, job["walltime_s"], attrs=own_attrs(job.get("attrs") or {})
        )
        return named(self._providers, provider).size_of(wish)

    def _require_overflow(self, provider: str, count: int, job: Spec) -> None:
        try:
            size = self._size_at(provider, count, job)
        except Fault as fault:
            raise _refusal(f"the job could not overflow: {fault}") from None
        if size != count:
            raise _refusal(f"the job could not overflow: {provider} counts it as {size} nodes")


def _node_count(value: Any, most: int) -> int:
    try:
        count = int(str(value))
    except ValueError:
        raise _refusal("Non-integer node count", quoted(value)) from None
    if not 0 < count <= most:
        hint = f"ask for 1 to {most}" if most else "the machine has no node yet"
        raise _refusal("Node count out of realistic range", hint)
    return count


def _refusal(message: str, hint: str = "") -> Fault:
    return Fault(message, Code.VALIDATION, hint)
