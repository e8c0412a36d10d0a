"""The chains in which nodes pass an image on to one another.

A chain is the nodes of one run that write the same image, or the standby nodes that are written
ahead with an image that is shared with everybody. A node fetches only from nodes that began before
it, or with it and earlier in the order of switches and racks. That follows from the nodes' records,
so it is the same after a restart. The keys are then new, and the agents keep their connections.
A standby chain also gets a new key when a node that has had the key leaves standby.
"""

import hashlib
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Sequence
from itertools import islice

from cryptography.hazmat.primitives.serialization import Encoding

from cobaltlike.agent.protocol import Action, Relay
from cobaltlike.config.certificates import new_authority
from cobaltlike.model.nodes import Node
from cobaltlike.parsing.text import natural_key
from cobaltlike.parsing.urls import url_of
from cobaltlike.system.agents.tasks import action_for
from cobaltlike.system.deploy.deploy_steps import deploy_of
from cobaltlike.system.state import SystemState

#: A smaller file comes from the store sooner than a chain is set up.
SMALLEST_RELAYED = 4 << 20
#: How many nodes each is told of. If they all fail it, it turns to the store.
SOURCES = 3

_Member = tuple[str, int]  # A node's name, and its revision during the write.
_Place = tuple[str, ...]  # A rack and a switch, a rack, or nothing for the whole site.


def new_key() -> tuple[str, str]:
    """A certificate with its private key, and its pin."""
    pair = new_authority()
    pin = hashlib.sha256(pair.certificate.public_bytes(Encoding.DER)).hexdigest()
    return (pair.public_pem + pair.private_pem).decode(), pin


class _Chain:
    def __init__(self) -> None:
        self.key, self.pin = new_key()
        self.holders: set[str] = set()  # The nodes that have been given this key.
        self.is_key_spent = False  # One of them has left standby, so a job may find it.
        self.sources: dict[_Member, list[_Member]] = {}
        self.members_in: defaultdict[_Place, list[_Member]] = defaultdict(list)


class RelayChains:
    """`locality` has the attributes that name parts of the network, smallest first."""

    def __init__(
        self,
        db: SystemState,
        locality: Sequence[str],
        resolve: Callable[[str], Awaitable[set[str]]],
    ) -> None:
        self._db = db
        self._locality = locality
        self._resolve = resolve
        self._chains: dict[str, _Chain] = {}
        self._writing_in = db.nodes.index(_chain_names, needs="deploy")
        db.nodes.watch(self._node_changed)

    async def relay_for(self, seen: Node, size: int, address: str, port: int) -> Relay | None:
        """For a node that is writing a file of this size, and has called from this address."""
        node = self._db.nodes.get(seen.name)
        if not (node and node.revision == seen.revision and size >= SMALLEST_RELAYED):
            return None
        group = self._db.groups.get(node.group) if node.group is not None else None
        if not (names := _chain_names(node)) or (group and len(group.location) == 1):
            return None
        (name,) = names
        if name not in self._chains:
            self._chains[name] = _Chain()
        chain = self._chains[name]
        if _member(node) not in chain.sources:
            self._add_newcomers(name, chain)
        earlier = (one for one in chain.sources[_member(node)] if self._is_in(name, one))
        servers = []
        for host in [self._db.nodes[other].address for other, _ in earlier]:
            alike = (one for one in await self._resolve(host) if (":" in one) == (":" in address))
            if (found := min(alike, default=address)) != address:
                servers.append(url_of(found, port).removeprefix("https://"))
        if not self._is_in(name, _member(node)):
            return None
        if chain.is_key_spent:
            chain.key, chain.pin = new_key()
            chain.holders, chain.is_key_spent = set(), False
        chain.holders.add(node.name)
        return Relay(name, chain.key, chain.pin, address, port, tuple(servers))

    def _add_newcomers(self, name: str, chain: _Chain) -> None:
        newcomers = (node for node in self._writing_in[name] if _member(node) not in chain.sources)
        for node in sorted(newcomers, key=self._order):
            whole = self._place(node)
            places = [whole[:length] for length in range(len(whole), -1, -1)]
            nearest = (one for place in places for one in self._latest(name, chain, place))
            chain.sources[_member(node)] = list(dict.fromkeys(nearest))[:SOURCES]
            for place in places:
                chain.members_in[place].append(_member(node))

    def _latest(self, name: str, chain: _Chain, place: _Place) -> Iterator[_Member]:
        members = chain.members_in[place]
        while members and not self._is_in(name, members[-1]):
            members.pop()
        return islice((one for one in reversed(members) if self._is_in(name, one)), SOURCES)

    def _is_in(self, name: str, member: _Member) -> bool:
        node = self._db.nodes.get(member[0])
        return node is not None and _member(node) == member and _chain_names(node) == [name]

    def _place(self, node: Node) -> _Place:
        return tuple(str(node.attributes.get(key, "")) for key in reversed(self._locality))

    def _order(self, node: Node) -> tuple[object, ...]:
        return node.since, self._place(node), natural_key(node.name)

    def _node_changed(self, _: str, old: Node | None, new: Node | None) -> None:
        for name in _chain_names(old) if old and self._chains else ():
            if not self._writing_in.count(name):
                self._chains.pop(name, None)
        if old and old.is_on_standby and not (new and new.is_on_standby):
            for chain in self._chains.values():
                chain.is_key_spent |= old.name in chain.holders


def _member(node: Node) -> _Member:
    return node.name, node.revision


def _chain_names(node: Node) -> list[str]:
    """A private image has no chain on standby, since its nodes may go to any user's job."""
    if action_for(node) is not Action.WRITE:
        return []
    deploy = deploy_of(node)
    if node.is_on_standby:
        return [] if deploy.is_private else [f"{deploy.image} on standby"]
    return [] if node.group is None else [f"{deploy.image} for run {node.group}"]
