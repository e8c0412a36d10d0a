"""Fills a window from the nearest relay that serves well, and from the store as the last resort.

Everybody behind a slow node is equally slow, and only the first of them should go round it. So each
relay tells its followers a *pace*, which is its own rate. A node that gets far less than the pace
that it hears tries the sources further up, and stays with one that is much faster. If none is, the
node itself is the slow one. It then passes on the pace that it has heard, and its follower tries.

Nothing shows whether the first node of a chain is slow, so the second tries the store now and then.
The second may be slow too. So later ones try the store in turn, as far down the chain as the time
that the rest of the file would take is worth: one more place for each doubling of that time.
"""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from cobaltlike.agent.connection import UNREACHABLE, cause_of
from cobaltlike.agent.image_file import DamagedImage
from cobaltlike.agent.protocol import Relay, Source
from cobaltlike.agent.transfer import streams
from cobaltlike.agent.transfer.relay import Pace
from cobaltlike.agent.transfer.streams import Refused, RelayStream, StoreStream, Stream
from cobaltlike.agent.transfer.window import BATCH, Window
from cobaltlike.agent.work import TaskFailed, Work

#: How long the nearest relay may take to begin listening. It may hear of its task after we do.
GRACE_S = 1.5
#: A relay that is alive, and has sent nothing for this long, probably waits for the store.
IDLE_S = 5
#: Rates are measured over this time, and the last few count.
TICK_S = 0.2

_TICKS = 3
_MUCH = 2.5  # Times as fast.
_TRIAL_S = 0.2
_TRIALS_EVERY_S = 20
_LONG_S = 10  # With more than this to go, the third node of a chain tries the store.
_TURN_S = 0.6  # Each node after the second lets the one before it try first.
_LAST_PLACE = 255
_STORE_STALL_S = 30
_FIRST_RETRY_S = 0.05
_LAST_RETRY_S = 2.0
_STORE = ""  # In place of a relay's HOST:PORT.

_log = logging.getLogger(__name__)


class Fetch:
    """A thread that ends when the window has the file's end, or the task is paused, or it fails."""

    def __init__(
        self,
        source: Source,
        token: str,
        address: str | None,
        window: Window,
        relay: Callable[[], Relay | None],
        work: Work,
    ) -> None:
        self.error: Exception | None = None
        self.has_ended = False
        self.has_used_relay = False
        self._source = source
        self._token = token
        self._address = address
        self._window = window
        self._relay = relay
        self._work = work
        self._stopped = threading.Event()
        self._server = _STORE  # The one that we follow.
        self._open: list[Stream] = []
        self._passed: set[str] = set()  # The relays that have failed us, or were too slow.
        self._pace = Pace()
        self._waiting_since = math.inf  # For the network.
        self._last_trials = (-math.inf, 0.0)  # Their time, and our rate before them.
        self._heard_place = (0, 0.0)  # That of our source, and since when it has said so.
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def pace(self) -> Pace:
        """The rates are 0 while our source is silent, which is ours to deal with."""
        is_silent = time.monotonic() - self._waiting_since > 2 * TICK_S
        return Pace(place=self._pace.place) if is_silent else self._pace

    def abort(self) -> None:
        """From any thread."""
        self._stopped.set()
        for stream in list(self._open):
            stream.connection.abort()
        self._window.wake()

    def stop(self) -> None:
        self.abort()
        self._thread.join()

    @property
    def _goes_on(self) -> bool:
        return not (self._window.is_complete or self._stopped.is_set() or self._work.is_paused)

    def _run(self) -> None:
        try:
            self._fetch()
        except Exception as error:
            self.error = error
        finally:
            self._close_all()
            self._waiting_since = math.inf
            self.has_ended = True
            self._window.wake()

    def _fetch(self) -> None:
        grace_ends = time.monotonic() + GRACE_S
        retry_s = _FIRST_RETRY_S
        while self._goes_on:
            self._server = self._sources()[0]
            began_at = self._window.end
            try:
                stream: Stream | None = self._opened(self._server, _STORE_STALL_S)
                while stream:
                    stream = self._follow(stream)
                return
            except UNREACHABLE as error:
                if not self._goes_on:
                    return
                self._pace = Pace()
                self._close_all()
                retry_s = retry_s if self._window.end == began_at else _FIRST_RETRY_S
                if self._server == _STORE:
                    self._work.note_wait(f"waiting for the image store: {cause_of(error)}")
                    self._stopped.wait(retry_s)
                    retry_s = min(2 * retry_s, _LAST_RETRY_S)
                elif self._may_be_early(error, began_at) and time.monotonic() < grace_ends:
                    self._stopped.wait(_FIRST_RETRY_S)
                else:
                    _log.info("leaving the relay %s: %s", self._server, cause_of(error))
                    self._passed.add(self._server)

    def _may_be_early(self, error: Exception, began_at: int) -> bool:
        """Whether we may only have called before the relay had heard of this chain."""
        is_answer = isinstance(error, ConnectionError) and not isinstance(error, Refused)
        return is_answer and not self._passed and self._window.end == began_at

    def _sources(self) -> list[str]:
        relay = self._relay()
        relays = relay.sources if relay else ()
        return [*(server for server in relays if server not in self._passed), _STORE]

    def _opened(self, server: str, stall_s: float) -> Stream:
        stream: Stream
        if server != _STORE and (relay := self._relay()):
            stream = RelayStream(server, relay, self._source)
        else:
            stream = StoreStream(self._source, self._token, self._address, stall_s)
        self._open.append(stream)
        if self._stopped.is_set():
            stream.connection.abort()
        stream.open(self._window.end)
        return stream

    def _close_all(self, but: Stream | None = None) -> None:
        for stream in [stream for stream in self._open if stream is not but]:
            self._open.remove(stream)
            stream.close()

    def _append(self, stream: Stream, piece: bytes) -> None:
        if piece:
            self.has_used_relay |= isinstance(stream, RelayStream)
            self._window.append(piece)

    def _follow(self, stream: Stream) -> Stream | None:
        """Returns a better stream, or None if there is no more to do."""
        window = self._window
        rates: deque[float] = deque(maxlen=_TICKS)
        tick = advanced = time.monotonic()
        end_at_tick = window.end
        self._pace = Pace(place=int(self._server == _STORE))
        while self._goes_on:
            self._waiting_since = time.monotonic()
            self._append(stream, piece := stream.read())
            self._waiting_since = math.inf
            window.wait_for_room(self._stopped)
            now = time.monotonic()
            advanced = now if piece else advanced
            if now - tick < TICK_S:
                continue
            if stream.pace.place != self._heard_place[0]:
                self._heard_place = stream.pace.place, now
                if stream.pace.place == 1:  # It has gone round a slow node, so our rates are old.
                    rates.clear()
            rates.append((window.end - end_at_tick) / (now - tick))
            if len(rates) == _TICKS and (better := self._review(stream, rates, now - advanced)):
                return better
            tick, end_at_tick = time.monotonic(), window.end
        return None

    def _review(self, stream: Stream, rates: deque[float], idle_s: float) -> Stream | None:
        """Sets our pace, and looks for a better stream if there is cause."""
        rate = max(rates)
        is_held_up = stream.pace.on_offer > _MUCH * rate
        doubts_source = is_held_up or idle_s > IDLE_S
        has_cause = doubts_source or self._is_turn_to_try_store(rate)
        is_disk_waiting = self._window.end - self._window.taken < 2 * BATCH
        tried, rate_then = self._last_trials
        is_due = time.monotonic() - tried > _TRIALS_EVERY_S or _MUCH * rate < rate_then
        if has_cause and is_disk_waiting and is_due:
            self._pace = Pace()
            servers = self._sources() if doubts_source else [_STORE]
            if better := self._try_others(servers, stream, rate):
                return better
            self._last_trials = time.monotonic(), rate
        if idle_s > IDLE_S:
            self._work.note_wait("waiting for the image store, behind another node")
        on_offer = stream.pace.on_offer if is_held_up else min(rates)
        self._pace = Pace(min(rates), on_offer, self._place_behind(stream))
        return None

    def _place_behind(self, stream: Stream) -> int:
        if self._server == _STORE:
            return 1
        return stream.pace.place and min(stream.pace.place + 1, _LAST_PLACE)

    def _is_turn_to_try_store(self, rate: float) -> bool:
        place, since = self._heard_place
        if place <= 1:
            return place == 1
        is_worth_it = self._window.size - self._window.end > rate * _LONG_S * 2.0 ** (place - 2)
        return is_worth_it and time.monotonic() - since > _TURN_S * (place - 1)

    def _try_others(self, servers: list[str], present: Stream, rate: float) -> Stream | None:
        tried = {self._server}
        for server in servers:
            if server in tried or not self._goes_on:
                continue
            with suppress(*UNREACHABLE, TaskFailed, DamagedImage):
                stream = self._opened(server, streams.SILENCE_S)
                pieces, its_rate = self._sample(stream)
                if its_rate > _MUCH * rate:
                    _log.info(
                        "leaving the relay %s: %s is faster", self._server, server or "the store"
                    )
                    self._close_all(but=stream)
                    self._passed |= tried
                    self._server = server
                    for piece in pieces:
                        self._append(stream, piece)
                    return stream
                if stream.pace.rate > _MUCH * rate:  # So it is our own link that is slow.
                    break
            self._close_all(but=present)
            tried.add(server)
        self._close_all(but=present)
        return None

    def _sample(self, stream: Stream) -> tuple[list[bytes], float]:
        """Some pieces, and their rate. It errs on the low side, so that nobody moves by chance."""
        left = self._window.size - self._window.end
        pieces, count, began = [], 0, time.monotonic()
        while count < min(left, self._window.capacity // 4) and time.monotonic() - began < _TRIAL_S:
            pieces.append(stream.read())
            count += len(pieces[-1])
        return pieces, math.inf if count == left else count / (time.monotonic() - began)
