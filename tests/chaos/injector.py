"""The faults. Each is on record only once it is seen to have taken hold."""

import errno
import random
import signal
import threading
import time

from chaos.configuration import LOST_AFTER_S
from chaos.evidence import Injection, read_runs
from chaos.testbed import PROCESSES
from cobaltlike.lab.faults import NodeFault, set_fault

_REPLIES = (
    *("add_jobs", "del_jobs", "start_jobs", "lease_job", "allocate_nodes", "get_changes"),
    *("release_allocations", "start_run", "stop_run"),
    *("reap_run", "add_reservations", "set_bookings", "start", "report", "signal"),
)
_NODE_FAULTS = (NodeFault.DEAD, NodeFault.NO_CALLBACK, NodeFault.POWER_IGNORED, NodeFault.SLOW)
_LONG_S = {"rack": (LOST_AFTER_S + 3,) * 2}
_JUMPS_S = (5, 30, 600, 7200, 3 * 86400)

#: Dealt again and again, shuffled each time.
DECK = (
    *(f"{verb}:{name}" for verb in ("kill", "freeze") for name in PROCESSES),
    *(f"node:{node_fault}" for node_fault in (*_NODE_FAULTS, NodeFault.DEAD)),
    *(f"drop:{method}" for method in _REPLIES),
    *("clock:forward", "clock:back", "disk:full") * 2,
    "allocator:down",
)


class Injector:
    """Injects faults. They overlap, but no two have the same victim at once."""

    def __init__(self, testbed, seed, only, injections):
        self._testbed = testbed
        self._random = random.Random(f"faults {seed}")
        self._deck = [card for card in DECK if card.startswith(tuple(only or [""]))]
        self._hand = []
        self._injections = injections
        self._at_work = {}

    def inject(self):
        self._hand = self._hand or self._random.sample(self._deck, len(self._deck))
        kind, _, detail = self._hand.pop().partition(":")
        dice = random.Random(self._random.random())
        if kind == "drop":
            self._testbed.relays.doom(detail)
            return
        victim = detail if kind in ("kill", "freeze") else kind
        victim = self._pick_node(detail, dice) if kind == "node" else victim
        if self._is_free(victim):
            work = getattr(self, f"_{kind}")
            self._at_work[victim] = threading.Thread(target=work, args=(victim, detail, dice))
            self._at_work[victim].start()

    def end_faults(self):
        """End every fault. The clock stays where it has jumped to."""
        self._testbed.relays.spare_all()
        for thread in self._at_work.values():
            thread.join()

    def _kill(self, name, _, dice):
        if self._testbed.serving(name):
            fault = self._record("kill", name, name)
            self._testbed.kill(name, dice.choice([0, 0, 0.5, 2, *_LONG_S.get(name, ())]))
            while not self._testbed.serving(name):
                time.sleep(0.05)
            fault.ended = time.time()

    def _freeze(self, name, _, dice):
        if process := self._testbed.serving(name):
            process.send_signal(signal.SIGSTOP)
            fault = self._record("freeze", name, name)
            time.sleep(dice.choices([0.3, 1.5, 4, 10], [10, 6, 3, 1])[0])
            process.send_signal(signal.SIGCONT)
            fault.ended = time.time()

    def _node(self, name, node_fault, dice):
        fault = self._record("node", node_fault, name)
        set_fault(self._testbed.folder, [name], NodeFault(node_fault))
        time.sleep(dice.choice([2, 8, 20]))
        set_fault(self._testbed.folder, [name], NodeFault.NONE)
        fault.ended = time.time()

    def _clock(self, _, direction, dice):
        jump_s = dice.choice(_JUMPS_S) * (1 if direction == "forward" else -1)
        self._testbed.set_clock(self._testbed.offset_s + jump_s)
        self._record("clock", direction, f"{jump_s:+d}s")

    def _disk(self, _, detail, dice):
        """Whatever the daemons free meanwhile is taken too."""
        path = self._testbed.state / "ballast"
        fault = None
        end = time.monotonic() + dice.choice([0.5, 2, 4])
        with path.open("wb", buffering=0) as ballast:
            while time.monotonic() < end or fault is None:
                try:
                    ballast.write(bytes(2**20))
                except OSError as error:
                    assert error.errno == errno.ENOSPC
                    fault = fault or self._record("disk", detail, "state")
                    time.sleep(0.02)
        path.unlink()
        fault.ended = time.time()

    def _allocator(self, _, detail, dice):
        mark = self._testbed.allocator / "down"
        mark.touch()
        fault = self._record("allocator", detail, "far")
        time.sleep(dice.choice([1, 4]))
        mark.unlink()
        fault.ended = time.time()

    def _pick_node(self, node_fault, dice):
        """Death comes to a node under the longest script, if one runs."""
        if node_fault == NodeFault.DEAD:
            runs = read_runs(self._testbed.folder.path / "marks")
            lasting = [run for run in runs if run.status is None and run.last > time.time() - 1]
            for run in sorted(lasting, key=lambda run: run.first):
                if run.nodes[0].startswith("node") and self._is_free(run.nodes[0]):
                    return run.nodes[0]
        return dice.choice(self._testbed.slots).name

    def _is_free(self, victim):
        return victim not in self._at_work or not self._at_work[victim].is_alive()

    def _record(self, kind, detail, victim):
        fault = Injection(kind, detail, victim, time.time())
        self._injections.append(fault)
        return fault
