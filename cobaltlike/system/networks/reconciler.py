"""Brings each switch's ports to the VLANs that the nodes' records ask for.

A port is due from the commit that changes where it belongs until it has been read back there. So
a step can be repeated, and one that is cut short loses nothing.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from cobaltlike.component.log import log
from cobaltlike.component.reconciler import Reconciler
from cobaltlike.config.private_networks import NetworkSettings
from cobaltlike.drivers.switch import ISOLATED, OTHER, PortState, Rejected, SwitchError, Wanted
from cobaltlike.drivers.switch.switches import Switch
from cobaltlike.model.health import Outage
from cobaltlike.model.networks import Attachment, Port
from cobaltlike.model.nodes import Node
from cobaltlike.parsing.hostlists import some_of
from cobaltlike.system.state import SystemState
from cobaltlike.timing.backoff import Backoff
from cobaltlike.timing.waiting import Clock

_FIRST_RETRY_S = 1
_LONGEST_RETRY_S = 60

#: A port's name, and where it is to go.
Move = tuple[str, Wanted]


@dataclass
class _Trouble:
    """Why a switch or one move has failed, and when to try it again on the monotonic clock."""

    since: float
    problem: str = ""  # Empty for a move that was only one of a rejected batch.
    retry_at: float = 0
    backoff: Backoff = field(default_factory=partial(Backoff, _FIRST_RETRY_S, _LONGEST_RETRY_S))


@dataclass
class _Progress:
    """What is known of one switch since the daemon started."""

    check_at: float = 0  # Until it has been read once.
    down: _Trouble | None = None
    rejected: dict[Move, _Trouble] = field(default_factory=dict)
    strays: set[str] = field(default_factory=set)  # In one of our VLANs, and no node's.


@dataclass
class SwitchReconciler:
    """One step at a time for each switch, and each step is at most one call to it."""

    db: SystemState
    switches: Mapping[str, Switch]
    settings: NetworkSettings
    clock: Clock

    def __post_init__(self) -> None:
        nodes = self.db.nodes
        self._cabled = nodes.index(lambda node: _switches(node.ports), reads="ports", needs="ports")
        self._waiting = nodes.index(lambda node: _switches(node.ports_to_switch))
        self._progress: dict[str, _Progress] = {}
        self.reconciler: Reconciler[str] = Reconciler("switch", self.clock, self._step)
        nodes.watch(self._node_changed)

    def poke_all(self) -> None:
        for name in {*self.switches, *self._waiting.labels()}:
            self.reconciler.poke(name)

    def outages(self) -> list[Outage]:
        """One for each switch that is down or rejects a command."""
        outages = []
        for name, progress in sorted(self._progress.items()):
            rejections = (one for one in progress.rejected.values() if one.problem)
            if trouble := progress.down or next(rejections, None):
                waiting = [node.name for node in self._waiting[name]]
                news = f" (waiting for it: {some_of(waiting)})" if waiting else ""
                outages.append(Outage("switch", trouble.since, trouble.problem + news))
        return outages

    def _node_changed(self, name: str, old: Node | None, new: Node | None) -> None:
        if new is None or not (due := new.ports_to_switch):
            return
        if old is None or old.ports_to_switch != due or old.group != new.group:
            for switch in _switches(due):
                self.reconciler.poke(switch)

    async def _step(self, name: str) -> float | None:
        progress = self._progress.setdefault(name, _Progress())
        if progress.down is None or progress.down.retry_at <= self.clock.monotonic():
            try:
                await self._call(name, progress)
            except SwitchError as error:
                progress.down = self._failed(progress.down, f"switch {name} {error}")
            else:
                if progress.down:
                    log.info("switch {name} answers again", name=name)
                progress.down = None
        await self._show_problems(name)
        return self._next_step(name, progress)

    async def _call(self, name: str, progress: _Progress) -> None:
        """New moves go first and together. Rejected ones go singly, so that they hold up none."""
        now, moves = self.clock.monotonic(), self._due(name, progress)
        retries = sorted(progress.rejected, key=lambda move: progress.rejected[move].retry_at)
        fresh = [move for move in moves if move not in progress.rejected]
        is_listed = name in self.switches
        # After a restore, any port may be in a VLAN that is about to be given out.
        if fresh and (progress.check_at or not is_listed):
            await self._move(name, progress, fresh)
        elif is_listed and (progress.check_at <= now or progress.down):
            await self._check(name, progress)
        elif retries and progress.rejected[retries[0]].retry_at <= now:
            await self._move(name, progress, retries[:1])

    def _next_step(self, name: str, progress: _Progress) -> float | None:
        moves, rejected = self._due(name, progress), progress.rejected
        times = [rejected[move].retry_at if move in rejected else 0 for move in moves]
        if name in self.switches:
            times.append(progress.check_at)
        if progress.down:
            times = [progress.down.retry_at]
        if not times:
            return None
        return self.clock.seconds() + max(min(times) - self.clock.monotonic(), 0)

    def _due(self, name: str, progress: _Progress) -> list[Move]:
        """The moves that are to be made. The rejections of any others are forgotten."""
        if progress.strays:
            progress.strays -= self._owners(name).keys()
        wanted: dict[str, Wanted] = dict.fromkeys(sorted(progress.strays), ISOLATED)
        for node in self._waiting[name]:
            wanted |= {p.name: _wanted(node, p) for p in node.ports_to_switch if p.switch == name}
        progress.rejected = {
            move: trouble
            for move, trouble in progress.rejected.items()
            if wanted.get(move[0]) == move[1]
        }
        return list(wanted.items())

    async def _move(self, name: str, progress: _Progress, moves: list[Move]) -> None:
        try:
            if name not in self.switches:
                raise Rejected("has left the settings")
            states = await self.switches[name].set(dict(moves))
        except Rejected as error:
            if len(moves) > 1:
                progress.rejected |= {move: _Trouble(self.clock.seconds()) for move in moves}
            else:
                self._note_rejection(name, progress, moves[0], str(error))
            return
        for port, wanted in moves:
            if states.get(port) == wanted:
                progress.rejected.pop((port, wanted), None)
                progress.strays.discard(port)
            else:
                problem = f"took the command, but the port {_in_words(states.get(port))}"
                self._note_rejection(name, progress, (port, wanted), problem)
        await self.db.write(partial(self._confirm, name, states))

    def _note_rejection(self, name: str, progress: _Progress, move: Move, error: str) -> None:
        port, wanted = move
        aim = "isolated" if wanted == ISOLATED else f"put into VLAN {wanted}"
        problem = f"port {port} cannot be {aim}: switch {name} {error}"
        progress.rejected[move] = self._failed(progress.rejected.get(move), problem)

    def _failed(self, trouble: _Trouble | None, problem: str) -> _Trouble:
        trouble = trouble or _Trouble(self.clock.seconds())
        if not trouble.problem:
            log.warn("{problem}; will retry", problem=problem)
        trouble.problem = problem
        trouble.retry_at = self.clock.monotonic() + trouble.backoff.failed()
        return trouble

    def _confirm(self, name: str, states: Mapping[str, PortState]) -> None:
        """A transaction. A node may have been released while the switch was at work."""
        groups = set()
        for node in self._waiting[name]:
            ports = (port for port in node.ports_to_switch if port.switch == name)
            if done := {port for port in ports if states.get(port.name) == _wanted(node, port)}:
                self.db.save(_switched(node, done))
                groups.add(node.group if node.attachments else None)
        for number in filter(None, groups):
            nodes = [self.db.nodes[node] for node in self.db.groups[number].location]
            if not any(node.unswitched for node in nodes):
                vlans = {one.network: one.vlan for node in nodes for one in node.attachments}
                news = ", ".join(f"network {net} is VLAN {vlan}" for net, vlan in vlans.items())
                self.db.note(number, self.clock.seconds(), f"the ports are switched: {news}")

    async def _check(self, name: str, progress: _Progress) -> None:
        """Read every listed port. One that is no node's is left alone, unless it is in our VLAN."""
        states = await self.switches[name].read()
        if self._drifted(name, states):
            await self.db.write(partial(self._note_drift, name, states))
        ours = {port for port, state in states.items() if state in self.settings.vlans}
        strays = ours - self._owners(name).keys()
        for port in sorted(strays - progress.strays):
            self._log_drift(Port("", name, port), "no node", states)
        progress.strays = strays
        progress.check_at = self.clock.monotonic() + self.settings.check_interval_s

    def _drifted(self, name: str, states: Mapping[str, PortState]) -> list[tuple[Node, Port]]:
        return [
            (node, port)
            for node, port in self._owners(name).values()
            if port not in node.ports_to_switch and states.get(port.name) != _wanted(node, port)
        ]

    def _note_drift(self, name: str, states: Mapping[str, PortState]) -> None:
        """A transaction. An idle node's port keeps the VLAN that it was found in from new jobs."""
        for seen, port in self._drifted(name, states):
            node, state = self.db.nodes[seen.name], states.get(port.name)
            if node.group is None and isinstance(state, int) and state in self.settings.vlans:
                node = replace(
                    node, attachments=(*node.attachments, Attachment(port, state, "", ""))
                )
            self.db.save(replace(node, unswitched=(*node.unswitched, port)))
            self._log_drift(port, node.name, states)

    def _log_drift(self, port: Port, owner: str, states: Mapping[str, PortState]) -> None:
        found = _in_words(states.get(port.name))
        log.warn(
            "port {at} of {owner} {found}; mending that", at=port.place, owner=owner, found=found
        )

    def _owners(self, name: str) -> dict[str, tuple[Node, Port]]:
        pairs = ((node, port) for node in self._cabled[name] for port in node.ports)
        return {port.name: (node, port) for node, port in pairs if port.switch == name}

    async def _show_problems(self, name: str) -> None:
        """Say on each node that waits for the switch, and in its job's timeline, why it does."""

        def outdated() -> list[tuple[Node, str]]:
            problems = ((node, self._problem_of(node)) for node in self._waiting[name])
            return [(node, text) for node, text in problems if text and text != node.port_problem]

        def transaction() -> None:
            told = set()
            for node, problem in outdated():
                self.db.save(replace(node, port_problem=problem))
                if not node.port_problem and node.group not in told:
                    told.add(node.group)
                    self.db.note(node.group, self.clock.seconds(), f"waiting: {problem}")

        if outdated():
            await self.db.write(transaction)

    def _problem_of(self, node: Node) -> str:
        for port in node.ports_to_switch:
            progress = self._progress.get(port.switch) or _Progress()
            trouble = progress.down or progress.rejected.get((port.name, _wanted(node, port)))
            if trouble and trouble.problem:
                return trouble.problem
        return ""


def _wanted(node: Node, port: Port) -> Wanted:
    if node.group is None:
        return ISOLATED
    return next((one.vlan for one in node.attachments if one.port == port), ISOLATED)


def _switched(node: Node, done: set[Port]) -> Node:
    """The node once these ports have been read back where they belong."""
    node = replace(node, unswitched=tuple(port for port in node.unswitched if port not in done))
    if node.group is None:
        node = replace(node, attachments=tuple(a for a in node.attachments if a.port not in done))
    return node if node.ports_to_switch else replace(node, port_problem="")


def _switches(ports: Iterable[Port]) -> set[str]:
    return {port.switch for port in ports}


def _in_words(state: PortState | None) -> str:
    if state is None:
        return "does not exist"
    if state == OTHER:
        return "is neither isolated nor in one VLAN"
    return "is isolated" if state == ISOLATED else f"is in VLAN {state}"
