"""Which of the usable nodes a job gets."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from cobaltlike.planner.masks import pick
from cobaltlike.planner.prefilter import Kind

K = TypeVar("K")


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

    @property
    def by_readiness(self) -> tuple[int, ...]:
        """The nodes on which it is ready soonest, as preferences."""
        if self.standby or self.waking:
            written = self.standby & self.holding
            return written, self.writing, self.standby, self.waking, self.holding
        return (self.holding, ~self.spared) if self.spared else (self.holding,)

    def durations(self) -> list[tuple[float, int]]:
        """Each duration that it can have, the longest first, with the nodes on which it does."""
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


class Layout(NamedTuple):
    """The facts about the machine and the queue that guide the choice among usable nodes."""

    neighbourhoods: Sequence[int] = ()  # The nodes of each switch, then of each rack.
    overwrite_order: Sequence[
        int
    ] = ()  # Nodes to overwrite first. Empty if no idle one has an image.
    is_mixed: bool = False  # Whether the waiting jobs may differ in the nodes that they can have.
    kinds: Mapping[int, Kind] = {}  # Of the waiting jobs, by their ids. They only save time.


def place(request: Request, usable: int, spoken_for: int, layout: Layout) -> int:
    """Choose a job's nodes. Those promised for later go first, leaving the rest to longer jobs."""
    # An image that was written ahead is worth more than a gap that may never be used.
    order = layout.overwrite_order
    rest = (*order, spoken_for) if request.standby else (spoken_for, *order)
    furthest = (nodes for _, nodes in request.head_starts)
    preferences = (request.plain, *request.by_readiness, *furthest, request.warm, *rest)
    anywhere = pick(usable, request.size, preferences)
    if request.size > 1:
        for neighbourhood in layout.neighbourhoods:
            if (usable & neighbourhood).bit_count() >= request.size:
                near = pick(usable & neighbourhood, request.size, preferences)
                if _fit_score(near, request) >= _fit_score(anywhere, request):
                    return near
    return anywhere


def by_loss(disks: Mapping[K, int], wanted: Iterable[K], free: int) -> list[int]:
    """The order in which to overwrite nodes: images that no job wants, the commonest first."""
    held = sorted(
        (nodes for nodes in disks.values() if nodes & free), key=lambda n: -(n & free).bit_count()
    )
    unwanted = ~sum(disks.get(key, 0) for key in set(wanted))
    return [~sum(disks.values()), unwanted, *held] if held else []


def _fit_score(nodes: int, request: Request) -> list[int]:
    return [(nodes & some).bit_count() for some in (request.plain, *request.by_readiness)]
