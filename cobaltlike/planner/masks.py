"""Choosing among nodes that are given as bit masks."""

from collections.abc import Iterable, Sequence
from functools import reduce
from operator import or_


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


def union(masks: Iterable[int]) -> int:
    return reduce(or_, masks, 0)
