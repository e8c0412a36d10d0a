"""What each caller may read, watch and type."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from cobaltlike.component.auth.identity import Caller
from cobaltlike.component.threads import Worker
from cobaltlike.console.audience import Attachment
from cobaltlike.console.consoles import Consoles
from cobaltlike.console.handover import is_before_own_boot, may_use
from cobaltlike.console.node_console import NodeConsole
from cobaltlike.console.parts import Parts
from cobaltlike.console.records import ALL, Records
from cobaltlike.console.state import Part
from cobaltlike.console.terminal_text import plain
from cobaltlike.faults import Fault, Unavailable
from cobaltlike.parsing.text import quoted

MAX_LOG = 4 << 20
MAX_KEYS = 4096

_BACKLOG_BYTES = 4096
_BACKLOG_LINES = 20
_NOT_YET = (
    "the console is not your job's yet: that is when the node has been cleared of its last user"
    " and has fallen silent, and a node that was left up needs a power cycle"
)


@dataclass
class Access:
    """A user's right to a live console is checked against the system daemon at each use."""

    consoles: Consoles
    parts: Parts
    records: Records
    converter: Worker

    async def log(self, node: str, jobid: str | None, caller: Caller) -> str:
        is_known = False
        with suppress(Unavailable):  # An owner needs nobody's word for what is recorded already.
            await self.consoles.confirm()
            is_known = True
        if jobid is None and caller.is_admin:
            self.consoles.of(node)
            names = [ALL]
        else:
            names = [part.id for part in await self._readable(node, jobid, caller, is_known)]
        return await self.converter.run(
            partial(plain, await self.records.tail(node, names, MAX_LOG))
        )

    async def attach(self, node: str, watch: bool, caller: Caller) -> tuple[Attachment, str]:
        """The attachment, and the last lines before it."""
        console = self.consoles.of(node) if caller.is_admin else await self._own(node, caller)
        audience = console.audience
        attachment = audience.add(caller)
        if reason := _why_read_only(console, caller):
            attachment.tell(reason)
        elif not (watch or audience.writer):
            audience.give_keyboard(attachment)
        elif audience.writer and not watch:
            attachment.tell(f"{audience.writer.caller.name} is typing, so you are watching")
        if console.session.line is None:
            attachment.tell("the console is not connected; trying again")
        if not (caller.is_admin or console.part):
            attachment.tell(_NOT_YET)
        names = [ALL] if caller.is_admin else [console.part.id] if console.part else []
        backlog = plain(await self.records.tail(node, names, _BACKLOG_BYTES))
        return attachment, "\n".join(backlog.split("\n")[-_BACKLOG_LINES:])

    def find(self, node: str, key: str, caller: Caller) -> Attachment | None:
        """The caller's attachment. One that was made with other rights than today's is ended."""
        console = self.consoles.by_node.get(node)
        attachment = console.audience.attachments.get(key) if console else None
        if not (console and attachment and attachment.caller.name == caller.name):
            return None
        if attachment.caller.is_admin != caller.is_admin:
            console.audience.remove(attachment)
            return None
        return attachment

    async def take_over(self, node: str, key: str, caller: Caller) -> None:
        console, attachment = await self._checked(node, key, caller)
        if reason := _why_read_only(console, caller):
            raise Fault(reason)
        console.audience.give_keyboard(attachment)
        attachment.tell("you are typing now")

    async def type(self, node: str, key: str, keys: bytes, caller: Caller) -> None:
        if len(keys) > MAX_KEYS:
            raise Fault(f"one call can send at most {MAX_KEYS:,} bytes of keys")
        console, attachment = await self._checked(node, key, caller)
        if reason := _why_read_only(console, caller):
            raise Fault(reason)
        if console.audience.writer is not attachment:
            raise Fault("you are only watching")
        if not (caller.is_admin or console.part):
            raise Fault(_NOT_YET)
        if not caller.is_admin and is_before_own_boot(console.node):
            raise Fault(f"{node} is still being set up; you can type once your image boots")
        console.type(keys)

    def detach(self, node: str, key: str, caller: Caller) -> None:
        if attachment := self.find(node, key, caller):
            self.consoles.by_node[node].audience.remove(attachment)

    def drop_abandoned(self) -> None:
        for console in self.consoles.by_node.values():
            for attachment in list(console.audience.attachments.values()):
                if attachment.is_abandoned:
                    console.audience.remove(attachment)

    async def _own(self, node: str, caller: Caller) -> NodeConsole:
        """The console of a node that this user's job has, or one that they are a guest of."""
        account = await self.parts.owner_named(caller.name)
        await self.consoles.refresh()
        console = self.consoles.of(node)
        owner = console.part.owner if console.part else account
        is_later_account = owner.name == account.name and owner != account
        if is_later_account or not may_use(console.node, caller.name):
            raise Fault(f"permission denied: no job of yours has {node}")
        return console

    async def _checked(self, node: str, key: str, caller: Caller) -> tuple[NodeConsole, Attachment]:
        if not caller.is_admin:
            await self.consoles.refresh()
        attachment = self.find(node, key, caller)
        if attachment is None or attachment.ended:
            raise Fault(f"permission denied: you are not attached to {quoted(node)}")
        return self.consoles.by_node[node], attachment

    async def _readable(
        self, node: str, jobid: str | None, caller: Caller, is_known: bool
    ) -> list[Part]:
        """A job's parts of a node. Without `jobid`, those of the caller's latest job there."""
        present = self.consoles.nodes.get(node)
        invited_to = (
            present.group if present and is_known and may_use(present, caller.name) else None
        )
        parts = self.parts.db.parts_of(node)
        if not caller.is_admin:
            account = await self.parts.owner_named(caller.name)
            parts = [
                part
                for part in parts
                if part.owner == account
                or (part.group == invited_to and part.owner.name != caller.name)
            ]
        wanted = jobid or (parts[-1].jobid if parts else None)
        if parts := [part for part in parts if part.jobid == wanted]:
            return parts
        self.consoles.of(node)
        whose = f"job {jobid}" if jobid else "a job"
        if caller.is_admin:
            raise Fault(f"{node} has no record of {whose}")
        raise Fault(f"{node} has no record of {whose} that you may read")


def _why_read_only(console: NodeConsole, caller: Caller) -> str | None:
    """Keys could edit a boot loader's entry, and the head cannot tell when a node is in one."""
    node = console.node
    if caller.is_admin or not node.withheld:
        return None
    return f"you can only watch {node.name}, since pool {node.pool} withholds {node.withheld[0]}"
