"""An allocator and its provider in one, on a fake clock."""

import itertools
from types import SimpleNamespace

import msgspec
from twisted.internet.defer import DeferredLock

from cobaltlike.providers import LeaseReport, LeaseStatus, Refused, Unreachable
from cobaltlike.timing.waiting import sleep


class FakeAllocator:
    """It grants a request after `delay_s`, unless it is `crowded`."""

    def __init__(self, clock):
        self.clock, self.delay_s, self.crowded, self.is_down = clock, 5, False, False
        self.leases, self.requests, self.ended = {}, 0, {}
        self.lose_reply_to, self.hosts, self.longest_s = None, None, 86400
        self.slow_s = {}  # By method. With any, calls take turns, as they do at a worker.
        self._numbers, self._turn = itertools.count(1), DeferredLock()

    @staticmethod
    def check(settings, wish):
        for key in wish.attrs.keys() - {"chips"}:
            raise Refused(f"no attribute {key!r}")
        return -(-int(wish.attrs["chips"]) // 48) if "chips" in wish.attrs else wish.nodes

    async def call(self, site, method, *arguments):
        if self.slow_s:
            await self._turn.run(sleep, self.clock, self.slow_s.get(method, 0))
        lag_s = 0 if method in ("extend", "control") else 0.01  # A test waits for those two.
        await sleep(self.clock, lag_s)
        self.site = site
        if self.is_down:
            raise Unreachable("connection refused")
        result = getattr(self, f"_{method}")(*arguments)
        if self.lose_reply_to == method:
            self.lose_reply_to = None
            raise Unreachable("connection reset")
        await sleep(self.clock, lag_s)
        return msgspec.to_builtins(result)

    def listing(self):
        for handle, lease in list(self.leases.items()):
            if self.clock.monotonic() > lease.renewed + self.site.keepalive_s:
                self.end(handle, "its keepalive ran out")
        return list(self.leases)

    def end(self, handle, reason):
        if self.leases.pop(handle, None):
            self.ended[handle] = reason

    def revoke(self):
        for handle in self.listing():
            self.end(handle, "an admin removed it")

    def _request(self, wish):
        if wish.nodes > 100:
            raise Refused("there are only 100 machines")
        self.requests += 1
        now, handle = self.clock.monotonic(), f"h{next(self._numbers)}"
        self.leases[handle] = SimpleNamespace(
            wish=wish, asked=now, renewed=now, walltime_s=wish.walltime_s, active=False
        )
        return handle

    def _poll(self, handle):
        if handle not in self.listing():
            return LeaseReport(LeaseStatus.GONE, self.ended.get(handle, "unknown"))
        lease = self.leases[handle]
        lease.active |= not self.crowded and self.clock.monotonic() >= lease.asked + self.delay_s
        if not lease.active:
            return LeaseReport(LeaseStatus.PENDING, "the pool is busy")
        hosts = self.hosts or [f"{handle}-{n}" for n in range(1, lease.wish.nodes + 1)]
        return LeaseReport(LeaseStatus.ACTIVE, hosts=tuple(hosts), env={"HANDLE": handle})

    def _renew(self, handle):
        if handle in self.listing():
            self.leases[handle].renewed = self.clock.monotonic()

    def _extend(self, handle, walltime_s):
        if walltime_s > self.longest_s:
            raise Refused("that is over the site's limit")
        self.leases[handle].walltime_s = walltime_s

    def _release(self, handle):
        self.end(handle, "released")

    def _find_ours(self):
        tags = {handle: self.leases[handle].wish.tag for handle in self.listing()}
        return {handle: tag for handle, tag in tags.items() if tag.startswith(self.site.prefix)}

    def _control(self, handle, action, arguments):
        if action != "power":
            raise Refused(f"no action {action!r:.80}")
        return {"power": arguments[0] if arguments else "on"}
