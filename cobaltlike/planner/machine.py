"""The nodes at one instant, as bit masks."""

import math
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Set
from copy import copy
from itertools import compress, starmap
from operator import is_not
from typing import Any, Protocol, TypeVar

from cobaltlike.model import failure_policy
from cobaltlike.model.managed_images import is_managed
from cobaltlike.model.nodes import Node, Phase
from cobaltlike.model.privileges import Privilege
from cobaltlike.parsing.fields import Scalar, attribute_text, holds_all
from cobaltlike.parsing.hostlists import members
from cobaltlike.parsing.text import natural_key
from cobaltlike.parsing.where import NAME, Term, parse_where
from cobaltlike.planner.readiness import in_ramdisk

L = TypeVar("L")
Label = Callable[[Node], Hashable]

#: As in Cobalt, a job names its nodes with this attribute, unless the nodes have one of that name.
LOCATION = "location"

_NOTHING = {"", "0", "false", "no", "none"}
#: The nodes of so many expressions are remembered, and of as many comparisons.
_REMEMBERED = 20_000


class Needs(Protocol):
    """What a job asks of each of its nodes."""

    @property
    def attrs(self) -> Mapping[str, Scalar]: ...
    @property
    def boot_methods(self) -> tuple[str, ...]: ...
    @property
    def disk_needed(self) -> int: ...
    @property
    def where(self) -> str: ...
    @property
    def networks(self) -> tuple[str, ...]: ...
    @property
    def privileges(self) -> tuple[Privilege, ...]: ...


class Machine:
    """An immutable view of all nodes. In its masks, bit i is the i-th node in natural order."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self.nodes = sorted(nodes, key=lambda node: natural_key(node.name))
        self._bits = {node.name: bit for bit, node in enumerate(self.nodes)}
        self.everything = (1 << len(self.nodes)) - 1
        self.keys = {key for node in self.nodes for key in node.attributes}
        # These hold for as long as no node's attributes or queues change.
        self._by_attribute: dict[str, dict[str, int]] = {}
        self._unusual: dict[str, int] = {}
        self._by_items: dict[tuple[str, str], int] = {}
        self._by_where: dict[str, int] = {}
        self._by_term: dict[str, int] = {}  # By its text, since a term keeps its ranges expanded.
        self._by_name: dict[str, int] = {}
        self._alike: dict[tuple[str, ...], list[int]] = {}
        self._port_counts = self._grouped(lambda node: len(node.ports) or None)
        self._queues = self._grouped(lambda node: node.queues)
        self._boot_methods = self._grouped(lambda node: node.boot_methods)
        self._withheld = self._grouped(lambda node: node.withheld)
        self._disk_sizes = self._grouped(lambda node: node.disk_size or math.inf)
        self.pools = self._grouped(lambda node: node.pool)
        self._groups: dict[Label, dict[Any, int]] = {
            label: self._grouped(label) for label in (_availability, _use, _disk)
        }
        self._settle()

    def updated(self, nodes: Mapping[str, Node]) -> "Machine":
        """A Machine of these nodes. The cost grows with the number of nodes that have changed."""
        latest: list[Any] = list(map(nodes.get, self._bits))
        changed = list(compress(range(len(latest)), map(is_not, latest, self.nodes)))
        pairs = [(self.nodes[bit], latest[bit]) for bit in changed]
        if len(nodes) != len(latest) or not all(starmap(_has_same_config, pairs)):
            return Machine(nodes.values())
        if not changed:
            return self
        machine = copy(self)
        machine.nodes = latest
        machine._groups = {}
        for label, masks in self._groups.items():
            masks = machine._groups[label] = dict(masks)
            for bit, (old, new) in zip(changed, pairs, strict=True):
                _move(masks, 1 << bit, label(old), label(new))
        machine._settle()
        return machine

    def offers_the_same(self, other: "Machine") -> bool:
        """Whether both have the same nodes in service, with the same attributes."""
        return self._bits is other._bits and self.in_service == other.in_service

    def mask(self, names: Iterable[str]) -> int:
        """The mask of these nodes. Unknown names are ignored."""
        bits = bytearray(len(self.nodes) // 8 + 1)
        for name in names:
            if (bit := self._bits.get(name)) is not None:
                bits[bit >> 3] |= 1 << (bit & 7)
        return int.from_bytes(bits, "little")

    def members(self, mask: int) -> list[Node]:
        nodes = []
        while mask:
            lowest = mask & -mask
            nodes.append(self.nodes[lowest.bit_length() - 1])
            mask ^= lowest
        return nodes

    def names(self, mask: int) -> list[str]:
        return [node.name for node in self.members(mask)]

    def in_queue(self, queue: str) -> int:
        if queue not in self._by_queue:
            self._by_queue[queue] = sum(m for names, m in self._queues.items() if queue in names)
        return self._by_queue[queue]

    def uses(self) -> list[tuple[Node, int]]:
        """The busy nodes, in groups that become free together: a sample node and a mask each."""
        return self._samples(_use)

    def disks(self) -> list[tuple[Node, int]]:
        """The nodes, in groups that need the same build for any job: a sample and a mask each."""
        return self._samples(_disk)

    def having(self, attributes: Mapping[str, Scalar]) -> int:
        """The nodes that have all these attributes, in service or not."""
        mask = self.everything
        for key in attributes.keys() - failure_policy.KEYS:
            text = attribute_text(attributes[key])
            is_location = key == LOCATION and not self.by_value(key)
            mask &= self._named(text) if is_location else self._holding(key, text)
        return mask

    def booting_by(self, methods: Collection[str]) -> int:
        """The nodes that have one of these boot methods, or all nodes if none is named."""
        groups = self._boot_methods.items()
        return sum(mask for own, mask in groups if not methods or set(own) & set(methods))

    def granting(self, privileges: Collection[Privilege]) -> int:
        """The nodes whose pools withhold none of these."""
        return sum(mask for own, mask in self._withheld.items() if set(own).isdisjoint(privileges))

    def with_room_for(self, needed: int) -> int:
        """The nodes that have a disk of so many bytes, or whose disks are not known."""
        return sum(mask for size, mask in self._disk_sizes.items() if size >= needed)

    def with_ports(self, least: int) -> int:
        """The nodes that can join so many private networks."""
        if not least:
            return self.everything
        return sum(mask for count, mask in self._port_counts.items() if count >= least)

    def meeting(self, where: str) -> int:
        """The nodes that meet an expression, in service or not. Raises ValueError for a bad one."""
        nodes = self._by_where.get(where)
        if nodes is None:
            nodes = parse_where(where).mask(self._meeting_term, self.everything)
            _remember(self._by_where, where, nodes)
        return nodes

    def alike(self, keys: tuple[str, ...]) -> list[int]:
        """The nodes, in groups that agree in these attributes. One that lacks any is in none."""
        groups = self._alike.get(keys)
        if groups is None:
            groups = list(self._grouped(lambda node: _values_of(node, keys)).values())
            _remember(self._alike, keys, groups, most=100)
        return groups

    def suited(self, job: Needs) -> int:
        """The nodes that have what a job asks for and can start its image, in service or not.

        This leaves out its roles, for which planner/roles.py has a function.
        """
        having = self.having(job.attrs)
        if job.where:
            having &= self.meeting(job.where)
        if job.networks:
            having &= self.with_ports(len(job.networks))
        if job.privileges:
            having &= self.granting(job.privileges)
        if job.disk_needed:
            having &= self.with_room_for(job.disk_needed)
        return having & self.booting_by(job.boot_methods) if job.boot_methods else having

    def by_value(self, key: str) -> dict[str, int]:
        """The nodes that have each value of an attribute, in the order of their first nodes."""
        if key in self.keys and key not in self._by_attribute:
            self._by_attribute[key] = self._grouped(
                lambda n: attribute_text(n.attributes[key]) if key in n.attributes else None
            )
        return self._by_attribute.get(key, {})

    def by_name(self) -> dict[str, int]:
        if not self._by_name:
            self._by_name.update({name: 1 << bit for name, bit in self._bits.items()})
        return self._by_name

    def unusual(self, ignored: Set[str]) -> dict[str, int]:
        """For each attribute on which half of the nodes or more agree, those that have more."""
        for key in self.keys - ignored - self._unusual.keys():
            self._unusual[key] = _unusual(self.by_value(key), len(self.nodes))
        return {key: mask for key in self.keys - ignored if (mask := self._unusual[key])}

    def _settle(self) -> None:
        groups = self._groups[_availability].items()
        self.in_service = sum(mask for availability, mask in groups if availability[0])
        self.free = sum(mask for availability, mask in groups if all(availability))
        self._by_location: dict[str, int] = {}
        self._by_queue: dict[str, int] = {}

    def _holding(self, key: str, text: str) -> int:
        nodes = self._by_items.get((key, text))
        if nodes is None:
            masks = self.by_value(key).items()
            nodes = sum(mask for value, mask in masks if holds_all(value, text))
            _remember(self._by_items, (key, text), nodes)
        return nodes

    def _meeting_term(self, term: Term) -> int:
        nodes = self._by_term.get(term.text)
        if nodes is None:
            if term.key == NAME:
                nodes = self.mask(
                    term.texts if term.is_lookup else filter(term.accepts, self._bits)
                )
            else:
                masks = self.by_value(term.key)
                values = (
                    masks.keys() & term.texts if term.is_lookup else filter(term.accepts, masks)
                )
                nodes = sum(masks[value] for value in values)
            _remember(self._by_term, term.text, nodes)
        return nodes

    def _named(self, ranges: str) -> int:
        if ranges not in self._by_location:
            try:
                self._by_location[ranges] = self.mask(members(ranges))
            except ValueError:
                return 0
        return self._by_location[ranges]

    def _samples(self, label: Label) -> list[tuple[Node, int]]:
        return [(self.nodes[mask.bit_length() - 1], mask) for mask in self._groups[label].values()]

    def _grouped(self, label: Callable[[Node], L | None]) -> dict[L, int]:
        masks: dict[L, int] = {}
        for bit, node in enumerate(self.nodes):
            if (key := label(node)) is not None:
                masks[key] = masks.get(key, 0) | 1 << bit
        return masks


def _remember(known: dict[Any, L], key: Hashable, value: L, most: int = _REMEMBERED) -> None:
    if len(known) >= most:
        known.clear()
    known[key] = value


def _values_of(node: Node, keys: tuple[str, ...]) -> tuple[str, ...] | None:
    values = [node.pool if key == "pool" else node.attributes.get(key) for key in keys]
    texts = tuple(attribute_text(value) for value in values if value is not None)
    return texts if len(texts) == len(keys) else None


def _availability(node: Node) -> Hashable:
    return node.in_service, node.is_free


def _use(node: Node) -> Hashable:
    """All that RequestBuilder.due_back reads. The times of deploys are rounded to seconds."""
    allocation, deploy = node.allocation, node.deploy
    if allocation is None:
        return None if node.is_free else node.name
    image = allocation.image or (deploy and deploy.image) or node.image or ""
    if allocation.started:
        return allocation, node.pool, image
    progress = None
    if deploy and is_managed(image):
        times = node.since, deploy.cycled, deploy.woke
        progress = node.phase, deploy.steps, deploy.step, *(int(time or 0) for time in times)
    return allocation, image, _disk(node), progress


def _disk(node: Node) -> Hashable:
    """All that Rebuild.applies reads, and whether it is up."""
    is_warm = node.phase is Phase.WARM
    state = node.deploy and in_ramdisk(node)
    return node.pool, node.image, node.last_user, node.stale, node.unused, is_warm, state


def _has_same_config(old: Node, new: Node | None) -> bool:
    if new is None or new.queues != old.queues or new.boot_methods != old.boot_methods:
        return False
    if new.withheld != old.withheld:
        return False
    if new.disk_size != old.disk_size or len(new.ports) != len(old.ports):
        return False
    return new.attributes is old.attributes or repr(new.attributes) == repr(old.attributes)


def _move(masks: dict[Hashable, int], bit: int, old: Hashable, new: Hashable) -> None:
    if old == new:
        return
    if old is not None:
        rest = masks.pop(old) ^ bit
        if rest:
            masks[old] = rest
    if new is not None:
        masks[new] = masks.get(new, 0) | bit


def _unusual(by_value: Mapping[str, int], total: int) -> int:
    some = [mask for value, mask in by_value.items() if value.lower() not in _NOTHING]
    having = sum(some)
    commonest = max(some, key=int.bit_count, default=0)
    if 2 * having.bit_count() <= total:
        return having
    return having ^ commonest if 2 * commonest.bit_count() > total else 0
