"""Those who are attached to one console: one writer, and any number of watchers."""

import secrets
from collections.abc import Callable
from contextlib import suppress

from cobaltlike.component.auth.identity import Caller
from cobaltlike.console.terminal_text import LiveFilter
from cobaltlike.faults import Fault
from cobaltlike.parsing.text import printable
from cobaltlike.timing.waiting import Clock, Condition, within

MAX_ATTACHED = 16  # Of one user to one node.

_UNREAD = 128 << 10  # Characters. A reader who is further behind misses the oldest.
_LONGEST_WAIT_S = 15
_ABANDONED_S = 45


class Attachment:
    """One terminal's view of a console."""

    def __init__(self, clock: Clock, caller: Caller) -> None:
        self.id = secrets.token_hex(16)
        self.caller = caller
        self.ended: str | None = None  # Why it was cut off.
        self._clock = clock
        self._unread: list[tuple[int, str]] = []  # Pieces, each with the position after it.
        self._position = 0
        self._changed = Condition()
        self._last_read = clock.monotonic()

    @property
    def is_abandoned(self) -> bool:
        return self._clock.monotonic() > self._last_read + _ABANDONED_S

    def show(self, text: str) -> None:
        if text and not self.ended:
            self._position += len(text)
            self._unread.append((self._position, text))
            while self._unread[0][0] < self._position - _UNREAD:
                del self._unread[0]
            self._changed.notify()

    def tell(self, news: str) -> None:
        self.show(f"\r\n[{printable(news)}]\r\n")

    def end(self, reason: str) -> None:
        self.ended = self.ended or reason
        self._changed.notify()

    async def read(self, position: int, wait_s: float) -> tuple[str, int]:
        """What follows a position, and the position after that. This may be repeated."""
        self._last_read = self._clock.monotonic()
        self._unread = [piece for piece in self._unread if piece[0] > position]
        if not (self._unread or self.ended) and wait_s > 0:
            with suppress(TimeoutError):
                await within(self._clock, min(wait_s, _LONGEST_WAIT_S), self._changed.wait())
        return "".join(text for _, text in self._unread), self._position


class Audience:
    """Admins are shown all that the node writes, and users only their job's part."""

    def __init__(self, clock: Clock, node: str) -> None:
        self.writer: Attachment | None = None
        self.attachments: dict[str, Attachment] = {}
        self._clock = clock
        self._node = node
        self._filters = {True: LiveFilter(), False: LiveFilter()}  # By whether it is for admins.

    def add(self, caller: Caller) -> Attachment:
        if sum(one.caller.name == caller.name for one in self.attachments.values()) >= MAX_ATTACHED:
            raise Fault(f"you have the limit of {MAX_ATTACHED} terminals attached to {self._node}")
        attachment = Attachment(self._clock, caller)
        self.attachments[attachment.id] = attachment
        return attachment

    def remove(self, attachment: Attachment) -> None:
        self.attachments.pop(attachment.id, None)
        attachment.end("you have left")
        if self.writer is attachment:
            self.writer = None

    def give_keyboard(self, attachment: Attachment) -> None:
        before = self.writer
        if before and before.caller.is_admin and not attachment.caller.is_admin:
            raise Fault(f"{before.caller.name} is typing, and is an admin")
        self.writer = attachment
        if before and before is not attachment:
            before.tell(f"{attachment.caller.name} has taken over, and you are watching")

    def show(self, data: bytes, to_admins: bool) -> None:
        readers = [one for one in self.attachments.values() if one.caller.is_admin == to_admins]
        text = self._filters[to_admins].feed(data) if readers else ""
        for attachment in readers:
            attachment.show(text)

    def forget_part(self) -> None:
        """Not even half a character of one part may begin the next."""
        self._filters[False] = LiveFilter()

    def tell(self, news: str, users_only: bool = False) -> None:
        for attachment in list(self.attachments.values()):
            if not (users_only and attachment.caller.is_admin):
                attachment.tell(news)

    def cut_off(self, reason: str, may_stay: Callable[[Caller], bool]) -> None:
        for attachment in list(self.attachments.values()):
            if not may_stay(attachment.caller):
                if self.writer is attachment:
                    self.writer = None
                attachment.end(reason)
