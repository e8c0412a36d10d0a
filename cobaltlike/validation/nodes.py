"""Whether the nodes that a job needs exist, in service or not."""

from collections.abc import Iterator

from cobaltlike.faults import Code, Fault
from cobaltlike.model.deploys import USER_IMAGE
from cobaltlike.model.failure_policy import FailurePolicy
from cobaltlike.model.privileges import Privilege
from cobaltlike.model.requests import CheckedRequest, PinnedImage, ResourceRequest
from cobaltlike.parsing.hostlists import members, some_of
from cobaltlike.parsing.sizes import as_size
from cobaltlike.parsing.text import counted, printable
from cobaltlike.parsing.where import parse_where
from cobaltlike.planner.explain import WhereBudget, check_where, why_too_few
from cobaltlike.planner.machine import LOCATION, Machine
from cobaltlike.planner.masks import lowest
from cobaltlike.planner.roles import JobNeeds, why_no_assignment
from cobaltlike.validation.privileges import why_withheld

MAX_ALIKE_GROUPS = 1000


def refusal(message: str, hint: str = "") -> Fault:
    return Fault(message, Code.VALIDATION, hint)


def require_sound_expressions(machine: Machine, request: ResourceRequest) -> None:
    """Refuse a `where` that cannot be read, or is probably a mistake although nodes match it."""
    for place, where in _expressions(request):
        try:
            if request.where_is_accepted:
                parse_where(where)
            else:
                check_where(machine, where)
        except ValueError as error:
            raise refusal(f"{place}: {error}") from None


def require_budget(budget: WhereBudget, machine: Machine, request: ResourceRequest) -> None:
    """Refuse new expressions that would hold up the daemons."""
    for place, where in () if request.where_is_accepted else _expressions(request):
        try:
            budget.spend(machine, where)
        except ValueError as error:
            raise refusal(f"{place}: {error}") from None


def require_nodes(
    machine: Machine, request: ResourceRequest, checked: CheckedRequest, among: int = -1
) -> None:
    """Raise Fault unless the job can be placed on the nodes `among`, or on all."""
    among &= machine.everything
    having = among
    if request.attrs or request.where:
        having &= _having_attributes(machine, request, among)
    image = checked.image or PinnedImage("default")
    if machine.granting(tuple(Privilege)) != machine.everything:
        _require_privileges(machine, request, checked, having)
    if image.boot_methods and not request.roles:
        _require_boot_methods(
            machine, having & machine.granting(request.privileges), request.nodes, image
        )
    if request.alike and request.nodes > 1:
        _require_few_groups(machine, request, having)
    if request.roles or request.alike or request.networks:
        needs = JobNeeds(
            nodes=request.nodes,
            attrs=request.attrs,
            where=request.where,
            alike=request.alike,
            roles=checked.roles,
            networks=request.networks,
            image=image.image,
            boot_methods=image.boot_methods,
            disk_needed=image.disk_needed,
            privileges=request.privileges,
        )
        if problem := why_no_assignment(machine, needs, among):
            raise refusal("Not enough nodes exist to match", problem)


def _require_privileges(
    machine: Machine, request: ResourceRequest, checked: CheckedRequest, having: int
) -> None:
    """A site may give such a pool a queue of its own, so the queue's nodes are tried too."""
    image = checked.image or PinnedImage("default")
    places = [having] if request.provider else [having & machine.in_queue(request.queue), having]
    for nodes in places:
        if not checked.roles:
            _require_granted(machine, request, nodes, request.nodes, image)
        for role in checked.roles:
            own = PinnedImage.of(role) if role.image else image
            _require_granted(machine, request, nodes & machine.meeting(role.where), role.nodes, own)


def _require_granted(
    machine: Machine, request: ResourceRequest, having: int, count: int, image: PinnedImage
) -> None:
    """Refuse a job that would have enough of these nodes, but for what their pools withhold."""
    needs_root = (Privilege.ROOT,) if USER_IMAGE in image.boot_methods else ()
    granting = having & machine.granting((*request.privileges, *needs_root))
    if granting.bit_count() < count <= having.bit_count():
        (node,) = machine.members(lowest(having & ~granting, 1))
        left = f"that leaves {counted(granting.bit_count(), 'node')}, and the job asks for {count}"
        raise refusal(str(why_withheld(node, request.privileges, image)), left)


def _require_few_groups(machine: Machine, request: ResourceRequest, having: int) -> None:
    """Each plan tries the job on every group that is large enough."""
    least = max(FailurePolicy.of(request.attrs).min_nodes or request.nodes, 2)
    count = sum((group & having).bit_count() >= least for group in machine.alike(request.alike))
    if count > MAX_ALIKE_GROUPS:
        problem = f"alike: the nodes fall into more than the limit of {MAX_ALIKE_GROUPS:,} groups"
        raise refusal(problem, "choose among fewer with --where")


def _expressions(request: ResourceRequest) -> Iterator[tuple[str, str]]:
    if request.where:
        yield "where", request.where
    for role in request.roles:
        if role.where:
            yield f"role {role.name}: where", role.where


def _having_attributes(machine: Machine, request: ResourceRequest, among: int) -> int:
    if LOCATION in request.attrs and not machine.by_value(LOCATION):
        _require_known(machine, str(request.attrs[LOCATION]))
    having = among & machine.having(request.attrs) & machine.meeting(request.where)
    if having.bit_count() < request.nodes:
        hint = why_too_few(machine, request.attrs, request.where, request.nodes, among)
        raise refusal("Not enough nodes exist with the attributes to match", hint)
    return having


def _require_known(machine: Machine, ranges: str) -> None:
    try:
        names = members(ranges)
    except ValueError as error:
        raise refusal(f"location: {error}") from None
    known = machine.mask(names)
    if known.bit_count() < len(names):
        unknown = set(names).difference(machine.names(known))
        raise refusal(f"location: there is no node {printable(some_of(unknown))}")


def _require_boot_methods(machine: Machine, having: int, count: int, image: PinnedImage) -> None:
    booting = having & machine.booting_by(image.boot_methods)
    found = (booting & machine.with_room_for(image.disk_needed)).bit_count()
    if found < count:
        loaders = " or ".join(image.boot_methods)
        hint = f"it has entries only for nodes whose 'loader' attribute is {loaders}"
        if booting.bit_count() >= count:
            hint = f"it needs a disk of {as_size(image.disk_needed)}"
        elif image.digest:
            hint = "it needs nodes that may be erased, in a pool that rebuilds its disks"
        problem = f"{counted(found, 'node')} can start image {image.image}"
        raise refusal(f"{problem}, and the job asks for {count}", hint)
