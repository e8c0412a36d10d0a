"""Refusals that are meant for the caller to read."""

from enum import IntEnum, StrEnum
from typing import Any


class Code(IntEnum):
    """Cobalt's fault codes."""

    GENERAL = 1
    UNAVAILABLE = 20
    RESERVATION = 1000
    QUEUE = 1001
    TIME_FORMAT = 1002
    VALIDATION = 1004
    UNSUPPORTED = 1005
    JOB = 1006
    CANNOT_PREEMPT = 1007
    CANNOT_RUN = 1008
    RESOURCES = 1016
    NOT_INTERACTIVE = 1017


class FaultCause(StrEnum):
    """The reasons for a fault that a caller acts on, where Cobalt's code is too coarse."""

    UNKNOWN_CONTROLLER = "unknown-controller"
    QUEUE_FULL = "queue-full"  # The user has as many jobs in the queue as it allows, for now.


class UnknownController(ValueError):
    """A node's `power` attribute names a controller that the settings do not have."""


class Fault(Exception):
    """A refusal. `hint` adds detail to a message whose wording Cobalt's clients rely on.

    `node` is the node that was refused, and `cause` is a `FaultCause`. They are for programs, and
    may be empty. JSON-RPC carries them; XML-RPC has only the code and the message.
    """

    def __init__(
        self,
        message: str,
        code: int = Code.GENERAL,
        hint: str = "",
        *,
        node: str = "",
        cause: str = "",
    ) -> None:
        super().__init__(f"{message}: {hint}" if hint else message)
        self.message = message
        self.code = int(code)
        self.hint = hint
        self.node = node
        self.cause = cause


class Unavailable(Fault):
    """A daemon, or its disk, cannot do the work now. The same call may succeed later."""

    def __init__(self, message: str) -> None:
        super().__init__(message, Code.UNAVAILABLE)


def details_of(fault: Fault) -> dict[str, str]:
    """The `data` of a fault's JSON-RPC error, which `result_in` reads back."""
    details = {"hint": fault.hint, "node": fault.node, "cause": fault.cause}
    return {key: value for key, value in details.items() if value}


def result_in(reply: dict[str, Any]) -> Any:
    """The result of a decoded JSON-RPC reply. Raises the fault if it carries one."""
    if not (error := reply.get("error")):
        return reply["result"]
    if error["code"] == Code.UNAVAILABLE:
        raise Unavailable(error["message"])
    details = error.get("data", {})
    raise Fault(
        error["message"],
        error["code"],
        details.get("hint", ""),
        node=details.get("node", ""),
        cause=details.get("cause", ""),
    )
