"""A dict by job id, kept in pages, so that a long queue is never handled in one piece.

Python lets no other thread in while it copies or sorts, and every caller would wait for that.
"""

from collections.abc import Container, Iterator, Mapping
from typing import TypeVar

V = TypeVar("V")

_PAGE = 1024


class PagedDict(Mapping[int, V]):
    """A mapping by job id that is cheap to copy. It iterates in the order of the ids."""

    def __init__(self) -> None:
        self._pages: dict[int, dict[int, V]] = {}
        self._own: set[int] = set()  # The pages that no copy shares.

    def __getitem__(self, key: int) -> V:
        return self._pages[key // _PAGE][key]

    def __iter__(self) -> Iterator[int]:
        return (key for page in self._in_order() for key in sorted(page))

    def __len__(self) -> int:
        return sum(map(len, self._pages.values()))

    def put(self, key: int, value: V | None) -> None:
        """Set a value, or remove it if `value` is None."""
        number = key // _PAGE
        if value is None and key not in self._pages.get(number, ()):
            return
        if number not in self._own:
            self._pages[number] = self._pages.get(number, {}).copy()
            self._own.add(number)
        if value is not None:
            self._pages[number][key] = value
            return
        self._pages[number].pop(key, None)
        if not self._pages[number]:
            del self._pages[number]
            self._own.remove(number)

    def copy(self) -> "PagedDict[V]":
        """A copy, which shares each page with the original until either changes it."""
        other: PagedDict[V] = PagedDict()
        other._pages = self._pages.copy()
        self._own = set()
        return other

    def as_dict(self) -> dict[int, V]:
        whole: dict[int, V] = {}
        for page in self._pages.values():
            whole |= page
        return whole

    def distinct(self) -> set[V]:
        values: set[V] = set()
        for page in self._pages.values():
            values.update(page.values())
        return values

    def among(self, keys: Container[int]) -> list[V]:
        return [page[key] for page in self._in_order() for key in sorted(page) if key in keys]

    def _in_order(self) -> list[dict[int, V]]:
        return [self._pages[number] for number in sorted(self._pages)]
