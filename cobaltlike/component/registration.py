"""Keeps a daemon on service-location's list."""

from cobaltlike.component.log import log
from cobaltlike.component.rpc.client import Peer
from cobaltlike.faults import Fault
from cobaltlike.timing.waiting import Clock, sleep

_PERIOD_S = 60.0
_FIRST_RETRY_S = 0.05
_LAST_RETRY_S = 2


async def stay_registered(clock: Clock, locator: Peer, name: str, url: str) -> None:
    retry_s = _FIRST_RETRY_S
    while True:
        try:
            await locator.call("register", name, url)
            pause_s, retry_s = _PERIOD_S, _FIRST_RETRY_S
        except Fault as fault:
            if retry_s == _FIRST_RETRY_S:
                log.info("cannot register: {fault}; will retry", fault=fault)
            pause_s, retry_s = retry_s, min(2 * retry_s, _LAST_RETRY_S)
        await sleep(clock, pause_s)
