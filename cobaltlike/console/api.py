"""The API of the console daemon."""

import base64
import binascii
from typing import Any

from cobaltlike.component.auth.directory import Directory
from cobaltlike.component.auth.identity import Caller, Role
from cobaltlike.component.base import Component
from cobaltlike.component.rpc.client import Peer
from cobaltlike.component.rpc.decorators import automatic, exposed
from cobaltlike.component.store.store import Store
from cobaltlike.config.settings import Settings
from cobaltlike.console.access import Access
from cobaltlike.console.consoles import Consoles
from cobaltlike.console.excerpts import Excerpts
from cobaltlike.console.node_console import Shared
from cobaltlike.console.parts import Parts
from cobaltlike.console.records import Records
from cobaltlike.console.session import StartQueue
from cobaltlike.console.state import ConsoleState
from cobaltlike.console.wiring import Wiring
from cobaltlike.faults import Fault
from cobaltlike.model.health import WorkCounts
from cobaltlike.model.nodes import Phase
from cobaltlike.parsing.text import natural_key
from cobaltlike.parsing.urls import CONSOLE
from cobaltlike.timing.waiting import Clock

_PATIENCE_S = 30  # A console that has been away for less is no trouble yet.


class Console(Component):
    """Records the nodes' consoles, and gives each job its own part of them."""

    name = implementation = CONSOLE

    def __init__(
        self, clock: Clock, store: Store, settings: Settings, wiring: Wiring, system: Peer
    ) -> None:
        super().__init__(clock, store)
        own = settings.console
        db = self.db = ConsoleState(store)
        folder = settings.state_dir / "consoles"
        records = self._records = Records(folder, own.size, store.another_worker())
        parts = self._parts = Parts(db, records, Directory(clock, store.another_worker), clock)
        shared = Shared(clock, system, records, parts, StartQueue(clock), own.quiet_time_s)
        self._is_used = bool(wiring.drivers)
        self._consoles = Consoles(shared, wiring)
        self._excerpts = Excerpts(db, records, clock)
        self._access = Access(self._consoles, parts, records, store.another_worker())

    def start(self) -> None:
        super().start()
        if self._is_used:
            self.keep_running(self._consoles.mirror.follow())
            self.keep_running(self._consoles.keep_confirming())
            self.keep_running(self._records.keep_writing(self.clock))

    def stop(self) -> None:
        super().stop()
        self._consoles.stop()
        self._records.flush_now()

    def work_counts(self) -> WorkCounts:
        counts = {"connected": 0, "idle": 0, "failing": 0}
        for is_connected, problem in self._connections().values():
            counts["failing" if problem else "connected" if is_connected else "idle"] += 1
        return WorkCounts(consoles=counts)

    def _connections(self) -> dict[str, tuple[bool, str]]:
        """For each node, whether its console is connected, and any lasting problem."""
        rows = {name: (False, problem) for name, problem in self._consoles.miswired.items()}
        for name, console in self._consoles.by_node.items():
            session = console.session
            is_needed = console.node.in_service and console.node.phase is not Phase.OFF
            is_late = is_needed and self.clock.seconds() > session.since + _PATIENCE_S
            problem = (session.problem or "no answer") if is_late and not session.line else ""
            rows[name] = session.line is not None, problem
        return rows

    # What is recorded

    @exposed(Role.USER)
    async def get_consoles(self, *, caller: Caller) -> list[dict[str, Any]]:
        """Each `node` with a console, whether that is `connected`, and any lasting `problem`.

        Only admins are told what the problem is.
        """
        rows = self._connections()
        return [
            {
                "node": name,
                "connected": rows[name][0],
                "problem": rows[name][1] and (rows[name][1] if caller.is_admin else "it fails"),
            }
            for name in sorted(rows, key=natural_key)
        ]

    @exposed(Role.USER)
    async def get_console_log(self, node: str, jobid: int | None = None, *, caller: Caller) -> str:
        """What a node wrote during your job, as plain text.

        Without `jobid`, that is your latest job there. An admin then gets the whole record.
        """
        return await self._access.log(node, None if jobid is None else str(jobid), caller)

    @exposed(Role.USER)
    async def get_console_excerpts(self, jobid: int, *, caller: Caller) -> list[dict[str, Any]]:
        """The last `lines` of each `node` that failed in your job, with `time` and `reason`."""
        excerpts = self._excerpts.of_job(str(jobid))
        if excerpts and not caller.is_admin:
            account = await self._parts.owner_named(caller.name)
            excerpts = [excerpt for excerpt in excerpts if excerpt.owner == account]
        return [
            {
                "node": excerpt.node,
                "time": excerpt.time,
                "reason": excerpt.reason,
                "lines": self.db.excerpt_lines.get(excerpt.id) or [],
            }
            for excerpt in excerpts
        ]

    @exposed(Role.COMPONENT, public=False)
    async def keep_last_lines(self, node: str, jobid: str, reason: str) -> list[str]:
        """Save and return the last lines of this job's part, but none that were saved before."""
        if node not in self._consoles.by_node:
            return []
        await self._consoles.confirm()
        console = self._consoles.of(node)
        if console.part is None or console.part.jobid != jobid:
            return []
        new_bytes, console.since_excerpt = console.since_excerpt, 0
        return await self._excerpts.keep(console.part, reason, new_bytes)

    # Live consoles. Text and keys are in base64, since XML cannot carry control characters.

    @exposed(Role.USER, public=False)
    async def attach_console(self, node: str, watch: bool, *, caller: Caller) -> dict[str, Any]:
        """Begin to watch, and to type unless somebody does. The reply has the attachment's key."""
        attachment, backlog = await self._access.attach(node, watch, caller)
        return {"key": attachment.id, "backlog": backlog}

    @exposed(Role.USER, public=False, audited=False)
    async def read_console(
        self, node: str, key: str, position: int, wait_s: float, *, caller: Caller
    ) -> dict[str, Any] | None:
        """The `text` after a `position`, and why it has `ended`. None if you are not attached."""
        if (attachment := self._access.find(node, key, caller)) is None:
            return None
        text, position = await attachment.read(position, wait_s)
        encoded = base64.b64encode(text.encode()).decode()
        return {"text": encoded, "position": position, "ended": attachment.ended}

    @exposed(Role.USER, public=False, audited=False)
    async def write_console(self, node: str, key: str, keys: str, *, caller: Caller) -> None:
        """Type, if you are the one writer."""
        try:
            data = base64.b64decode(keys.encode(), validate=True)
        except binascii.Error:
            raise Fault("the keys are not in base64") from None
        await self._access.type(node, key, data, caller)

    @exposed(Role.USER, public=False)
    async def take_console(self, node: str, key: str, *, caller: Caller) -> None:
        """Become the writer. Only an admin can take over from an admin."""
        await self._access.take_over(node, key, caller)

    @exposed(Role.USER, public=False, audited=False)
    async def detach_console(self, node: str, key: str, *, caller: Caller) -> None:
        """Stop watching and typing."""
        self._access.detach(node, key, caller)

    @automatic(period=15)
    async def drop_abandoned(self) -> None:
        """Detach the terminals that have stopped reading."""
        self._access.drop_abandoned()

    @automatic(period=60)
    async def check_records(self) -> None:
        """Report that text could not be written."""
        if self._records.problem:
            raise Fault(self._records.problem)

    @automatic(period=3600)
    async def clean_up(self) -> None:
        """Remove old parts and excerpts, and the records of nodes that are gone."""
        await self._excerpts.expire()
        if self._consoles.mirror.synced:
            consoles = self._consoles.by_node.values()
            open_parts = {console.part.id for console in consoles if console.part}
            await self._parts.expire(open_parts, list(self._consoles.nodes))
