"""Takes the names of private images out of replies, for callers who may not know them.

It works on a reply as a whole, so it also covers sentences, and fields that are added later.
An image is named by NAME@VERSION anywhere, or by a bare NAME under the key `image` or `kernel`.
"""

import re
from collections.abc import Callable, Collection, Container, Iterable
from typing import Any

import msgspec

from cobaltlike.component.rpc.chunked import ChunkedRows
from cobaltlike.component.rpc.client import Peer
from cobaltlike.faults import Fault
from cobaltlike.model.managed_images import PRIVATE
from cobaltlike.timing.waiting import SLICE, Clock, sleep

_TIMEOUT_S = 2
_PAUSE_S = 5  # After a question that got no answer, so that not every reply waits for one.
_REMEMBERED = 100_000

_BARE = re.compile(rb'"(?:image|kernel)":"([\w.+-]+)"')
# A role has its image's digest right after the name.
_DIGEST = re.compile(rb'("(?:image|kernel)":"\(private\)","(?:image_)?digest":)"\w+"')
# For reversed text, in which the search can skip from one @ to the next.
_VERSIONED = re.compile(rb"@(?<=\d@)([\w.+-]+)")

#: Gives the images, as NAME or NAME@VERSION, that a daemon knows a user to have owned or used.
ImagesOf = Callable[[str], Iterable[str]]


class PrivateImages:
    """Asks `peer` about the images in each reply. The user None stands for the public.

    While it gives no answer, its earlier answers hold, and any other image counts as private,
    unless it is among the `images_of` that user.
    """

    def __init__(
        self,
        clock: Clock,
        peer: Peer,
        entry_images: Container[str] = (),
        images_of: ImagesOf = lambda user: (),
    ) -> None:
        self.revision = 0  # Another one whenever an earlier reply would now look different.
        self._clock = clock
        self._peer = peer
        self._entry_images = entry_images
        self._images_of = images_of
        self._is_hidden: dict[tuple[str | None, str], bool] = {}
        self._paused_until = -float("inf")

    async def shown_to(self, user: str | None, reply: Any) -> Any:
        if isinstance(reply, ChunkedRows):
            rows = _ChunkedRowsForUser(*reply)
            rows.private_images, rows.user = self, user
            return rows
        text = msgspec.json.encode(reply)
        hidden = await self.hidden_from(user, _names_in(text))
        return msgspec.json.decode(_without(hidden, text)) if hidden else reply

    async def refusal_for(self, user: str | None, fault: Fault, arguments: Any) -> Fault:
        """A name that the caller has given stays, since hiding it would show that it exists."""
        text = msgspec.json.encode([fault.message, fault.hint])
        given = str(arguments) if (names := _names_in(text)) else ""
        if not (hidden := await self.hidden_from(user, [n for n in names if n not in given])):
            return fault
        message, hint = msgspec.json.decode(_without(hidden, text))
        return Fault(message, fault.code, hint, node=fault.node, cause=fault.cause)

    async def hidden_from(self, user: str | None, names: Collection[str]) -> set[str]:
        """Those of these names that the user may not know."""
        names = [name for name in names if name not in self._entry_images]
        if len(self._is_hidden) > _REMEMBERED:
            self._is_hidden.clear()
        if names and self._clock.monotonic() >= self._paused_until:
            await self._ask(user, sorted(names))
        hidden = {name for name in names if self._is_hidden.setdefault((user, name), True)}
        if hidden and user is not None:
            hidden.difference_update(image.partition("@")[0] for image in self._images_of(user))
        return hidden

    async def ask_again(self, user: str | None) -> None:
        """Ask about all names that were in replies to this user."""
        await self.hidden_from(user, [name for who, name in self._is_hidden if who == user])

    async def _ask(self, user: str | None, names: list[str]) -> None:
        began = self._clock.monotonic()
        try:
            hidden = set(await self._peer.call("hidden_images", user, names, timeout_s=_TIMEOUT_S))
        except Fault:
            if self._clock.monotonic() - began >= _TIMEOUT_S / 2:
                self._paused_until = self._clock.monotonic() + _PAUSE_S
        else:
            for name in names:
                is_hidden = name in hidden
                self.revision += self._is_hidden.get((user, name), is_hidden) != is_hidden
                self._is_hidden[user, name] = is_hidden


class _ChunkedRowsForUser(ChunkedRows):
    private_images: PrivateImages
    user: str | None

    async def encoded(self, encode: Callable[[list[Any]], bytes]) -> list[bytes]:
        parts = []
        for first in range(0, len(self.records), SLICE):
            if first:
                await sleep(self.clock, 0)
            rows = self.show(self.records[first : first + SLICE])
            parts.append(encode(await self.private_images.shown_to(self.user, rows)))
        return parts


def _names_in(text: bytes) -> set[str]:
    names = {name.decode() for name in set(_BARE.findall(text))} - {"default"}
    if b"@" in text:
        names |= {name[::-1].decode() for name in set(_VERSIONED.findall(text[::-1]))}
    return names


def _without(names: Collection[str], text: bytes) -> bytes:
    name = "|".join(map(re.escape, names))
    versioned = rf"(?<![\w.+-])(?:{name})@\d+(?!\w|\.\d)"
    bare = rf'("(?:image|kernel)":")(?:{name})(?=")'
    text = re.sub(versioned.encode(), PRIVATE.encode(), text)
    text = re.sub(bare.encode(), rb"\1" + PRIVATE.encode(), text)
    return _DIGEST.sub(rb"\1null", text)
