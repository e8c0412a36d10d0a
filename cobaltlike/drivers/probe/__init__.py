"""Asking whether a node is up."""

from typing import Protocol


class ProbeError(Exception):
    """The probe itself does not work, which says nothing about the node."""


class Probe(Protocol):
    """A driver that finds out whether a node is up."""

    async def answers(self, address: str, image: str = "") -> bool:
        """Try once, for a bounded time. `image` is what should be running. Raises ProbeError."""
