"""The three daemons in one process, on a fake clock, with real stores and real links."""

import json
import pwd
from functools import partial

import msgspec
from twisted.internet.defer import Deferred

from cobaltlike.component.auth.identity import Caller, Role
from cobaltlike.component.rpc import jsonrpc
from cobaltlike.component.rpc.client import result_of
from cobaltlike.component.rpc.dispatch import Dispatcher
from cobaltlike.component.store.store import Store
from cobaltlike.config.network import Network
from cobaltlike.config.settings import parse_settings
from cobaltlike.drivers.boot.pxelinux import Pxelinux
from cobaltlike.drivers.launch.local import LocalLauncher
from cobaltlike.drivers.power.manager import PowerManager
from cobaltlike.drivers.power.pacing import Pacing
from cobaltlike.drivers.switch.switches import switch_of
from cobaltlike.faults import Unavailable
from cobaltlike.locator import state as locator_books
from cobaltlike.locator.api import Locator
from cobaltlike.queue_manager import migrations as job_format
from cobaltlike.queue_manager.api import QueueManager
from cobaltlike.scheduler import state as scheduler_books
from cobaltlike.scheduler.api import Scheduler
from cobaltlike.system import migrations as system_format
from cobaltlike.system.api import System
from cobaltlike.system.boot_files import BootFiles
from cobaltlike.system.drivers import Drivers
from cobaltlike.system.leases.providers import ConfiguredProvider, Terms
from cobaltlike.system.nodes.site_scripts import SiteScripts
from support.fake_agents import FakeAgents, FakeImageStore
from support.fake_allocator import FakeAllocator
from support.fake_switch import CALL_S, FakeSwitch
from support.fakes import (
    FakeConsole,
    FakeForker,
    FakeRack,
    FakeScripts,
    InlineWorker,
    finish,
    run_clock,
)

ADMIN = Caller(pwd.getpwuid(0).pw_name, frozenset(Role))
DAEMONS = ("system", "queue-manager", "scheduler")
IMAGES = ("default", "experimental", "broken", "my-build-2")


def user(name):
    return Caller(name, frozenset({Role.USER}))


def _locks_of(component):
    """A dead holder frees its lock when it is collected, which would wake those in line."""
    if isinstance(component, System):
        return component._parts.leases._locks.values()
    return [component._cycle.deciding] if isinstance(component, Scheduler) else []


class Life:
    """One run of a daemon, and its clock. When it dies, its timers and calls die with it."""

    def __init__(self, clock):
        self.clock = clock
        self.seconds, self.monotonic = clock.seconds, clock.monotonic
        self.alive = True
        self.calls = set()

    def callLater(self, delay, call, *arguments):
        return self.clock.callLater(delay, lambda: self.alive and call(*arguments))


class Wire:
    """A peer whose calls go through the real encoding and dispatcher."""

    def __init__(self, world, name, caller=ADMIN, origin=None):
        self.world, self.name, self.caller, self.origin = world, name, caller, origin

    async def call(self, method, *arguments, timeout_s=None):
        life = self.world.lives.get(self.name)
        if life is None or not life.alive:
            raise Unavailable(f"{self.name} is not running")
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": arguments}
        request = json.dumps(request, default=msgspec.to_builtins)
        call = partial(life.dispatcher.call, self.caller)
        life.calls.add(reply := Deferred(life.calls.discard))

        def deliver(body):
            if reply in life.calls and (self.origin is None or self.origin.alive):
                life.calls.discard(reply)
                reply.callback(b"".join(body))

        self.world.calls.append((self.name, method))
        Deferred.fromCoroutine(jsonrpc.answer(json.loads(request), call)).addCallback(deliver)
        body = await reply
        if self.world.lose_reply_to == method:
            self.world.lose_reply_to = None
            raise Unavailable(f"{self.name} went away during the call")
        return result_of(body)

    def __getattr__(self, method):
        return lambda *arguments: finish(self.world.clock, self.call(method, *arguments))


class World:
    def __init__(
        self,
        folder,
        clock,
        nodes=4,
        daemons=DAEMONS,
        settings="",
        rebuild="always",
        pool="",
        images=IMAGES,
        scheduler="",
        allow_root=True,
    ):
        self.folder, self.clock = folder, clock
        self.links = folder / "pxelinux.cfg"
        self.links.mkdir()
        for entry in (f"{stage}-{image}" for stage in ("build", "boot") for image in images):
            (self.links / entry).write_text("LABEL x\n  KERNEL vmlinuz\n  APPEND ro\n")
        if "agent:" in settings:  # So that a managed image's script and probe are the fakes too.
            pool = f"launch: {{driver: local}}, {pool}"
        pool = f"rebuild: {rebuild}, build_timeout: 300, boot_timeout: 60, {pool}"
        pool = f"pools: {{default: {{{pool}}}}}"
        text = f"system: {{{pool}, {settings}}}\nscheduler: {{{scheduler}}}\n"
        text += f"forker: {{allow_root: {allow_root}}}"
        self.settings = parse_settings(text, folder / "test.yaml")
        self.lives, self.calls, self.lose_reply_to = {}, [], None
        self.system, self.queue_manager, self.scheduler = (Wire(self, name) for name in DAEMONS)
        self.rack = FakeRack(clock, self.links, self._call_back)
        self.image_store = FakeImageStore()
        self.console = FakeConsole()
        self.agents = FakeAgents(self)
        self.rack.run_agent = self.agents.run
        self.scripts = FakeScripts(clock)
        self.forker = FakeForker(clock)
        self.allocator = FakeAllocator(clock)
        self.switches = {name: FakeSwitch() for name in self.settings.system.networks.switches}
        self.switch = next(iter(self.switches.values()), None)
        self.cables = {}  # The names of each node's switch ports.
        for name in daemons:
            self.start(name)
        self.add_nodes([f"n{number}" for number in range(1, nodes + 1)])
        if "queue-manager" in daemons:
            self.queue_manager.add_queues([{"name": "default", "state": "running"}])

    def start(self, name, settle=True):
        life = Life(self.clock)
        peer = partial(Wire, self, origin=life)

        def store(migrations):
            return Store(self.folder / f"{name}.db", migrations, life, InlineWorker())

        if name == "system":
            parts = self.settings, self._hardware(life), self.forker, peer("queue-manager")
            parts = *parts, self.image_store, self.console, "pin"
            life.component = System(life, store(system_format.MIGRATIONS), *parts)
        elif name == "queue-manager":
            image_store = self.image_store if self.settings.system.agent else None
            parts = self.settings, peer("system"), peer("scheduler"), image_store
            life.component = QueueManager(life, store(job_format.MIGRATIONS), *parts)
        elif name == "service-location":
            network = Network(self.folder)
            life.component = Locator(life, store(locator_books.MIGRATIONS), network, "the CA")
        else:
            parts = self.settings, peer("system"), peer("queue-manager")
            life.component = Scheduler(life, store(scheduler_books.MIGRATIONS), *parts)
        life.dispatcher = Dispatcher(life.component)
        self.lives[name] = life
        life.component.start()
        if settle:
            self.wait(0)

    def kill(self, name):
        life = self.lives[name]
        life.alive = False
        life.component.stop()
        life.component.store.close()
        for lock in _locks_of(life.component):
            lock.waiting.clear()
        while life.calls:
            life.calls.pop().errback(Unavailable(f"{name} went away during the call"))

    def restart(self, name, after_s=0):
        self.kill(name)
        self.wait(after_s)
        self.start(name)

    def close(self):
        for name in [name for name, life in self.lives.items() if life.alive]:
            self.kill(name)

    def wait(self, seconds):
        run_clock(self.clock, seconds)

    def until(self, condition, within_s=5000):
        run_clock(self.clock, within_s, condition)
        assert condition()

    def called_by(self, caller, name="queue-manager"):
        return Wire(self, name, user(caller) if isinstance(caller, str) else caller)

    def add_nodes(self, names, **attributes):
        specs = []
        for name in names:
            mac = self.rack.macs[name] = f"02:00:00:00:00:{len(self.rack.macs):02x}"
            wiring = {"mac": mac, "power": "rack", **attributes}
            specs.append(
                {"name": name, "functional": True, "scheduled": True, "attributes": wiring}
            )
        self.system.add_resources(specs)

    def cable(self, names, ports=1, switch="sw"):
        """Gives each node the next free ports, and waits while the switch isolates them."""
        specs = []
        for name in names:
            first = sum(map(len, self.cables.values())) + 1
            numbers = range(first, first + ports)
            self.cables[name] = [f"p{number}" for number in numbers]
            text = ",".join(f"02:00:00:00:01:{n:02x}={switch}:p{n}" for n in numbers)
            specs.append({"name": name, "attributes": {"ports": text}})
        self.system.put_resources(specs)
        self.wait(2 * CALL_S)

    def node(self, name):
        fields = dict.fromkeys(["state", "status", "phase", "reason", "jobid", "attributes"], "*")
        return self.system.get_resources([{"name": name, **fields}])[0]

    def idle_nodes(self):
        return [
            node["name"] for node in self.system.get_resources([{"name": "*", "state": "idle"}])
        ]

    def quarantined(self):
        return [
            name for name, status, _ in self.system.get_node_status() if status == "quarantined"
        ]

    def outages(self):
        return {one["kind"]: one["problem"] for one in self.system.get_health().get("outages", [])}

    def timeline(self, jobid):
        return "\n".join(event["reason"] for event in self.job(jobid)["events"])

    def add_group(self, location, seconds=50, status=0, **fields):
        spec = {"id": "*", "user": "alice", "location": location, "executable": "sleep"}
        spec |= {"args": [str(seconds), str(status)], "walltime": 20, **fields}
        return self.system.add_process_groups([spec])[0]["id"]

    def group(self, number):
        fields = dict.fromkeys(["state", "phase", "exit_status", "reason", "starttime"], "*")
        return self.system.get_process_groups([{"id": number, **fields}])[0]

    def spec(self, nodes=1, seconds=50, status=0, **fields):
        spec = {"nodes": nodes, "walltime": 20, "command": "sleep", "outputdir": "/work"}
        return spec | {"args": [str(seconds), str(status)], **fields}

    def submit(self, nodes=1, seconds=50, status=0, by="alice", **fields):
        spec = self.spec(nodes, seconds, status, **fields)
        return self.called_by(by).add_jobs([spec])[0]["jobid"]

    def job(self, jobid):
        fields = ["state", "exit_status", "location", "reason", "events", "outcome", "starttime"]
        return self.queue_manager.get_history([{"jobid": jobid, **dict.fromkeys(fields, "*")}])[0]

    def reach(self, jobid, state, within_s=5000):
        self.until(lambda: self.job(jobid)["state"] == state, within_s)
        return self.job(jobid)

    def _hardware(self, life):
        async def resolve(host):
            return {host}

        pacing = Pacing(stagger_s=0, off_time_s=0, confirm_timeout_s=5)
        boot = BootFiles([Pxelinux(Pxelinux.Settings(self.links), None)], InlineWorker())
        local = LocalLauncher(None, None)
        networks = self.settings.system.networks
        power = PowerManager({"rack": (self.rack, pacing)}, life)
        return Drivers(
            power,
            boot,
            {"default": self.rack},
            {"default": local},
            SiteScripts(self.scripts.run, 300),
            resolve,
            {
                name: ConfiguredProvider(
                    name, terms.read(Terms), FakeAllocator, None, local, self.allocator
                )
                for name, terms in self.settings.system.providers.items()
            },
            switches={
                name: switch_of(name, section, self.switches[name].driver(life), networks.vlans)
                for name, section in networks.switches.items()
            },
        )

    def _call_back(self, name):
        return Wire(self, "system", Caller.node(name)).call("node_done_building", name)
