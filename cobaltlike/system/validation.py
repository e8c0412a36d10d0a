"""Whether a job could ever run here. The messages are the ones that Cobalt's users know."""

import math
from typing import Any

from cobaltlike.core import fields
from cobaltlike.core.durations import MAX_S, as_minutes
from cobaltlike.core.faults import Code, Fault
from cobaltlike.core.specs import Spec
from cobaltlike.core.text import counted, printable, quoted
from cobaltlike.core.tolerance import Tolerance
from cobaltlike.planner.machine import Machine
from cobaltlike.system.books import Books
from cobaltlike.system.hardware import BootFiles
from cobaltlike.system.other_machines import refuse_job_options

_READERS: dict[str, tuple[str, fields.Reader]] = {
    "time": ("walltime_s", fields.minutes),
    "kernel": ("image", fields.optional(fields.text)),
    "kerneloptions": ("options", fields.optional(fields.kernel_options)),
    "attrs": ("attrs", fields.optional(fields.attributes)),
    "proccount": ("procs", fields.optional(fields.positive)),
}


class Validator:
    def __init__(self, books: Books, boot: BootFiles, min_walltime_s: float) -> None:
        self._books = books
        self._boot = boot
        self._min_walltime_s = min_walltime_s

    async def validate(self, spec: Spec) -> Spec:
        """The spec, with the numbers and the mode that qsub copies into the job."""
        refuse_job_options(spec)
        nodes = [node for node in self._books.nodes.values() if node.functional and node.scheduled]
        count = _node_count(spec.get("nodecount"), len(nodes), len(self._books.nodes))
        job = fields.read(spec, _READERS, Code.VALIDATION, required=["time"])
        # Zero asks for the longest, which is for the queue-manager to say.
        if 0 < job["walltime_s"] < self._min_walltime_s:
            raise _refusal(
                f"Walltime less than minimum {as_minutes(self._min_walltime_s)} minutes",
                "an admin can lower system.min_walltime",
            )
        if job.get("image") or job.get("options"):
            await self.require_image(job.get("image") or "default", job.get("options"))
        if (Tolerance.of(job.get("attrs")).min_nodes or 0) > count:
            raise _refusal(f"min_nodes is more than the {counted(count, 'node')} asked for")
        if attrs := job.get("attrs"):
            matching = Machine(nodes).having(attrs).bit_count()
            if matching < count:
                asked = ":".join(f"{key}={value}" for key, value in attrs.items())
                hint = f"{counted(matching, 'node')} with {quoted(asked)}, {count} asked for"
                raise _refusal("Not enough nodes exist with the attributes to match", hint)
        mode = spec.get("mode") or "script"
        if mode == "interactive":
            # Cobalt's qsub -I opens the session itself; the job only has to keep the nodes.
            seconds = math.ceil(job["walltime_s"] or MAX_S)
            spec = spec | {"command": "/bin/sleep", "args": [str(seconds)]}
        return spec | {"nodecount": count, "proccount": job.get("procs") or count, "mode": mode}

    async def require_image(self, image: str, options: str | None) -> None:
        if not await self._boot.has_image(image):
            images = await self._boot.images()
            raise _refusal(
                f"Specified image {printable(image[:128])} (from -k 'kernel' flag) does not exist",
                f"choose from {', '.join(images)}" if images else "no image is installed",
            )
        if options and not await self._boot.takes_options(image):
            raise _refusal(f"image {image} boots from its disk, so it takes no kernel options")


def _node_count(value: Any, most: int, known: int) -> int:
    try:
        count = int(str(value))
    except ValueError:
        raise _refusal("Non-integer node count", quoted(value)) from None
    if not 0 < count <= most:
        hint = f"ask for 1 to {most}" if most else "no node is in service"
        hint += f"; nodelist says why {known - most} of {known} are down" * (0 < most < known)
        raise _refusal("Node count out of realistic range", hint)
    return count


def _refusal(message: str, hint: str = "") -> Fault:
    return Fault(message, Code.VALIDATION, hint)
