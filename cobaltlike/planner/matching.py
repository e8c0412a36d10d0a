"""Gives each role of a job its nodes, if any assignment does: a bipartite matching on bit masks.

Roles are numbered. Role i needs `sizes[i]` of the nodes `usable[i]`.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from cobaltlike.planner.masks import lowest

#: From a role, some nodes and a count, at most so many of those nodes.
Choose = Callable[[int, int, int], int]


class Matching(NamedTuple):
    """The nodes of each role, or else roles that together need more nodes than suit them."""

    nodes: tuple[int, ...] = ()
    competing: tuple[int, ...] = ()


def can_match(sizes: Sequence[int], usable: Sequence[int]) -> bool:
    """The counts alone decide most cases."""
    counts = sorted(zip((nodes.bit_count() for nodes in usable), sizes, strict=True))
    if any(count < size for count, size in counts):
        return False
    needed = accumulate(size for _, size in counts)
    if all(count >= total for (count, _), total in zip(counts, needed, strict=True)):
        return True
    return not match(sizes, usable).competing


def match(
    sizes: Sequence[int],
    usable: Sequence[int],
    choose: Choose = lambda role, nodes, count: lowest(nodes, count),
    favoured: Sequence[int] = (),
) -> Matching:
    """Each role first takes its `favoured` nodes, and gives them up only if another needs them."""
    order = sorted(range(len(sizes)), key=lambda role: usable[role].bit_count() - sizes[role])
    held = [0] * len(sizes)
    for role in order if favoured else ():
        held[role] = choose(role, usable[role] & favoured[role] & ~sum(held), sizes[role])
    for role in order:
        while missing := sizes[role] - held[role].bit_count():
            path, reached = _path_to_unused(role, usable, held)
            if not path:
                return Matching(competing=tuple(sorted(reached)))
            _hand_on(path, missing, usable, held, choose)
    return Matching(tuple(held))


def _path_to_unused(
    first: int, usable: Sequence[int], held: Sequence[int]
) -> tuple[list[int], list[int]]:
    """A shortest list of roles, where each can use a node of the next and the last an unused one.

    It comes with all the roles that the search has reached.
    """
    unused = ~sum(held)
    paths = {first: [first]}
    reached = [first]
    for role in reached:
        if usable[role] & unused:
            return paths[role], reached
        for other, nodes in enumerate(held):
            if other not in paths and usable[role] & nodes:
                paths[other] = [*paths[role], other]
                reached.append(other)
    return [], reached


def _hand_on(
    path: list[int], most: int, usable: Sequence[int], held: list[int], choose: Choose
) -> None:
    """The last role takes unused nodes, and each gives as many of its own to the one before."""
    last = path[-1]
    unused = usable[last] & ~sum(held)
    offers = [(taker, giver, usable[taker] & held[giver]) for taker, giver in pairwise(path)]
    count = min(most, unused.bit_count(), *(nodes.bit_count() for _, _, nodes in offers))
    held[last] |= choose(last, unused, count)
    for taker, giver, nodes in offers:
        moved = choose(taker, nodes, count)
        held[giver] ^= moved
        held[taker] |= moved
