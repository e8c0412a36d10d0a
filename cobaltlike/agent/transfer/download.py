"""An image's file as the disk's writer reads it, while it is fetched and passed on."""

import logging
import time

from cobaltlike.agent.connection import cause_of
from cobaltlike.agent.image_file import MAX_FRAME, DamagedImage
from cobaltlike.agent.machine import Machine
from cobaltlike.agent.protocol import Relay, Source
from cobaltlike.agent.transfer.fetch import Fetch
from cobaltlike.agent.transfer.relay import Pace, RelayServer
from cobaltlike.agent.transfer.window import Window
from cobaltlike.agent.work import Work

#: The longest that a node which has written its image waits for its followers.
LINGER_S = 3
#: The most memory that a relay uses for the image.
MAX_WINDOW = 4 << 30

_WINDOW_ALONE = 2 * MAX_FRAME
_LOOK_S = 0.25

_log = logging.getLogger(__name__)
_log.addHandler(logging.NullHandler())


class Download:
    """The bytes of one stored file, in order. It follows what the head says of the task."""

    def __init__(
        self, machine: Machine, source: Source, address: str | None, work: Work, may_relay: bool
    ) -> None:
        self._machine = machine
        self._source = source
        self._address = address
        self._work = work
        self._may_relay = may_relay
        self._window = Window(source.size, _WINDOW_ALONE)
        self._relay: Relay | None = None
        self._server: RelayServer | None = None
        self._fetch: Fetch | None = None
        self._has_used_relay = False

    @property
    def is_in_doubt(self) -> bool:
        """Once it is closed: whether another node may have sent wrong bytes."""
        return self._has_used_relay and self._window.digest() != self._source.digest

    def begin(self) -> None:
        """Followers need not wait until the disk is ready for the first byte."""
        self._follow_task()

    def read(self, count: int) -> bytes:
        """Fewer bytes only at the file's end."""
        window, pieces = self._window, []
        end = min(window.taken + count, window.size)
        while window.taken < end:
            self._follow_task()
            if piece := window.take(end - window.taken, _LOOK_S):
                pieces.append(piece)
                self._work.advance(window.taken / window.size, "writing the image")
        return b"".join(pieces)

    def check_digest(self) -> None:
        """For when everything has been read."""
        if self._window.digest() != self._source.digest:
            raise DamagedImage("its digest is wrong")

    def wait_for_followers(self) -> None:
        """Those that need longer go on from another source."""
        deadline = time.monotonic() + LINGER_S
        patience_s = 0.0
        while self._server and patience_s >= 0 and not self._server.wait_for_followers(patience_s):
            self._work.advance(1, "passing the image on")
            patience_s = min(_LOOK_S, deadline - time.monotonic())

    def abort(self) -> None:
        """From any thread."""
        if fetch := self._fetch:
            fetch.abort()

    def close(self) -> None:
        self._stop_fetching()
        self._stop_serving()
        self._window.clear()

    def _follow_task(self) -> None:
        self._work.check()
        self._follow_chain()
        while self._work.is_paused:
            self._stop_fetching()  # The store would drop an idle connection anyway.
            self._work.wait_while_paused(_LOOK_S)
            self._follow_chain()  # The old key must stop working in a pause too.
        if self._fetch and self._fetch.has_ended and not self._window.is_complete:
            if self._fetch.error:
                raise self._fetch.error
            self._stop_fetching()
        if not self._fetch:
            token, window = self._machine.token(), self._window
            self._fetch = Fetch(
                self._source, token, self._address, window, lambda: self._relay, self._work
            )

    def _follow_chain(self) -> None:
        if self._may_relay and (relay := self._work.relay) is not self._relay:
            self._join(relay)

    def _join(self, relay: Relay | None) -> None:
        """The chain changes when a job takes over a standby node, and its key with the head."""
        old = self._relay
        is_same_chain = old and relay and old.chain == relay.chain
        if not is_same_chain:
            self._stop_fetching()
            self._stop_serving()
        self._relay = relay
        try:
            if relay and not is_same_chain:
                spare = min(self._machine.spare_memory(), MAX_WINDOW)
                self._window.capacity = max(self._window.capacity, spare)
                self._server = RelayServer(relay, self._source.digest, self._window, self._pace)
            elif self._server and old and relay and old.key != relay.key:
                self._server.renew(relay)
        except OSError as error:
            _log.warning("cannot pass the image on: %s", cause_of(error))

    def _pace(self) -> Pace:
        fetch = self._fetch
        return fetch.pace() if fetch else Pace()

    def _stop_fetching(self) -> None:
        if fetch := self._fetch:
            fetch.stop()
            self._has_used_relay |= fetch.has_used_relay
            self._fetch = None

    def _stop_serving(self) -> None:
        if self._server:
            self._server.close()
            self._server = None
