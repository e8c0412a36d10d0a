"""The agent's one call to the system daemon."""

import json
from dataclasses import fields
from typing import Any

from cobaltlike.agent.connection import UNREACHABLE, PinnedConnection, cause_of
from cobaltlike.agent.protocol import (
    LONGEST_POLL_S,
    METHOD,
    Access,
    Action,
    Relay,
    Report,
    Source,
    Task,
)

_MAX_REPLY = 16 << 20


class NoAnswer(Exception):
    """The head is away, or has answered with something other than a task or none."""


class Head:
    """The system daemon, as the agent reaches it. The connection is kept between calls."""

    def __init__(self, server: str, pin: str, source: str | None) -> None:
        self._connection = PinnedConnection(server, pin, 3 * LONGEST_POLL_S, source)

    @property
    def local_address(self) -> str:
        """Ours, in the latest call."""
        return self._connection.local_address

    def poll(self, report: Report) -> Task | None:
        call = {"jsonrpc": "2.0", "id": 1, "method": METHOD, "params": [report]}
        try:
            headers = {"Content-Type": "application/json"}
            self._connection.request("POST", "/", json.dumps(call, default=vars).encode(), headers)
            with self._connection.getresponse() as response:
                body = response.read(_MAX_REPLY)
        except UNREACHABLE as error:
            self.close()
            raise NoAnswer(cause_of(error)) from None
        try:
            reply = json.loads(body)
            if "error" in reply:
                raise NoAnswer(reply["error"]["message"])
            return None if reply["result"] is None else _task(reply["result"])
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            self.close()
            raise NoAnswer(f"its reply, with status {response.status}, is not a task") from None

    def abort(self) -> None:
        self._connection.abort()

    def close(self) -> None:
        self._connection.close()


def _task(values: dict[str, Any]) -> Task:
    values["action"] = Action(values["action"])
    for name, kind in (("source", Source), ("relay", Relay), ("access", Access)):
        if values.get(name):
            values[name] = kind(**_arguments(kind, values[name]))
    return Task(**_arguments(Task, values))


def _arguments(kind: Any, values: dict[str, Any]) -> dict[str, Any]:
    """Fields that we do not know are left out, since the head may be newer than the ramdisk."""
    known = {field.name for field in fields(kind)}
    return {k: tuple(v) if isinstance(v, list) else v for k, v in values.items() if k in known}
