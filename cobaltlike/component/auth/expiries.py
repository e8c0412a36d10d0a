"""Tells service-location when the accounts that have tokens expire.

Only root can read that, so the daemon on the forker's host asks the forker and passes it on.
"""

from pathlib import Path
from typing import Any

import msgspec
from twisted.internet.defer import Deferred
from twisted.internet.endpoints import UNIXClientEndpoint
from twisted.internet.error import ConnectError
from twisted.internet.protocol import Factory, Protocol, connectionDone
from twisted.python.failure import Failure

from cobaltlike.component.log import log
from cobaltlike.component.rpc.client import TIMEOUT_S, Peer
from cobaltlike.faults import Fault, Unavailable
from cobaltlike.host import json_lines
from cobaltlike.host.sockets import socket_address
from cobaltlike.timing.backoff import Backoff
from cobaltlike.timing.waiting import sleep, within

PERIOD_S = 30

_FORKER_TIMEOUT_S = 300


async def report_expiries(reactor: Any, locator: Peer, run_dir: Path) -> None:
    """Report at once, then in each period, and whenever a token has been made."""
    backoff = Backoff(first_s=2)
    wait_s = 0
    while True:
        try:
            users = await locator.call("get_token_users", wait_s, timeout_s=wait_s + TIMEOUT_S)
            if users:
                await locator.call("set_expiries", await _ask_forker(reactor, run_dir, users))
            wait_s = PERIOD_S
            backoff.reset()
        except Fault as fault:
            if not backoff.is_failing:
                log.info("cannot report accounts' expiry: {fault}; will retry", fault=fault)
            wait_s = 0
            await sleep(reactor, backoff.failed())


async def _ask_forker(reactor: Any, run_dir: Path, users: list[str]) -> Any:
    """This takes a connection of its own, since the answer may be slow and no job may wait."""
    factory: Any = Factory.forProtocol(_ForkerRequest)
    factory.noisy = False
    try:
        endpoint = UNIXClientEndpoint(reactor, socket_address(run_dir, "forker"))
        request: Any = await endpoint.connect(factory)
        request.transport.write(json_lines.encode(["expiries", users]))
        messages = await within(reactor, _FORKER_TIMEOUT_S, request.answer)
        return msgspec.json.decode(messages[-1])["result"]
    except ConnectError:
        raise Unavailable("forker is not running") from None
    except (OSError, LookupError, msgspec.DecodeError):
        raise Unavailable("forker could not look the accounts up") from None


class _ForkerRequest(Protocol):
    """Collects the forker's messages until it hangs up. The last one is the answer."""

    transport: Any

    def __init__(self) -> None:
        self.answer: Deferred[list[bytes]] = Deferred(lambda _: self.transport.abortConnection())
        self._buffer = json_lines.MessageBuffer()
        self._messages: list[bytes] = []

    def dataReceived(self, data: bytes) -> None:
        self._messages += self._buffer.add(data)

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        if not self.answer.called:
            self.answer.callback(self._messages)
