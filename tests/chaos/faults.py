"""The faults. Each waits for something to meet, and is on record once it has taken hold."""

import errno
import hashlib
import os
import re
import signal
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from ipaddress import IPv4Address

from chaos.activity import Activity
from chaos.configuration import BMC_TIMEOUT_S, DEPLOY_TIMEOUT_S, LOST_AFTER_S
from chaos.evidence import Injection
from chaos.processes import RACK
from chaos.testbed import IMAGES_MIB
from chaos.triggers import await_strike
from cobaltlike.admin.reload import reload
from cobaltlike.faults import Fault
from cobaltlike.lab.faults import NodeFault, set_fault
from cobaltlike.parsing.urls import IMAGE_STORE, LOCATOR

#: How long a fault waits for something to meet.
PATIENCE_S = 4

_LONGER_THAN_LOST_S = LOST_AFTER_S + 3
_LONGER_THAN_DEPLOY_S = DEPLOY_TIMEOUT_S + 3
_JUMPS_S = (5, 30, 600, 7200, 3 * 86400)
_NODE_FAULT_POINTS = {
    NodeFault.NO_CALLBACK: "boot that calls back",
    NodeFault.POWER_IGNORED: "power",
    NodeFault.SLOW: "boot",
    NodeFault.IO_ERROR: "before write",
}
_RARE_POINTS = ("relay", "switch")
_PATIENCE_FOR_RARE_S = 60
_DEATH_POINTS = ("boot", "within erase", "within write", "after configure", "before start")


class Faults:
    """Each kind of fault is a method, which takes as long as the fault lasts."""

    def __init__(self, testbed, injections):
        self._testbed = testbed
        self._folder = testbed.folder
        self._processes = testbed.processes
        self._activity = Activity(testbed)
        self._injections = injections
        self._over = threading.Event()
        self._last = self._over.wait

    def hurry(self):
        """Those that the rack does not end by itself end now."""
        self._over.set()

    # The head

    def kill(self, name, dice):
        if met := self._work_of(name):
            pauses_s = [0, 0, 0, 0, 0.3, 2, *[_LONGER_THAN_LOST_S] * (name == RACK)]
            with self._recorded("kill", name, name, met):
                with self._processes.killed(name):
                    self._last(dice.choice(pauses_s))
                _await(lambda: self._processes.serving(name), 60)

    def freeze(self, name, dice):
        if (met := self._work_of(name)) and (pid := self._processes.serving(name)):
            with self._recorded("freeze", name, name, met), suppress(ProcessLookupError):
                os.kill(pid, signal.SIGSTOP)
                self._last(dice.choices([0.5, 1, 4, 10], [30, 8, 2, 1])[0])
                os.kill(pid, signal.SIGCONT)

    def reload(self, name, dice):
        self._testbed.write_settings(
            erase=dice.choice(["discard", "zeros"]),
            standby=dice.choice(["all", "all", "50%", "2"]),
            attempts=dice.choice([2, 3]),
        )
        if met := self._work_of(name):
            with self._recorded("reload", name, name, "") as fault, suppress(Fault, OSError):
                reload(name, self._folder.run / name)
                fault.met = met

    def head(self, detail, dice):
        if met := _await(self._activity.script):
            with self._recorded("head", detail, "head", met), self._processes.head_without_power():
                self._last(dice.choice([0, 0, 2, _LONGER_THAN_LOST_S]))

    def drop(self, method, _):
        if self._testbed.relays.lose_reply(method, PATIENCE_S):
            self._injections.append(Injection("drop", method, method, time.time(), met="a call"))

    def clock(self, direction, dice):
        if met := _await(self._activity.script):
            jump_s = dice.choice(_JUMPS_S) * (1 if direction == "forward" else -1)
            with self._recorded("clock", direction, f"{jump_s:+d}s", met):
                self._testbed.set_clock(self._testbed.offset_s + jump_s)

    def disk(self, detail, dice):
        """Whatever the daemons free meanwhile is taken too."""
        path = self._testbed.state / "ballast"
        with self._met_if_logged("disk", detail, "state", rb"disk is full|No space left"):
            with path.open("wb", buffering=0) as ballast:
                _fill(ballast)
                end = time.monotonic() + dice.choice([0.3, 0.3, 1, 4])
                while time.monotonic() < end:
                    time.sleep(0.02)
                    _fill(ballast)
            path.unlink()

    # What the site shares

    def network(self, detail, dice):
        """Nodes still reach one another, and their consoles still reach the head."""
        if met := _await(self._activity.script):
            with self._recorded("network", detail, "head", met), self._rack_unreachable():
                self._last(dice.choice([0.5, 1, 2, _LONGER_THAN_LOST_S]))

    def boot(self, detail, dice):
        seconds = dice.choice([0.2, 0.2, 0.5, 2])
        if detail == "server-away":
            self._strike("boot", detail, "boot", "no-boot-server", seconds, victim="boot server")
        elif self._await_point("power"):
            with self._met_if_logged("boot", detail, "boot folder", rb"pxelinux.cfg is away"):
                away = self._folder.entries.rename(self._folder.entries.with_name("away"))
                self._last(seconds)
                away.rename(self._folder.entries)

    def store(self, detail, dice):
        if detail == "full":
            self._fill_store()
        elif (write := self._await_write()) and (path := self._file_of(write)):
            with self._recorded("store", "damaged", write["digest"], "a write"):
                _damage(path, dice)

    def switch(self, detail, dice):
        self._strike("switch", detail, "switch", detail, dice.choice([0.05, 0.05, 0.5, 3]))

    def allocator(self, detail, dice):
        mark, refused = (self._testbed.allocator / name for name in ("down", "refused"))
        refused.unlink(missing_ok=True)
        with self._recorded("allocator", detail, "far", "") as fault:
            mark.touch()
            if _await(refused.exists):
                fault.met = "a call"
                self._last(dice.choice([0, 1, 3]))
            mark.unlink()

    # One node

    def node(self, detail, dice):
        seconds = dice.choice([1, 2, 2, 8, 20])
        if detail in _NODE_FAULT_POINTS:
            self._sicken("node", detail, _NODE_FAULT_POINTS[detail], detail, seconds)
        elif (luck := dice.random()) < 0.5:
            self._sicken("node", detail, dice.choice(_DEATH_POINTS), detail, seconds)
        elif busy := _await(self._activity.busy_nodes):
            name = busy[0] if luck < 0.9 else dice.choice(self._testbed.slots).name
            met = "a running script" if name in busy else ""
            with self._recorded("node", detail, name, met, "node"):
                set_fault(self._folder, [name], NodeFault.DEAD)
                self._last(seconds)
                set_fault(self._folder, [name], NodeFault.NONE)

    def agent(self, detail, dice):
        verb, _, step = detail.partition("-in-")
        moments = {"greeting": [""], "start": ["before "], "configure": ["before ", "after "]}
        point = dice.choice(moments.get(step, ["before ", "within ", "after "])) + step
        effect, least_s = ("crash", 0.1) if verb == "dies" else ("stall", 1.2)
        seconds = dice.choices([least_s, 2.5, _LONGER_THAN_DEPLOY_S], [8, 2, 1])[0]
        self._strike("agent", detail, point, effect, seconds, blame="node")

    def relay(self, detail, dice):
        if detail == "agent-dies":
            self._strike("relay", detail, "relay", "crash", dice.choice([0.1, 2]), blame="node")
        else:
            self._sicken("relay", detail, "relay", NodeFault.DEAD, 2)

    def erase(self, detail, dice):
        self._sicken("erase", detail, "before erase", detail, dice.choice([0.5, 2, 8]))

    def bmc(self, detail, dice):
        """One that is busy for longer than the daemon waits is its node's fault."""
        if detail == "busy":
            self._strike("bmc", detail, "bmc", detail, dice.choice([0.1, 0.5, 1]))
        else:
            self._strike("bmc", detail, "bmc", detail, 3 * BMC_TIMEOUT_S, blame="node")

    # Their parts

    @contextmanager
    def _recorded(self, kind, detail, victim, met, blame="site", began=None):
        fault = Injection(kind, detail, victim, began or time.time(), blame=blame, met=met)
        self._injections.append(fault)
        yield fault
        fault.ended = time.time()

    @contextmanager
    def _met_if_logged(self, kind, detail, victim, complaint):
        sizes = {log: log.stat().st_size for log in self._folder.logs.iterdir()}
        with self._recorded(kind, detail, victim, "") as fault:
            yield
        for log, size in sizes.items():
            with log.open("rb") as file:
                file.seek(size)
                if re.search(complaint, file.read()):
                    fault.met = f"the work of {log.stem}"

    def _work_of(self, name):
        """Waits until this process is serving, and something depends on it."""
        if not self._processes.serving(name):
            return ""
        if name == IMAGE_STORE:
            return "a write" if self._await_write() else ""
        if name == LOCATOR:
            self._testbed.tls_call.clear()
            return "a call over TLS" if self._testbed.tls_call.wait(PATIENCE_S) else ""
        return _await(self._activity.waiting_job if name == "scheduler" else self._activity.script)

    def _await_point(self, point, effect=None, seconds=0):
        order = {"point": point, "effect": effect, "seconds": seconds}
        patience_s = _PATIENCE_FOR_RARE_S if point in _RARE_POINTS else PATIENCE_S
        return await_strike(self._folder, order, patience_s, self._over)

    def _await_write(self):
        """The agent is held for a moment, before it asks for the image."""
        return self._await_point("before write", "stall", 0.3)

    def _strike(self, kind, detail, point, effect, seconds, blame="site", victim=None):
        """A fault that the rack ends by itself."""
        if news := self._await_point(point, effect, seconds):
            span = news["time"], news["time"] + seconds
            victim = victim or news["victim"]
            self._injections.append(Injection(kind, detail, victim, *span, blame, point))
            self._last(seconds)

    def _sicken(self, kind, detail, point, node_fault, seconds):
        if news := self._await_point(point, node_fault):
            with self._recorded(kind, detail, news["victim"], point, "node", news["time"]):
                self._last(seconds)
                set_fault(self._folder, [news["victim"]], NodeFault.NONE)

    @contextmanager
    def _rack_unreachable(self):
        network = IPv4Address(self._testbed.wiring.network)
        nodes, *devices = (f"{network + 256 * subnet}/24" for subnet in (16, 1, 2, 3))
        rules = [f"pref 10 from {nodes} to {nodes} lookup local"]
        rules += [f"pref 20 from {nodes} unreachable"]
        rules += [f"pref 20 to {subnet} unreachable" for subnet in (nodes, *devices)]
        _ip(*(f"rule add {rule}" for rule in rules))
        yield
        _ip(*(f"rule del {rule}" for rule in reversed(rules)))

    def _fill_store(self):
        """The store leaves half of its disk free, so a disk of less than that is full."""
        with self._recorded("store", "full", "images", "") as fault:
            _resize(self._testbed.images, IMAGES_MIB // 2)
            if _await(lambda: self._testbed.upload_refused_at > fault.began):
                fault.met = "an upload"
            _resize(self._testbed.images, IMAGES_MIB)

    def _file_of(self, write):
        for path in self._testbed.images.glob("*.image"):
            with suppress(FileNotFoundError):
                is_alike = path.stat().st_size == write["size"]
                if is_alike and hashlib.sha256(path.read_bytes()).hexdigest() == write["digest"]:
                    return path
        return None


def _await(condition, patience_s=PATIENCE_S):
    deadline = time.monotonic() + patience_s
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(0.1)
    return result


def _fill(ballast):
    try:
        while True:
            ballast.write(bytes(2**20))
    except OSError as error:
        assert error.errno == errno.ENOSPC


def _damage(path, dice):
    """A byte is changed or the end is cut off, until an admin brings the file back."""
    with suppress(FileNotFoundError), path.open("r+b", buffering=0) as file:
        whole = file.read()
        place = dice.randrange(len(whole))
        if dice.random() < 0.5:
            file.truncate(place)
        else:
            os.pwrite(file.fileno(), bytes([whole[place] ^ 0xFF]), place)
        time.sleep(dice.choice([1, 3]))
        os.pwrite(file.fileno(), whole, 0)


def _resize(folder, mib):
    subprocess.run(["mount", "-o", f"remount,size={mib}m", folder], check=True)


def _ip(*commands):
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)
