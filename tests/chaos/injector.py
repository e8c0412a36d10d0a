"""Deals the faults from a deck, and counts them."""

import random
import threading
from collections import Counter

from chaos.faults import Faults
from chaos.processes import DAEMONS, RACK

_REPLIES = (
    *("add_jobs", "del_jobs", "start_jobs", "lease_job", "allocate_nodes", "get_changes"),
    *("release_allocations", "start_run", "stop_run", "evict_run", "reap_run", "add_reservations"),
    *("set_bookings", "set_queue_demand", "resolve_image", "describe_image", "may_download"),
    *("check_token", "start", "report", "signal"),
)
_STEPS = ("greeting", "erase", "write", "configure", "start")

#: How many of each card the deck has, by kind and detail. It is shuffled for each round.
DECK = {
    "kill": dict.fromkeys([*DAEMONS, RACK], 3) | {"system": 4, RACK: 2},
    "freeze": dict.fromkeys([*DAEMONS, RACK], 3),
    "reload": dict.fromkeys(DAEMONS[:-1], 1) | {"system": 2},
    "head": {"dies": 2},
    "drop": dict.fromkeys(_REPLIES, 5),
    "clock": {"forward": 4, "back": 4},
    "disk": {"full": 4},
    "network": {"cut": 4},
    "boot": {"server-away": 4, "folder-away": 5},
    "store": {"full": 4, "damaged": 4},
    "switch": {"away": 10, "refuses": 10},
    "allocator": {"down": 12},
    "node": {"dead": 16, "no-callback": 6, "power-ignored": 8, "slow": 10, "io-error": 6},
    "agent": {f"{verb}-in-{step}": 8 for verb in ("dies", "stalls") for step in _STEPS},
    "relay": {"agent-dies": 12, "node-dies": 6},
    "erase": dict.fromkeys(["io-error", "read-only", "no-disk", "discard-ignored"], 6),
    "bmc": {"busy": 32, "stuck": 4},
}
CARDS = [f"{kind}:{detail}" for kind, details in DECK.items() for detail in details]

#: Several of these may be at work at once, since each finds a victim of its own.
_ANY_NODE = ("node", "agent", "relay", "erase", "bmc")
_AT_ONCE = 4


class Injector:
    """Faults overlap, but no two have the same victim at once."""

    def __init__(self, testbed, seed, only):
        self.injections = []
        #: What went wrong in the faults' own threads.
        self.errors = []
        self._faults = Faults(testbed, self.injections)
        self._random = random.Random(f"faults {seed}")
        self._deck = [
            (kind, detail)
            for kind, details in DECK.items()
            for detail, count in details.items()
            if not only or {kind, f"{kind}:{detail}"} & set(only)
            for _ in range(count)
        ]
        self._hand = []
        self._dealt = Counter()
        self._at_work = []

    @property
    def counted(self):
        return sum(bool(fault.met) for fault in self.injections)

    def deal(self):
        """Sets the next card to work whose victim is free."""
        self._at_work = [thread for thread in self._at_work if thread.is_alive()]
        taken = Counter(thread.name for thread in self._at_work)
        free = (card for card in self._hand if _is_free(*card, taken))
        if not (card := next(free, None)):
            self._hand = self._random.sample(self._deck, len(self._deck))
            return
        self._hand.remove(card)
        self._dealt[card[0]] += 1
        dice = random.Random(self._random.random())
        thread = threading.Thread(target=self._play, args=(*card, dice), name=_victim(*card))
        self._at_work.append(thread)
        thread.start()

    def end_faults(self):
        """The clock stays where it has jumped to."""
        self._faults.hurry()
        for thread in self._at_work:
            thread.join()

    def figures(self):
        """A card that found nothing to meet is uncounted, whether or not it struck."""
        counted = [fault for fault in self.injections if fault.met]
        kinds = Counter(fault.kind for fault in counted)
        details = Counter(f"{fault.kind}:{fault.detail}" for fault in counted)
        return {
            "faults": len(counted),
            "counted": dict(sorted(kinds.items())),
            "uncounted": dict(sorted((self._dealt - kinds).items())),
            "details": dict(sorted(details.items())),
        }

    def _play(self, kind, detail, dice):
        try:
            getattr(self._faults, kind)(detail, dice)
        except Exception as error:
            self.errors.append(f"the fault {kind}:{detail} failed: {error!r}")
            raise


def _victim(kind, detail):
    if kind in ("kill", "freeze", "reload"):
        return detail
    return f"{kind}:{detail}" if kind in ("drop", "store", *_ANY_NODE) else kind


def _is_free(kind, detail, taken):
    return taken[_victim(kind, detail)] < (_AT_ONCE if kind in _ANY_NODE else 1)
