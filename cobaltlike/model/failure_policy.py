"""What a job will put up with. It says so among its attributes, and no node has to match these."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any, NamedTuple

from cobaltlike.faults import Code
from cobaltlike.parsing import fields
from cobaltlike.parsing.text import quoted, suggestion


class OnLoss(StrEnum):
    """What becomes of a running job when one of its nodes stops answering."""

    REQUEUE = "requeue"
    FAIL = "fail"
    CONTINUE = "continue"


def _on_loss(value: Any) -> OnLoss:
    if value not in list(OnLoss):
        hint = suggestion(str(value), map(str, OnLoss))
        raise ValueError(f"{quoted(value)} is not a choice here{hint}")
    return OnLoss(value)


_READERS: fields.Readers = {
    "min_nodes": ("min_nodes", fields.positive),
    "on_node_loss": ("on_loss", _on_loss),
    "overflow": ("overflow", fields.flag),
}
KEYS = frozenset(_READERS)


class FailurePolicy(NamedTuple):
    """What a job accepts when it cannot have, or keep, the nodes that it asked for."""

    min_nodes: int | None = None
    on_loss: OnLoss = OnLoss.REQUEUE
    overflow: bool = False  # Whether a lease from outside will do.

    @classmethod
    def of(cls, attrs: Mapping[str, fields.Scalar] | None) -> "FailurePolicy":
        """Raises Fault."""
        return cls(**fields.read(dict(attrs), _READERS, Code.VALIDATION)) if attrs else _STRICT

    def size(self, asked: int, healthy: int) -> int:
        """How many nodes to wait for, where only so many are healthy."""
        return healthy if (self.min_nodes or asked) <= healthy < asked else asked


_STRICT = FailurePolicy()
