"""What a job will put up with. It says so among its attributes, and no node has to match these."""

from collections.abc import Mapping
from enum import StrEnum
from functools import partial
from typing import Any, NamedTuple

from cobaltlike.faults import Code
from cobaltlike.parsing import fields
from cobaltlike.parsing.text import quoted, suggestion


class OnLoss(StrEnum):
    """What becomes of a running job when one of its nodes stops answering."""

    REQUEUE = "requeue"
    FAIL = "fail"
    CONTINUE = "continue"


class OnReboot(StrEnum):
    """What becomes of a script when the node that runs it reboots."""

    END = "end"
    RESTART = "restart"


class OnBootFailure(StrEnum):
    """What becomes of a node on which the job's image does not come up."""

    REPLACE = "replace"
    KEEP = "keep"


class OnPreempt(StrEnum):
    """What becomes of a job whose script is pre-empted."""

    REQUEUE = "requeue"  # Its outputs are set aside, so that the next run starts afresh.
    RESUME = "resume"  # Its outputs get their own names, so that the next run can read them.
    END = "end"


def _choice(choices: type[StrEnum], value: Any) -> StrEnum:
    if value not in list(choices):
        hint = suggestion(str(value), map(str, choices))
        raise ValueError(f"{quoted(value)} is not a choice here{hint}")
    return choices(value)


_READERS: fields.Readers = {
    "min_nodes": ("min_nodes", fields.positive),
    "on_node_loss": ("on_loss", partial(_choice, OnLoss)),
    "on_reboot": ("on_reboot", partial(_choice, OnReboot)),
    "on_boot_failure": ("on_boot_failure", partial(_choice, OnBootFailure)),
    "on_preempt": ("on_preempt", partial(_choice, OnPreempt)),
    "finish_in_grace": ("finish_in_grace", fields.flag),
    "overflow": ("overflow", fields.flag),
}
KEYS = frozenset(_READERS)


class FailurePolicy(NamedTuple):
    """What a job accepts when it cannot have, or keep, the nodes that it asked for."""

    min_nodes: int | None = None
    on_loss: OnLoss = OnLoss.REQUEUE
    on_reboot: OnReboot = OnReboot.END
    on_boot_failure: OnBootFailure = OnBootFailure.REPLACE
    overflow: bool = False  # Whether a lease from outside will do.
    on_preempt: OnPreempt = OnPreempt.REQUEUE
    finish_in_grace: bool = False  # Whether status 0 after a pre-emption means that it is done.

    @classmethod
    def of(cls, attrs: Mapping[str, fields.Scalar] | None) -> "FailurePolicy":
        """Raises Fault."""
        return cls(**fields.read(dict(attrs), _READERS, Code.VALIDATION)) if attrs else _STRICT

    def size(self, asked: int, healthy: int) -> int:
        """How many nodes to wait for, where only so many are healthy."""
        return healthy if (self.min_nodes or asked) <= healthy < asked else asked


_STRICT = FailurePolicy()
