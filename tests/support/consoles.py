"""The console daemon in a world on fake time, and terminals attached to a real one."""

import base64
import os
import pty
import select
import subprocess
import termios

from msgspec.structs import replace
from twisted.internet.defer import Deferred

from cobaltlike.component.rpc.dispatch import Dispatcher
from cobaltlike.component.store.store import Store
from cobaltlike.config.console import ConsoleSettings
from cobaltlike.console.api import Console
from cobaltlike.console.state import MIGRATIONS
from cobaltlike.console.wiring import Wiring
from cobaltlike.drivers.console import ConsoleError
from cobaltlike.faults import Unavailable
from cobaltlike.timing.waiting import sleep
from support.fakes import InlineWorker
from support.lab import eventually
from support.world import Life, Wire


class FakeLine:
    """What is written while it is paused waits, and is lost when it closes."""

    def __init__(self, listener):
        self.listener, self.ended = listener, Deferred()
        self.is_full = self.is_paused = False
        self.typed = self.waiting = b""

    def write(self, keys):
        self.typed += keys

    def pause(self):
        self.is_paused = True

    def resume(self):
        self.is_paused = False
        self.deliver()

    def deliver(self):
        while self.waiting and not self.is_paused:
            data, self.waiting = self.waiting[:16384], self.waiting[16384:]
            self.listener.received(data)


class FakeServer:
    """A console driver."""

    def __init__(self, clock):
        self.clock, self.lines, self.tries, self.down = clock, {}, [], False

    def target(self, node, given):
        return given or node

    async def run(self, target, listener):
        self.tries.append((target, self.clock.seconds()))
        if self.down:
            raise ConsoleError("refused")
        line = self.lines[target] = FakeLine(listener)
        listener.opened(line)
        try:
            await line.ended
        finally:
            del self.lines[target]
        raise ConsoleError("closed")


class Link:
    """The console daemon's way to the system daemon, which can be cut or made to hang."""

    def __init__(self, wire):
        self.wire, self.is_cut, self.hangs = wire, False, False

    async def call(self, *arguments, timeout_s=None):
        if self.is_cut:
            raise Unavailable("system is not running")
        reply = await self.wire.call(*arguments)
        while self.hangs:
            await sleep(self.wire.origin, 1)
        if self.is_cut:
            raise Unavailable("system went away during the call")
        return reply


class ConsoleSite:
    """A world whose system daemon calls the real console daemon."""

    def __init__(self, world, **settings):
        self.world, self.server = world, FakeServer(world.clock)
        self.settings = replace(
            world.settings, state_dir=world.folder, console=ConsoleSettings(**settings)
        )
        world.console = self.admin = Wire(world, "console")
        world.restart("system")
        self.start()

    def start(self):
        world = self.world
        life = Life(world.clock)
        self.link = Link(Wire(world, "system", origin=life))
        store = Store(world.folder / "console.db", MIGRATIONS, life, InlineWorker())
        wiring = Wiring({"ts": self.server}, default="ts")
        life.component = Console(life, store, self.settings, wiring, self.link)
        life.dispatcher = Dispatcher(life.component)
        world.lives["console"] = life
        life.component.start()
        world.wait(3)

    def by(self, user):
        return self.world.called_by(user, "console")

    def say(self, text, node="n1", wait_s=0.1):
        line = self.server.lines[node]
        line.waiting += text.encode()
        line.deliver()
        self.world.wait(wait_s)

    def run(self, user="alice", seconds=1000, **fields):
        jobid = self.world.submit(by=user, seconds=seconds, **fields)
        self.world.reach(jobid, "running")
        self.world.wait(2)
        return jobid

    def end(self, jobid):
        self.world.queue_manager.del_jobs([{"jobid": jobid}])
        self.world.reach(jobid, "done")

    def phase(self, phase, node="n1"):
        nodes = self.world.lives["system"].component._parts.db.nodes
        self.world.until(lambda: nodes[node].phase == phase)

    def attach(self, user, node="n1", watch=False):
        return Seat(self.by(user) if user else self.admin, node, watch)


class Seat:
    """One attachment, as the command uses it."""

    def __init__(self, daemon, node, watch):
        reply = daemon.attach_console(node, watch)
        self.daemon, self.place, self.backlog = daemon, (node, reply["key"]), reply["backlog"]
        self.position, self.ended = 0, None

    def read(self):
        reply = self.daemon.read_console(*self.place, self.position, 0)
        self.position, self.ended = reply["position"], reply["ended"]
        return base64.b64decode(reply["text"]).decode()

    def type(self, keys):
        self.daemon.write_console(*self.place, base64.b64encode(keys).decode())


class Terminal:
    """A command on a pseudo-terminal."""

    def __init__(self, argv, env, patience_s=60):
        self._ours, self._theirs = pty.openpty()
        self._before = termios.tcgetattr(self._theirs)
        ends = dict.fromkeys(["stdin", "stdout", "stderr"], self._theirs)
        self.process = subprocess.Popen(argv, env=env, **ends)
        self.shown, self._patience_s = b"", patience_s

    def __enter__(self):
        return self

    def __exit__(self, *error):
        print(self.shown)
        self.process.kill()
        self.process.wait()
        os.close(self._ours)
        os.close(self._theirs)

    def type(self, keys):
        os.write(self._ours, keys.encode())

    def shows(self, text):
        while select.select([self._ours], [], [], 0)[0]:
            self.shown += os.read(self._ours, 65536)
        return text.encode() in self.shown

    def expect(self, text):
        eventually(lambda: self.shows(text), self._patience_s)

    def ends(self):
        """Its exit status. It must have left the terminal as it found it."""
        eventually(lambda: not self.shows("Traceback") and self.process.poll() is not None)
        assert termios.tcgetattr(self._theirs) == self._before
        return self.process.returncode
