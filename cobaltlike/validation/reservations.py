"""Whether a job that can run only in a reservation could ever fit one."""

from collections.abc import Sequence

from msgspec.structs import replace

from cobaltlike.faults import Fault
from cobaltlike.model.failure_policy import FailurePolicy
from cobaltlike.model.requests import CheckedRequest, ResourceRequest
from cobaltlike.model.reservations import Reservation
from cobaltlike.parsing.durations import as_words
from cobaltlike.parsing.local_time import as_moment
from cobaltlike.parsing.text import counted
from cobaltlike.planner.machine import Machine
from cobaltlike.validation.nodes import refusal, require_nodes


def require_reservation(
    reservations: Sequence[Reservation],
    machine: Machine,
    request: ResourceRequest,
    checked: CheckedRequest,
    now: float,
) -> None:
    """Raise Fault unless the job fits one of these. The message is about the first."""
    request = replace(request, nodes=FailurePolicy.of(request.attrs).min_nodes or request.nodes)
    refusals = []
    for one in reservations:
        try:
            _require_time(one, request, now)
            _require_count(one, request)
            require_nodes(machine, request, checked, machine.mask(one.nodes))
        except Fault as fault:
            refusals.append(refusal(f"the job can never fit reservation {one.name}", str(fault)))
        else:
            return
    if refusals:
        raise refusals[0]


def _require_count(reservation: Reservation, request: ResourceRequest) -> None:
    if request.nodes > len(reservation.nodes):
        nodes = counted(len(reservation.nodes), "node")
        raise refusal(f"it has {nodes}, and the job needs {request.nodes}")


def _require_time(reservation: Reservation, request: ResourceRequest, now: float) -> None:
    """The time for the build is only an estimate, so it is left out."""
    room_s, has = reservation.duration_s, "it lasts {}"
    earliest = max(now, request.begin or 0)
    if not reservation.cycle_s and earliest >= reservation.end:
        raise refusal(f"it ends at {as_moment(reservation.end, now)}, before the job may begin")
    if not reservation.cycle_s and earliest > reservation.start:
        room_s = reservation.end - earliest
        has = "it has {} left" if earliest == now else "it has {} left when the job may begin"
    if request.walltime_s >= room_s:
        problem = (
            f"{has.format(as_words(room_s))}, and the walltime is {as_words(request.walltime_s)}"
        )
        raise refusal(f"{problem}; ask for less, and leave time for the build")
