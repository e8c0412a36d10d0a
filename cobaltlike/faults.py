"""Refusals that are meant for the caller to read."""

from enum import IntEnum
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
    CANNOT_RUN = 1008
    RESOURCES = 1016
    NOT_INTERACTIVE = 1017


class Fault(Exception):
    """A refusal. `hint` adds detail to a message whose wording Cobalt's clients rely on."""

    def __init__(self, message: str, code: int = Code.GENERAL, hint: str = "") -> None:
        super().__init__(f"{message}: {hint}" if hint else message)
        self.message = message
        self.code = int(code)
        self.hint = hint


class Unavailable(Fault):
    """A daemon, or its disk, cannot do the work now. The same call may succeed later."""

    def __init__(self, message: str) -> None:
        super().__init__(message, Code.UNAVAILABLE)


def result_in(reply: dict[str, Any]) -> Any:
    """Of a decoded JSON-RPC reply. Raises the fault that it carries instead."""
    if not (error := reply.get("error")):
        return reply["result"]
    message = error["message"]
    code = error["code"]
    hint = error.get("data", {}).get("hint", "")
    raise Unavailable(message) if code == Code.UNAVAILABLE else Fault(message, code, hint)
