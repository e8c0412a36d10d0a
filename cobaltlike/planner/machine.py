"""The nodes at one instant, as bit masks."""

from collections.abc import Iterable, Mapping
from functools import cached_property

from cobaltlike.core import tolerance
from cobaltlike.core.fields import Scalar
from cobaltlike.core.hostlists import expand
from cobaltlike.core.nodes import Node
from cobaltlike.core.text import natural_key

#: As in Cobalt, a job names its nodes with this attribute, unless the nodes have one of that name.
LOCATION = "location"


def attribute_text(value: Scalar) -> str:
    """Jobs ask for attributes in text, so 4 equals "4" and True equals "true"."""
    text = str(value)
    return text.lower() if text in ("True", "False") else text


class Machine:
    """Bit i stands for the i-th node in natural order."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self.nodes = sorted(nodes, key=lambda node: natural_key(node.name))
        self._bits = {node.name: bit for bit, node in enumerate(self.nodes)}
        self._by_attribute: dict[str, dict[str, int]] = {}
        self._by_location: dict[str, int] = {}
        self._by_queue: dict[str, int] = {}
        self.in_service = self.mask(node.name for node in self.nodes if node.in_service)
        self.free = self.in_service & self.mask(node.name for node in self.nodes if node.at_rest)

    def mask(self, names: Iterable[str]) -> int:
        """Unknown names count for nothing."""
        bits = bytearray(len(self.nodes) // 8 + 1)
        for name in names:
            if (bit := self._bits.get(name)) is not None:
                bits[bit >> 3] |= 1 << (bit & 7)
        return int.from_bytes(bits, "little")

    def names(self, mask: int) -> list[str]:
        names = []
        while mask:
            lowest = mask & -mask
            names.append(self.nodes[lowest.bit_length() - 1].name)
            mask ^= lowest
        return names

    def in_queue(self, queue: str) -> int:
        if queue not in self._by_queue:
            self._by_queue[queue] = self.mask(n.name for n in self.nodes if queue in n.queues)
        return self._by_queue[queue]

    def having(self, attributes: Mapping[str, Scalar]) -> int:
        """The nodes that have all these attributes, in service or not."""
        mask = (1 << len(self.nodes)) - 1
        for key in attributes.keys() - tolerance.KEYS:
            text = attribute_text(attributes[key])
            is_location = key == LOCATION and not self.by_value(key)
            mask &= self._named(text) if is_location else self.by_value(key).get(text, 0)
        return mask

    def _named(self, ranges: str) -> int:
        if ranges not in self._by_location:
            try:
                self._by_location[ranges] = self.mask(expand(ranges))
            except ValueError:
                return 0
        return self._by_location[ranges]

    def by_value(self, key: str) -> dict[str, int]:
        """The nodes that have each value of an attribute, in the order of their first nodes."""
        if key not in self._by_attribute:
            values = ((n, n.attributes[key]) for n in self.nodes if key in n.attributes)
            self._by_attribute[key] = self.grouped((n, attribute_text(v)) for n, v in values)
        return self._by_attribute[key]

    @cached_property
    def pools(self) -> dict[str, int]:
        return self.grouped((node, node.pool) for node in self.nodes)

    def grouped(self, labelled: Iterable[tuple[Node, str]]) -> dict[str, int]:
        names: dict[str, list[str]] = {}
        for node, label in labelled:
            names.setdefault(label, []).append(node.name)
        return {label: self.mask(members) for label, members in names.items()}
