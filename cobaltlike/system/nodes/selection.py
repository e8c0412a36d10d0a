"""Answers users' questions about nodes: which match an expression, and which kinds there are."""

from collections import Counter
from dataclasses import dataclass

from cobaltlike.config.settings import Settings
from cobaltlike.faults import Code, Fault
from cobaltlike.model.nodes import Node
from cobaltlike.parsing.queries import Spec
from cobaltlike.parsing.text import quoted
from cobaltlike.planner import explain
from cobaltlike.planner.costs import Costs
from cobaltlike.planner.node_types import expressions, hardware_keys, node_types
from cobaltlike.planner.requests import RequestBuilder
from cobaltlike.system.state import SystemState
from cobaltlike.timing.waiting import Clock

_RELEASES_SHOWN = 10


@dataclass
class NodeSelection:
    """Finds nodes by their attributes. It tells nothing that a listing of the nodes does not."""

    db: SystemState
    settings: Settings
    clock: Clock

    def find(self, where: str, names: list[str] | None) -> Spec:
        machine = self.db.machine()
        among = None if names is None else machine.mask(names)
        try:
            explain.check_where(machine, where)
        except ValueError as error:
            raise Fault(f"where: {error}", Code.VALIDATION) from None
        nodes = machine.meeting(where) & (-1 if among is None else among)
        if nodes:
            return {"nodes": machine.names(nodes), "note": explain.left_out(machine, where)}
        return {"nodes": [], "note": explain.why_too_few(machine, {}, where, None, among)}

    def types(self, keys: list[str] | None) -> list[Spec]:
        machine = self.db.machine()
        for key in keys or ():
            if not machine.by_value(key):
                problem = f"{quoted(key)} differs on every node"
                raise Fault(problem if key == "name" else explain.unknown_key(machine, key))
        locality = self.settings.scheduler.locality
        try:
            types = node_types(
                machine, list(dict.fromkeys(keys or hardware_keys(machine, locality)))
            )
        except ValueError as error:
            raise Fault(str(error)) from None
        costs = Costs(self.settings.system, self.db.images.values())
        builder = RequestBuilder(machine, costs, locality)
        return [
            {"attributes": one.attributes, "where": where, "nodes": machine.names(one.nodes)}
            | self._availability(machine.names(one.nodes & machine.in_service), builder)
            for one, where in zip(types, expressions(machine, types), strict=True)
        ]

    def _availability(self, names: list[str], builder: RequestBuilder) -> Spec:
        times = Counter(self._free_at(self.db.nodes[name], builder) for name in names)
        free = times.pop(None, 0)
        soonest = sorted(filter(None, times))[:_RELEASES_SHOWN]
        releases = [{"time": time, "nodes": times[time]} for time in soonest]
        return {"in_service": len(names), "free": free, "releases": releases}

    def _free_at(self, node: Node, builder: RequestBuilder) -> float | None:
        """When its job and its reservation will have let go of it. None if it is free now."""
        now = self.clock.seconds()
        due = now if node.is_free else max(builder.due_back(node), now)
        if node.booking and node.booking.begins <= due < node.booking.end:
            return node.booking.end
        return None if node.is_free else due
