"""Deals the faults, and counts them."""

import random
import threading
from collections import Counter
from typing import NamedTuple

from chaos.faults import Faults
from chaos.processes import DAEMONS, RACK
from cobaltlike.lab.faults import faulty


class Kind(NamedTuple):
    """A kind of fault. Those that stop the whole site have small shares, so that jobs go on."""

    percent: float  # Its greatest share of the counted faults.
    details: tuple[str, ...]  # One that is here twice is dealt twice as often.


_REPLIES = (
    *("add_jobs", "del_jobs", "start_jobs", "lease_job", "allocate_nodes", "get_changes"),
    *("release_allocations", "start_run", "stop_run", "evict_run", "reap_run", "add_reservations"),
    *("set_bookings", "set_queue_demand", "resolve_image", "describe_image", "may_download"),
    *("is_image_damaged", "check_token", "start", "report", "signal"),
)
_STEPS = ("greeting", "erase", "write", "configure", "start")

KINDS = {
    "kill": Kind(6, (*DAEMONS, RACK, "system")),
    "freeze": Kind(5, (*DAEMONS, RACK)),
    "reload": Kind(1, (*DAEMONS, "system")),
    "head": Kind(0.5, ("dies",)),
    "drop": Kind(23, _REPLIES),
    "clock": Kind(1.5, ("forward", "back")),
    "disk": Kind(0.8, ("full",)),
    "network": Kind(0.7, ("cut",)),
    "boot": Kind(2.5, ("server-away", "folder-away")),
    "store": Kind(2, ("full", "damaged")),
    "switch": Kind(8, ("away", "refuses")),
    "allocator": Kind(4, ("down",)),
    "node": Kind(12, ("dead", "dead", "no-callback", "power-ignored", "slow", "io-error")),
    "agent": Kind(23, tuple(f"{how}-in-{step}" for how in ("dies", "stalls") for step in _STEPS)),
    "relay": Kind(8, ("agent-dies", "node-dies")),
    "erase": Kind(8, ("io-error", "read-only", "no-disk", "discard-ignored")),
    "bmc": Kind(15, (*["busy"] * 9, "stuck")),
}
CARDS = [(name, detail) for name, kind in KINDS.items() for detail in kind.details]

#: Several of these may be at work at once, since each finds a victim of its own.
_ANY_NODE = ("node", "agent", "relay", "erase", "bmc")
_AT_ONCE = 3
#: So that dealing goes on while some kinds find nothing to meet.
_LEAST_PERCENT_IN_ALL = 120


class Injector:
    """Faults overlap, but no two have the same victim at once."""

    def __init__(self, testbed, seed, only):
        self.injections = []
        #: What went wrong in the faults' own threads.
        self.errors = []
        self._folder = testbed.folder
        self._faults = Faults(testbed, self.injections)
        self._random = random.Random(f"faults {seed}")
        self._cards = [card for card in CARDS if not only or {card[0], ":".join(card)} & set(only)]
        percents = {name: KINDS[name].percent for name, _ in self._cards}
        scale = max(1, _LEAST_PERCENT_IN_ALL / sum(percents.values()))
        self._shares = {name: scale * percent / 100 for name, percent in percents.items()}
        self._dealt = Counter()
        self._at_work = {}

    def counted(self):
        """By kind."""
        return Counter(fault.kind for fault in self.injections if fault.met)

    def deal(self):
        """Sets a card to work whose victim is free, and whose kind has not had its share."""
        self._at_work = {one: card for one, card in self._at_work.items() if one.is_alive()}
        taken = Counter(_victim(*card) for card in self._at_work.values())
        counted = self.counted()
        total = counted.total() + len(self._at_work)
        counted.update({name for name, _ in self._at_work.values()})
        cards = [
            (name, detail)
            for name, detail in self._cards
            if counted[name] <= self._shares[name] * total
            and taken[_victim(name, detail)] < (_AT_ONCE if name in _ANY_NODE else 1)
        ]
        if cards:
            card = self._random.choice(cards)
            self._dealt[card[0]] += 1
            dice = random.Random(self._random.random())
            thread = threading.Thread(target=self._play, args=(*card, dice))
            self._at_work[thread] = card
            thread.start()

    def end_faults(self):
        """The clock stays where it has jumped to."""
        self._faults.hurry()
        for thread in self._at_work:
            thread.join()
        if left := faulty(self._folder):
            self.errors.append(f"the campaign has left {sorted(left)} with a fault")

    def figures(self):
        """A card that found nothing to meet is uncounted, whether or not it struck."""
        counted = self.counted()
        details = Counter(f"{one.kind}:{one.detail}" for one in self.injections if one.met)
        return {
            "faults": counted.total(),
            "counted": dict(sorted(counted.items())),
            "uncounted": dict(sorted((self._dealt - counted).items())),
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
