"""Which of the usable nodes a job gets."""

from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple, TypeVar

from cobaltlike.planner.masks import pick, union
from cobaltlike.planner.matching import can_match, match
from cobaltlike.planner.prefilter import Kind, Prefilter

K = TypeVar("K")

#: The nodes of each role of a job. A job without roles counts as one role.
Assignment = tuple[int, ...]


class Request(NamedTuple):
    """A job as the planner sees it: a size, a duration, and masks of nodes."""

    id: str
    size: int
    duration_s: float  # From its start until its nodes are free again.
    eligible: int
    plain: int = -1  # The nodes that have nothing scarce that it did not ask for.
    holding: int = 0  # The nodes that already have its image.
    saving_s: float = 0  # How much shorter it is if it gets only those.
    warm: int = 0  # Those that need no boot either.
    opens: Callable[[float], float | None] | None = None  # From a time, when it may next start.
    standby: int = 0  # For a managed image, the nodes whose agent is up.
    standby_saving_s: float = 0  # What those save. On a node that is also `holding`, both count.
    writing: int = 0  # Those of them that are being written with its image.
    waking: int = 0  # The nodes that are on their way there.
    head_starts: Sequence[tuple[float, int]] = ()  # What some of these two save, the most first.
    spared: int = 0  # For an entry image, the standby nodes, which are worth more to others.
    #: A request for each role. The job's own masks are then the unions of theirs.
    roles: tuple["Request", ...] = ()
    alike: Sequence[int] = ()  # If there are any, all of its nodes must be in one of these groups.
    vlans: int = 0  # How many VLAN ids it takes.

    @property
    def competes_for(self) -> Hashable:
        """Jobs that differ in this may not be in each other's way at all."""
        if not self.vlans and all(role.eligible == self.eligible for role in self.roles):
            return self.eligible
        return frozenset(role.eligible for role in self.roles or [self]), self.vlans > 0

    @property
    def is_possible(self) -> bool:
        """Whether it could be placed if all nodes were free."""
        groups = (self.eligible & group for group in self.alike or [-1])
        return any(nodes.bit_count() >= self.size and self.fills_roles(nodes) for nodes in groups)

    def among(self, nodes: int) -> "Request":
        """The same request, for these of its nodes only."""
        roles = tuple(role.among(nodes) for role in self.roles)
        return self._replace(eligible=self.eligible & nodes, roles=roles)

    def fills_roles(self, nodes: int) -> bool:
        sizes = [role.size for role in self.roles]
        return can_match(sizes, [role.eligible & nodes for role in self.roles])

    @property
    def by_readiness(self) -> tuple[int, ...]:
        """The nodes on which it is ready soonest, as preferences."""
        if self.standby or self.waking:
            written = self.standby & self.holding
            return written, self.writing, self.standby, self.waking, self.holding
        return (self.holding, ~self.spared) if self.spared else (self.holding,)

    def durations(self) -> list[tuple[float, int]]:
        """Each duration that it can have, the longest first, with the nodes on which it does."""
        if self.roles:
            return self._durations_of_roles()
        whole = self.duration_s, self.eligible
        if not (self.standby or self.head_starts):
            shorter = self.duration_s - self.saving_s, self.eligible & self.holding
            return [whole, shorter] if self.saving_s else [whole]
        savings = [
            (self.saving_s, self.holding),
            (self.standby_saving_s, self.standby),
            (self.saving_s + self.standby_saving_s, self.holding & self.standby),
            *self.head_starts,
        ]
        by_duration = {}
        nodes = 0
        for saving_s, some in sorted(savings, reverse=True):
            if saving_s and some & self.eligible:
                nodes |= some & self.eligible
                by_duration[self.duration_s - saving_s] = nodes
        return [whole, *reversed(by_duration.items())]

    def duration_on(self, nodes: int) -> float:
        """A job waits for the slowest of its nodes."""
        options = (duration_s for duration_s, some in self.durations() if not nodes & ~some)
        return min(options, default=self.duration_s)

    def duration_with(self, assignment: Assignment) -> float:
        roles = zip(self.roles or [self], assignment, strict=True)
        return max(role.duration_on(nodes) for role, nodes in roles)

    def done_within(self, most_s: float) -> int:
        """The nodes on which it takes no longer."""
        return next((nodes for duration_s, nodes in self.durations() if duration_s <= most_s), 0)

    def _durations_of_roles(self) -> list[tuple[float, int]]:
        options = [[duration_s for duration_s, _ in role.durations()] for role in self.roles]
        least_s = max(map(min, options))
        return [
            (duration_s, union(role.done_within(duration_s) for role in self.roles))
            for duration_s in sorted(set().union(*options), reverse=True)
            if duration_s >= least_s
        ]


class Layout(NamedTuple):
    """The facts about the machine and the queue that guide the choice among usable nodes."""

    neighbourhoods: Sequence[int] = ()  # The nodes of each switch, then of each rack.
    overwrite_order: Sequence[
        int
    ] = ()  # Nodes to overwrite first. Empty if no idle one has an image.
    is_mixed: bool = False  # Whether the waiting jobs may differ in the nodes that they can have.
    kinds: Mapping[int, Kind] = {}  # Of the waiting jobs, by their ids. They only save time.
    impersonal: Container[str] = ()  # The queues in which a job's user has no bearing on its fit.

    def prefilter(self) -> Prefilter:
        return Prefilter(self.kinds, self.impersonal)


def place(
    request: Request, usable: int, duration_s: float, spoken_for: int, layout: Layout
) -> Assignment:
    """Choose among nodes that are free for so long. It is empty if no assignment exists."""
    roles = request.roles or (request,)
    preferences = [_preferences(role, spoken_for, layout) for role in roles]
    in_time = [role.done_within(duration_s) for role in request.roles]

    def among(nodes: int) -> Assignment:
        if not request.roles:
            return (pick(nodes, request.size, preferences[0]),)
        readiest = [role.plain & role.by_readiness[0] for role in roles]
        return _matched(roles, [nodes & some for some in in_time], preferences, readiest)

    for group in _groups_by_fit(request, usable):
        if anywhere := among(group):
            least = _fit_score(anywhere, roles)
            for neighbourhood in layout.neighbourhoods if request.size > 1 else ():
                if (group & neighbourhood).bit_count() >= request.size:
                    near = among(group & neighbourhood)
                    if near and _fit_score(near, roles) >= least:
                        return near
            return anywhere
    return ()


def place_later(request: Request, usable: int, free: int, claimable: int = 0) -> Assignment:
    """For a promise. Busy nodes go first, so that free ones, and then claimable ones, stay so."""
    roles = request.roles or (request,)
    preferences = [
        (
            role.plain,
            ~(free | claimable),
            *([~free] if claimable else ()),
            *(role.by_readiness if role.standby | role.waking | role.spared else ()),
        )
        for role in roles
    ]
    if not request.roles:
        return (pick(usable, request.size, preferences[0]),)
    return _matched(roles, [usable & role.eligible for role in roles], preferences)


def by_loss(disks: Mapping[K, int], wanted: Iterable[K], free: int) -> list[int]:
    """The order in which to overwrite nodes: images that no job wants, the commonest first."""
    held = sorted(
        (nodes for nodes in disks.values() if nodes & free), key=lambda n: -(n & free).bit_count()
    )
    unwanted = ~sum(disks.get(key, 0) for key in set(wanted))
    return [~sum(disks.values()), unwanted, *held] if held else []


def _preferences(role: Request, spoken_for: int, layout: Layout) -> Sequence[int]:
    """Nodes that are promised for later go first, which leaves the rest to longer jobs.

    An image that was written ahead is worth more than that.
    """
    order = layout.overwrite_order
    rest = (*order, spoken_for) if role.standby else (spoken_for, *order)
    furthest = (nodes for _, nodes in role.head_starts)
    return role.plain, *role.by_readiness, *furthest, role.warm, *rest


def _matched(
    roles: Sequence[Request],
    usable: Sequence[int],
    preferences: Sequence[Sequence[int]],
    favoured: Sequence[int] = (),
) -> Assignment:
    def choose(role: int, nodes: int, count: int) -> int:
        return pick(nodes, count, preferences[role])

    return match([role.size for role in roles], usable, choose, favoured).nodes


def _groups_by_fit(request: Request, usable: int) -> list[int]:
    """The groups of alike nodes that are large enough. Of equally good ones, the smallest first."""
    if not request.alike:
        return [usable]

    def fit(nodes: int) -> tuple[list[int], int]:
        preferred = (nodes & some for some in (request.plain, *request.by_readiness))
        return [-min(some.bit_count(), request.size) for some in preferred], nodes.bit_count()

    groups = (usable & group for group in request.alike)
    return sorted((nodes for nodes in groups if nodes.bit_count() >= request.size), key=fit)


def _fit_score(assignment: Assignment, roles: Sequence[Request]) -> list[int]:
    counts = (
        [(nodes & some).bit_count() for some in (role.plain, *role.by_readiness)]
        for nodes, role in zip(assignment, roles, strict=True)
    )
    return list(map(sum, zip_longest(*counts, fillvalue=0)))
