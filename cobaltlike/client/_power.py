"""Switching and rebuilding a running job's own hosts."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from cobaltlike.client._connection import Connection
from cobaltlike.faults import Fault, Unavailable
from cobaltlike.parsing.text import quoted

_FIRST_PAUSE_S = 0.05
_LONGEST_PAUSE_S = 1
_NODE = dict.fromkeys(["phase", "reason", "switching"], "*")
_STATES = {"ready": "on", "paused": "off", "failed": "failed"}
_LEASE_STEPS = {None: [], "on": ["on"], "off": ["off"], "cycle": ["off", "on"]}


class JobPower:
    """Reads and switches the power of a job's hosts.

    Its waits need no time-out, because the daemon has a deadline for each step.
    """

    def __init__(self, system: Connection, jobid: int, guard: Callable[[], object]) -> None:
        self._system = system
        self._jobid = jobid
        self._guard = guard

    def of_nodes(self, names: Sequence[str]) -> dict[str, str]:
        return {node["name"]: _state(node) for node in self._nodes(names)}

    def settle(self, names: Sequence[str]) -> None:
        """Wait for a command to be carried out on these nodes. Raises if it was not."""
        nodes = self._until(
            lambda: self._nodes(names), lambda nodes: "switching" not in map(_state, nodes)
        )
        if failed := [node for node in nodes if _state(node) == "failed"]:
            more = f", and {len(failed) - 1} more failed" if len(failed) > 1 else ""
            raise Fault(f"{failed[0]['name']} {_failure(failed[0])}{more}")

    def of_lease(self, action: str | None) -> str:
        if action not in _LEASE_STEPS:
            raise Fault(f"{quoted(action)} is not a power command; choose from cycle, off, on")
        for step in _LEASE_STEPS[action]:
            self._control([step])
            self._until(lambda: self._control([]), lambda state: state != "switching")
        return self._control([])

    def _control(self, words: list[str]) -> str:
        answer = self._system.call("control_lease", self._jobid, "power", words)
        return str(answer["power"]).split()[0]

    def _nodes(self, names: Sequence[str]) -> Any:
        return self._system.call("get_resources", [_NODE | {"name": name} for name in names])

    def _until(self, ask: Callable[[], Any], is_final: Callable[[Any], bool]) -> Any:
        pause_s = _FIRST_PAUSE_S
        while True:
            self._guard()
            try:
                answer = ask()
                if is_final(answer):
                    return answer
            except Unavailable:
                pass  # The daemon carries on after its restart.
            time.sleep(pause_s)
            pause_s = min(1.2 * pause_s, _LONGEST_PAUSE_S)


def _state(node: dict[str, Any]) -> str:
    if node["phase"] == "paused" and node["switching"]["pending"]:
        return "switching"
    if node["phase"] == "paused" and node["switching"]["error"]:
        return "failed"
    return _STATES.get(node["phase"], "switching")


def _failure(node: dict[str, Any]) -> str:
    if node["phase"] == "paused":
        return f"cannot be switched off: {node['switching']['error']}"
    return str(node["reason"])
