"""Keeps a daemon on service-location's list."""

from cobaltlike.component.log import log
from cobaltlike.component.rpc.client import Peer
from cobaltlike.faults import Fault
from cobaltlike.timing.backoff import Backoff
from cobaltlike.timing.waiting import Clock, sleep

_PERIOD_S = 60.0


async def stay_registered(clock: Clock, locator: Peer, name: str, url: str) -> None:
    backoff = Backoff(first_s=0.05, longest_s=2)
    while True:
        try:
            await locator.call("register", name, url)
        except Fault as fault:
            if not backoff.is_failing:
                log.info("cannot register: {fault}; will retry", fault=fault)
            pause_s = backoff.failed()
        else:
            backoff.reset()
            pause_s = _PERIOD_S
        await sleep(clock, pause_s)
