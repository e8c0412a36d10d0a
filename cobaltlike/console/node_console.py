"""One node's console: its session, and who is given each byte of it.

Everything goes to the admins' record at once. A byte also goes to a job's part, if all this holds:

1. The node was handed over to the job, and after that its line fell silent, so that no buffer
   has older text.
2. It is not among the first bytes of a session, which a server may be replaying.
3. The system daemon, asked after the byte had arrived, says that the job still has the node.
"""

import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field

from cobaltlike.component.rpc.client import Peer
from cobaltlike.console.audience import Audience
from cobaltlike.console.handover import Tenure, is_handed_over, may_use, tenure_of
from cobaltlike.console.panics import PanicWatch
from cobaltlike.console.parts import Parts
from cobaltlike.console.records import ALL, Records
from cobaltlike.console.session import Session, StartQueue, Task
from cobaltlike.console.state import Part
from cobaltlike.faults import Fault
from cobaltlike.model.nodes import Node, Phase
from cobaltlike.timing.waiting import Clock, Condition, sleep, within

MAX_HELD = 128 << 10  # Of a node's newest text, while the system daemon cannot be asked.

_REPLAY_QUIET_TIMES = 10  # A node that never falls silent gets its console back after so many.
_RETRY_S = 2


@dataclass
class Shared:
    """What all nodes' consoles have in common."""

    clock: Clock
    system: Peer
    records: Records
    parts: Parts
    starts: StartQueue
    quiet_time_s: float
    #: The consoles that hold text for which the system daemon has to be asked.
    holding: set["NodeConsole"] = field(default_factory=set)
    text_held: Condition = field(default_factory=Condition)


class NodeConsole:
    """One node's console."""

    def __init__(self, shared: Shared, node: Node) -> None:
        self.node = node
        self.part: Part | None = None  # The one that is being written.
        self.since_excerpt = sys.maxsize  # How many of the part's bytes are newer than any excerpt.
        self.session = Session(shared.clock, shared.starts, node.name, self._take, self._follow)
        self.audience = Audience(shared.clock, node.name)
        self._shared = shared
        self._panics = PanicWatch(shared.clock, shared.system, node.name)
        self._tenure: Tenure | None = None
        self._is_handed_over = False
        self._is_drained = False  # The first condition above.
        self._is_settled = False  # The second.
        self._held = bytearray()
        self._asked_for = bytearray()  # Held since before the present question.
        self._has_keys = False
        self._draining, self._settling, self._beginning = Task(), Task(), Task()

    def update(self, node: Node) -> None:
        """Follow the system daemon's latest record of the node."""
        old, self.node = self.node, node
        if node.group != old.group:
            self.audience.cut_off(f"{node.name} was released", lambda who: who.is_admin)
        self.audience.cut_off(
            "you are no longer a guest of the job",
            lambda who: who.is_admin or may_use(node, who.name),
        )
        if (tenure := tenure_of(node)) != self._tenure:
            self._change_tenure(tenure)
        if node.revision != old.revision and not self._is_drained and self.session.is_behind:
            self.session.reconnect()
        if node.phase is not old.phase and old.phase in (Phase.CYCLING, Phase.POWERING, Phase.OFF):
            self.session.hurry()
        if tenure and not self._is_handed_over and is_handed_over(node):
            self._is_handed_over = True
            self._drain()

    def stop(self) -> None:
        """Its part is not ended, since it goes on when the console is next followed."""
        self.session.close()
        self._panics.stop()
        self._beginning.cancel()
        self.part = None
        self._shared.holding.discard(self)

    def type(self, keys: bytes) -> None:
        line = self.session.line
        if line is None:
            raise Fault(f"the console of {self.node.name} is not connected")
        if line.is_full:
            raise Fault(f"{self.node.name} is not taking keys")
        self._has_keys = True
        line.write(keys)

    def ask(self) -> None:
        """The system daemon is about to be asked."""
        self._asked_for += self._held
        del self._asked_for[:-MAX_HELD]
        self._held.clear()

    def confirm(self) -> None:
        """It has answered, and `update` has seen the answer."""
        if self.part and self._asked_for:
            data = bytes(self._asked_for)
            self._asked_for.clear()
            self._shared.records.append(self.node.name, self.part.id, data)
            self.since_excerpt += len(data)
            self.audience.show(data, to_admins=False)
        if not (self._held or self._asked_for):
            self._shared.holding.discard(self)

    def _take(self, data: bytes) -> None:
        if not data:
            return
        self._shared.records.append(self.node.name, ALL, data)
        self.audience.show(data, to_admins=True)
        if not self._is_settled:
            return
        self._panics.feed(data, self.node.revision)
        if self._is_drained:
            self._held += data
            del self._held[:-MAX_HELD]
            self._shared.holding.add(self)
            self._shared.text_held.notify()

    def _follow(self) -> None:
        """The session has opened or closed."""
        self._is_settled = self._has_keys = False
        self._settling.cancel()
        if self.session.line:
            self._settling.start(self._settle())
        else:
            self.audience.tell("the console is not connected; trying again")
        self._mark("connected" if self.session.line else "disconnected")
        self._drain()

    async def _settle(self) -> None:
        quiet_s = self._shared.quiet_time_s
        with suppress(TimeoutError):
            patience_s = max(_REPLAY_QUIET_TIMES * quiet_s, 1)
            await within(self._shared.clock, patience_s, self.session.quiet(quiet_s))
        self._is_settled = True
        self.audience.tell("the console is connected")

    def _drain(self) -> None:
        async def await_silence() -> None:
            await self.session.quiet(self._shared.quiet_time_s)
            self._open_part()

        self._draining.cancel()
        if self._is_handed_over and not self._is_drained and self.session.line:
            self._draining.start(await_silence())

    def _change_tenure(self, tenure: Tenure | None) -> None:
        """A part goes on through its job's own power commands, and through our restarts."""
        before, self._tenure = self._tenure, tenure
        is_users_doing = bool(self.node.deploy and self.node.deploy.user_action)
        if before and tenure and before.group == tenure.group and is_users_doing:
            return
        self._end_part()
        part = tenure and self._shared.parts.find(self.node.name, tenure)
        if tenure and part and (is_users_doing or part.deploy_began == tenure.deploy_began):
            self._is_handed_over = self._is_drained = True
            self.part = part

    def _open_part(self) -> None:
        async def begin(tenure: Tenure) -> None:
            while self.part is None:
                try:
                    self.part = await self._shared.parts.begin(self.node.name, tenure)
                except Fault:  # The directory or the disk, which has been logged or will pass.
                    await sleep(self._shared.clock, _RETRY_S)
            self._mark(f"the part of job {tenure.jobid} of {tenure.user} begins")
            self.audience.tell("the console is now your job's", users_only=True)

        assert self._tenure is not None
        self._is_drained = True
        self._beginning.start(begin(self._tenure))

    def _end_part(self) -> None:
        part, self.part = self.part, None
        self._is_handed_over = self._is_drained = False
        self._draining.cancel()
        self._beginning.cancel()
        self._held.clear()
        self._asked_for.clear()
        self.audience.forget_part()
        if part:
            self._mark(f"the part of job {part.jobid} ends")
            if self._has_keys:  # Some may still be waiting to be sent.
                self.session.reconnect()

    def _mark(self, news: str) -> None:
        moment = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(self._shared.clock.seconds()))
        self._shared.records.append(self.node.name, ALL, f"\n[{moment} {news}]\n".encode())
