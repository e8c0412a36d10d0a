"""Which of the usable nodes a job gets."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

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
    preferences = (
        request.plain,
        request.holding,
        request.warm,
        spoken_for,
        *layout.overwrite_order,
    )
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


def pick(usable: int, size: int, preferences: Sequence[int]) -> int:
    """Choose `size` nodes. Each preference outweighs all later ones, and names break ties."""
    chosen = 0
    for preferred in preferences:
        count = (usable & preferred).bit_count()
        if count >= size:
            usable &= preferred
        elif count:
            chosen = chosen | (usable & preferred)
            usable = usable & ~preferred
            size = size - count
    return chosen | lowest(usable, size)


def lowest(mask: int, count: int) -> int:
    """The `count` lowest bits of a mask, or all of it if it has fewer."""
    if count == 1:
        return mask & -mask
    low = 0
    high = mask.bit_length()
    while low < high:
        width = (low + high) // 2
        if (mask & ((1 << width) - 1)).bit_count() < count:
            low = width + 1
        else:
            high = width
    return mask & ((1 << low) - 1)


def _fit_score(nodes: int, request: Request) -> tuple[int, int]:
    return (nodes & request.plain).bit_count(), (nodes & request.holding).bit_count()
