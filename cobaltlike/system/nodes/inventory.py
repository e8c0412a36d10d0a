"""Which nodes there are, and what admins have said about them."""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import Any

from msgspec.structs import replace

from cobaltlike.agent.protocol import Hardware
from cobaltlike.config.pools import pool_names, require_pools
from cobaltlike.config.settings import Rebuild, SystemSettings
from cobaltlike.drivers.power.manager import PowerManager
from cobaltlike.faults import Code, Fault, FaultCause, UnknownController
from cobaltlike.model.deploys import AGENT, USER_IMAGE, BootEntry
from cobaltlike.model.nodes import ANYONE, DEPLOYING, Node, Phase
from cobaltlike.model.privileges import Privilege, withheld_by
from cobaltlike.model.reservations import Booking
from cobaltlike.parsing import fields
from cobaltlike.parsing.addresses import parse_host, parse_mac
from cobaltlike.parsing.queries import Spec
from cobaltlike.parsing.text import natural_key, quoted, suggestion
from cobaltlike.planner.equivalence import QueueClass, equivalence_classes
from cobaltlike.system.agents.inspections import largest_usable_disk
from cobaltlike.system.cobalt_views import RESOURCES
from cobaltlike.system.networks.ports import NodePorts, labels_of, written_ports
from cobaltlike.system.nodes import transitions
from cobaltlike.system.state import SystemState
from cobaltlike.timing.waiting import Clock


def _blocked(state: Any) -> bool:
    if state not in ("idle", "blocked"):
        raise ValueError(f"{quoted(state)} cannot be set; choose idle or blocked")
    return bool(state == "blocked")


_SETTABLE: fields.Readers = {
    "functional": ("functional", fields.flag),
    "scheduled": ("scheduled", fields.flag),
    "state": ("blocked", _blocked),
    "queue": ("queues", fields.colon_set(fields.name)),
    "attributes": ("attributes", fields.attributes),
}
_WIRING = ("mac", "address", "power")


class Inventory:
    """Adds, changes and removes nodes. Each method that changes something is a transaction."""

    def __init__(
        self,
        db: SystemState,
        power: PowerManager,
        loaders: Collection[str],
        ports: NodePorts,
        settings: SystemSettings,
        clock: Clock,
    ):
        require_pools(settings.pools, db.nodes.values())
        self._db = db
        self._power = power
        self._loaders = loaders
        self._ports = ports
        self._settings = settings
        self._pools = pool_names(settings.pools)
        self._clock = clock
        self._owners = db.nodes.index(self._exclusive, reads="attributes")

    def select(self, specs: list[Spec]) -> list[Node]:
        return _in_order(RESOURCES.select(self._db.nodes, specs))

    def all(self) -> list[Node]:
        return _in_order(self._db.nodes.values())

    def named(self, names: Iterable[str]) -> list[Node]:
        """The nodes that have exactly these names."""
        nodes = self._db.nodes
        return [nodes[name] for name in dict.fromkeys(names) if name in nodes]

    def count(self, locations: str) -> int:
        names = set(filter(None, locations.split(":")))
        if unknown := names - self._db.nodes.keys():
            raise Fault(f"there is no node {quoted(min(unknown))}")
        return len(names)

    def assignments(self) -> dict[str, list[str]]:
        queues: dict[str, list[str]] = {"default": []}
        for node in self.all():
            for queue in node.queues:
                queues.setdefault(queue, []).append(node.name)
        return queues

    def queue_classes(self, queues: list[str], reservations: Mapping[str, str]) -> list[QueueClass]:
        """Each reservation comes with its nodes, as 'a:b'."""
        machine = self._db.machine()
        assigned = {queue: machine.in_queue(queue) for queue in queues}
        reserved = {name: machine.mask(nodes.split(":")) for name, nodes in reservations.items()}
        return equivalence_classes(assigned, reserved)

    def add(self, specs: list[Spec]) -> list[Node]:
        added = []
        for spec in specs:
            name = _name(spec)
            if name in self._db.nodes:
                raise Fault(f"node {name} already exists", node=name)
            added += self.put([spec])
        return added

    def put(self, specs: list[Spec]) -> list[Node]:
        def known_or_new(name: str) -> Node:
            return self._db.nodes.get(name) or Node(
                name, since=self._clock.seconds(), may_erase=self._settings.agent is not None
            )

        return self._distinct([self._change(known_or_new(_name(spec)), spec) for spec in specs])

    def removable(self, specs: list[Spec]) -> list[Node]:
        """The matching nodes. Raises a Fault if one of them is in use."""
        nodes = self.select(specs)
        for node in nodes:
            if not node.is_on_standby:
                _require_unused(node, "removed")
            try:
                self._ports.require_detached(node)
            except ValueError as error:
                raise _refusal(node, error) from None
        return nodes

    def remove(self, specs: list[Spec]) -> list[Node]:
        nodes = self.removable(specs)
        for node in nodes:
            self._db.nodes.delete(node.name)
            self._forget_hardware(node)
        return nodes

    def update(self, specs: list[Spec], changes: Spec) -> list[Node]:
        return self._distinct([self._change(node, changes) for node in self.select(specs)])

    def remove_attributes(self, specs: list[Spec], keys: Collection[str]) -> list[Node]:
        def without(node: Node) -> Node:
            kept = {key: value for key, value in node.attributes.items() if key not in keys}
            return self._save(node, replace(node, attributes=kept))

        return [without(node) for node in self.select(specs)]

    def take_down(self, names: list[str], note: str, why: str) -> list[str]:
        return self._each(names, partial(replace, functional=False, note=note, why_down=why))

    def bring_up(self, names: list[str], user: str) -> list[str]:
        def up(node: Node) -> Node:
            self._require_wiring(node)
            node = node if node.enabled else _after_time_out_of_service(node)
            node = transitions.pardoned(node, self._clock.seconds(), f"put back by {user}")
            node = replace(node, reason="") if node.phase is Phase.OFF else node
            node = replace(node, note="", why_down="")
            return replace(node, functional=True, scheduled=True, blocked=False)

        return self._each(names, up)

    def allow_erase(self, names: list[str]) -> list[str]:
        """Nodes that were added before the site had the agent lack this consent."""
        return self._each(
            names, lambda node: self._with_boot_methods(replace(node, may_erase=True))
        )

    def follow_settings(self) -> None:
        """The settings may have gained an agent, a loader or a port since the nodes were stored."""
        for node in list(self._db.nodes.values()):
            if (new := self._ports.following_settings(self._with_boot_methods(node))) is not node:
                self._db.save(new)

    def with_learnt_ports(self, node: Node, found: Hardware) -> Node:
        """The node with the ports that LLDP has named at its inspection, if no other has them."""
        return self._ports.learnt(node, found, lambda label: self._owners.count(label) > 0)

    def assign(self, queues: str, names: list[str]) -> list[str]:
        changes = fields.read({"queue": queues}, _SETTABLE, Code.QUEUE, ["queue"])
        return self._each(names, lambda node: replace(node, **changes))

    def book(self, bookings: Mapping[str, Booking | None]) -> None:
        now = self._clock.seconds()
        for node in self.named(bookings):
            old = node.booking
            new = bookings[node.name]
            # A window that is moved while it is being prepared for is still the same one.
            is_moved = old and new and old.name == new.name and new.begins <= now < old.end
            if old and new and is_moved and node.prepared_for == (old.start, new.image):
                node = replace(node, prepared_for=(new.start, str(new.image)))
            self._db.save(replace(node, booking=new))

    def _each(self, names: list[str], change: Callable[[Node], Node]) -> list[str]:
        return [self._db.save(change(node)).name for node in self.named(names)]

    def _change(self, node: Node, spec: Spec) -> Node:
        for key, value in spec.items():
            current = RESOURCES.fields[key](node) if key in RESOURCES.fields else None
            if key not in (*_SETTABLE, "tag") and value not in ("*", current):
                problem = f"{quoted(key)} cannot be set outside 'attributes'"
                raise _refusal(node, problem + suggestion(key, _SETTABLE))
        try:
            changes = fields.read(spec, _SETTABLE, Code.GENERAL)
            attributes = changes["attributes"] = node.attributes | changes.get("attributes", {})
            action = attributes.pop("action", None)
            if action and node.phase is Phase.OFF:
                changes["entry"] = BootEntry.named(fields.name(action))
            self._normalise(attributes)
            changed = replace(node, **changes)
            self._power.routes(changed)
        except (ValueError, Fault) as error:
            raise _refusal(node, error) from None
        return self._save(node, changed)

    def _normalise(self, attributes: dict[str, Any]) -> None:
        fields.attributes(attributes)
        for key, parse in (("mac", parse_mac), ("address", parse_host)):
            if key in attributes:
                attributes[key] = parse(str(attributes[key]))

    def _save(self, old: Node, new: Node) -> Node:
        if new.pool not in self._pools:
            problem = f"the settings have no pool {quoted(new.pool)}"
            raise _refusal(new, problem + suggestion(new.pool, self._pools))
        is_rewired = any(old.attributes.get(key) != new.attributes.get(key) for key in _WIRING)
        if is_rewired or written_ports(old) != written_ports(new):
            _require_unused(old, "rewired")
        try:
            new = self._ports.changed(old, new)
        except ValueError as error:
            raise _refusal(new, error) from None
        if new.enabled and (is_rewired or not old.enabled):
            self._require_wiring(new)
        if new.enabled and not old.enabled:
            new = _after_time_out_of_service(new)
        if old.attributes.get("mac") != new.attributes.get("mac"):
            # It may be another machine now, whose disk holds anything.
            new = replace(new, image=None, last_user=None, unused=False, data_owner=ANYONE)
            self._forget_hardware(new)
        return self._db.save(self._with_boot_methods(new))

    def _with_boot_methods(self, node: Node) -> Node:
        """The node with what decides which images it can start."""
        pool = self._settings.pool(node.pool)
        is_written = pool.rebuild is not Rebuild.NEVER
        methods = [loader for loader in self._loaders if loader == node.attributes.get("loader")]
        if self._settings.agent and node.may_erase and is_written:
            methods += [AGENT, USER_IMAGE] if pool.give_root else [AGENT]
        last = self._db.inspections.get(node.name)
        size = largest_usable_disk(last.hardware, pool) if last and last.hardware else None
        withheld = withheld_by(pool.give_root, pool.allow_kernel_options)
        if (tuple(methods), size, withheld) == (node.boot_methods, node.disk_size, node.withheld):
            return node
        if not pool.give_root and Privilege.ROOT not in node.withheld:
            node = replace(node, stale=True)  # Whoever was root may have left a way back.
        return replace(node, boot_methods=tuple(methods), disk_size=size, withheld=withheld)

    def _forget_hardware(self, node: Node) -> None:
        if node.name in self._db.inspections:
            self._db.inspections.delete(node.name)

    def _require_wiring(self, node: Node) -> None:
        """Refuse a node that could not be booted or switched for a job."""
        try:
            wiring = {"mac": node.attributes.get("mac"), "power": self._power.routes(node)}
        except ValueError as error:
            raise _refusal(node, error) from None
        if lacking := " and ".join(repr(key) for key, value in wiring.items() if not value):
            advice = "jobs need both a MAC to boot it and an outlet to switch it"
            message = f"{node.name} cannot be in service without {lacking}; {advice}"
            raise Fault(message, node=node.name)

    def _distinct(self, changed: list[Node]) -> list[Node]:
        """Checked when all are changed, so that two nodes can trade places."""
        for node in reversed(changed):
            for label in self._exclusive(node):
                for other in self._owners[label]:
                    if other.name != node.name:
                        raise _refusal(node, f"{label} belongs to {other.name}")
        return changed

    def _exclusive(self, node: Node) -> set[str]:
        """What no two nodes may share, or one job would boot or switch another's node."""
        labels = {f"MAC address {node.attributes['mac']}"} if "mac" in node.attributes else set()
        labels.update(labels_of(written_ports(node)))
        try:
            return labels | {
                f"outlet {outlet}" for route in self._power.routes(node) for outlet in route
            }
        except ValueError:
            return labels  # Its controller has left the settings.


def _after_time_out_of_service(node: Node) -> Node:
    """Somebody may have worked on it, so its disks no longer count as erased."""
    return replace(node, data_owner=node.data_owner or ANYONE)


def _refusal(node: Node, problem: str | Exception) -> Fault:
    cause = FaultCause.UNKNOWN_CONTROLLER if isinstance(problem, UnknownController) else ""
    return Fault(f"{node.name}: {problem}", node=node.name, cause=cause)


def _name(spec: Spec) -> str:
    return str(fields.read(spec, {"name": ("name", fields.name)}, Code.GENERAL, ["name"])["name"])


def _require_unused(node: Node, verb: str) -> None:
    if node.allocation and node.allocation.group is not None:
        user = (
            f"job {node.allocation.jobid}"
            if node.allocation.jobid
            else f"process group {node.allocation.group}"
        )
        message = f"{node.name} cannot be {verb} while {user} is using it"
        raise Fault(message, Code.RESOURCES, node=node.name)
    if node.phase in DEPLOYING:
        message = f"{node.name} is being tested, built or erased; wait for that"
        raise Fault(message, Code.RESOURCES, node=node.name)


def _in_order(nodes: Iterable[Node]) -> list[Node]:
    return sorted(nodes, key=lambda node: natural_key(node.name))
