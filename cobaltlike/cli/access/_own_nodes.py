"""Switches and reimages the nodes of one's own running job, and says how that went."""

from typing import Any

from cobaltlike.cli.access._attendance import Attendance
from cobaltlike.cli.common.arguments import Parser
from cobaltlike.client._connection import Connection
from cobaltlike.client._power import JobPower
from cobaltlike.faults import Fault, Unavailable
from cobaltlike.parsing.text import quoted, suggestion


class OwnNodes:
    """Some nodes of a running job, by default all. The job is kept alive while they are awaited."""

    def __init__(self, parser: Parser, jobid: int, names: list[str]) -> None:
        self._attendance = Attendance(parser, jobid)
        self._attendance.require_running()
        self._jobid = jobid
        self._all: list[str] = list(dict.fromkeys(self._attendance.job["location"]))
        if strangers := [name for name in names if name not in self._all]:
            hint = suggestion(strangers[0], self._all)
            raise Fault(f"job {jobid} has no node {quoted(strangers[0])}{hint}")
        self.names = names or self._all
        self._system = Connection("system")
        self._power = JobPower(self._system, jobid, self._attendance.step)

    def switch(self, action: str | None) -> list[dict[str, Any]]:
        """Each node's `name`, `power` and `error` afterwards. With None, it only asks."""
        if self._attendance.job["provider"]:
            if set(self.names) != set(self._all):
                raise Fault("leased hosts are switched all together")
            state = self._power.of_lease(action)
            return [{"name": name, "power": state, "error": None} for name in self.names]
        if action:
            self._system.call("set_job_power", self._jobid, self.names, action)
            return self.results()
        states = self._power.of_nodes(self.names)
        return [{"name": name, "power": states[name], "error": None} for name in self.names]

    def reimage(self, image: str | None) -> None:
        self._system.call("reimage_job_nodes", self._jobid, self.names, image)

    def results(self) -> list[dict[str, Any]]:
        """Waits until each node is up, is off, or has failed."""
        self._failure(self.names)
        self._attendance.require_running()
        states = self._power.of_nodes(self.names)
        errors = {name: self._failure([name]) for name in self.names if states[name] == "failed"}
        return [
            {"name": name, "power": states[name], "error": errors.get(name)} for name in self.names
        ]

    def _failure(self, names: list[str]) -> str | None:
        try:
            self._power.settle(names)
        except Unavailable:
            raise
        except Fault as fault:
            self._attendance.step()  # Raises if the fault is that the job has ended.
            return str(fault).removeprefix(f"{names[0]} ")
        return None
