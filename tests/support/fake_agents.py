"""Agents and an image store on fake time. The agents speak the real protocol."""

import hashlib
import itertools
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace

import msgspec
from twisted.internet.defer import CancelledError, Deferred

from cobaltlike.agent.protocol import (
    Blame,
    Disk,
    Hardware,
    Interface,
    Progress,
    Report,
    Task,
    script_name,
)
from cobaltlike.component.auth.identity import Caller
from cobaltlike.drivers.boot import disk_loaders
from cobaltlike.drivers.boot.pxelinux import Pxelinux
from cobaltlike.faults import Fault, Unavailable
from cobaltlike.lab.simulated_agent import make_disk_loaders
from cobaltlike.model.managed_images import ManagedImage
from cobaltlike.timing.waiting import sleep

RAMDISK_S = 40
STEP_S = {"erase": 5, "write": 20, "configure": 1, "start": 4, "set-up-reboot": 2, "reboot": 1}
FIRMWARE_S = 25


class FakeImageStore:
    """Only an image's owner may use it, unless `shared` has its name, or that and the user."""

    def __init__(self):
        self.images = {}
        self.owners = {}  # As in the real store, a name outlasts its versions.
        self.shared = set()
        self.damaged = set()  # The versions whose files are.
        self.down = False

    def add(self, name, owner="alice", added=0):
        version = 1 + sum(image.name == name for image in self.images.values())
        digest = hashlib.sha256(f"{name}{version}".encode()).hexdigest()
        image = ManagedImage(
            name, version, owner, digest, "tar", 1000, 2**30, added, owner == "root"
        )
        self.images[image.label] = image
        self.owners[name] = owner
        return image

    async def call(self, method, *arguments, timeout_s=None):
        if self.down:
            raise Unavailable("image-store is not running")
        return msgspec.to_builtins(getattr(self, method)(*arguments))

    def resolve_image(self, user, name):
        found = [one for one in self.images.values() if name in (one.name, one.label)]
        return found[-1] if found and self.usable_images(user, [found[-1].label]) else None

    def hidden_images(self, user, names):
        others = {name for name, owner in self.owners.items() if owner != user}
        return sorted(others.intersection(names) - self.shared)

    def usable_images(self, user, labels):
        names = {label: label.partition("@")[0] for label in labels}
        own = {label for label, name in names.items() if self.owners[name] == user}
        shared = {label for label, name in names.items() if self._is_shared(name, user)}
        return sorted(own | (shared & self.images.keys()))

    def _is_shared(self, name, user):
        return name in self.shared or (name, user) in self.shared

    def describe_image(self, label):
        return self.images.get(label)

    def is_image_damaged(self, label):
        return label in self.damaged

    def get_managed_images(self):
        listed = map(msgspec.to_builtins, self.images.values())
        return [image | {"all": image["name"] in self.shared} for image in listed]


class FakeAgents:
    """`failures[node, action]` and `failures[image, action]` are a blame and its detail."""

    def __init__(self, world):
        self.world = world
        self.failures = {}
        self.seconds = dict(STEP_S)
        self.hardware = {}
        self.silent = set()  # The nodes whose ramdisk hangs.
        self.cut_off = set()  # The nodes that cannot reach the image store.
        self.hanging = set()  # The images that never come up.
        self.hanging_after_kexec = set()  # Nodes.
        self.scripts = {}  # The name of the one for the disk loader, on each node's disk.
        self.tasks = defaultdict(list)
        self.tokens = {}
        self._numbers = itertools.count()

    def run(self, name):
        return _Running(self._run(name))

    def add_disk_loaders(self):
        """Without them, nothing falls back to a reboot."""
        make_disk_loaders(self.world.folder / "agent")

    def entry(self, name):
        """What the node would boot now."""
        return self._driver().selection(self.world.rack.macs[name]).entry

    def reboot(self, name):
        """As the system on the node does it."""
        self.world.rack.up.discard(name)
        self.world.rack.on[name] = _Running(self._boot(name))

    def hardware_of(self, name):
        card = Interface("eth0", self.world.rack.macs[name])
        disks = Disk("sda", 100 << 30, serial="S1"), Disk("sdb", 500 << 30, serial="S2")
        return self.hardware.get(name) or Hardware("Xeon", 8, 16 << 30, disks, (card,), serial=name)

    def poll(self, name, report):
        return self.world.called_by(Caller.node(name), "system").call("poll_agent_task", report)

    def first_report(self, name, token):
        return Report(token, (self.world.rack.macs[name],), self.hardware_of(name))

    def _driver(self):
        return Pxelinux(Pxelinux.Settings(self.world.links), None)

    def _image_of(self, name):
        """Also while the system daemon is down."""
        deploy = self.world.lives["system"].component._parts.db.nodes[name].deploy
        return deploy and deploy.image

    async def _boot(self, name):
        self.world.rack.log.append((name, entry := self.entry(name)))
        if entry == "agent":
            return await self._run(name)
        loader = self._driver().disk_loader(self.world.rack.macs[name]).read_bytes()
        assert loader == disk_loaders.with_name(bytes(1024), "bios", self.scripts[name])
        await sleep(self.world.clock, FIRMWARE_S)
        if self._image_of(name) not in self.hanging:
            self.world.rack.up.add(name)
        return None

    async def _run(self, name):
        await sleep(self.world.clock, RAMDISK_S)
        self.tokens[name] = f"token{next(self._numbers)}"
        report = idle = self.first_report(name, self.tokens[name])
        task, spent_s = None, 0
        while name not in self.silent:
            try:
                reply = msgspec.convert(await self.poll(name, report), Task | None)
            except Fault:
                await sleep(self.world.clock, 1)
                continue
            if reply is None:
                task, report = None, idle
            elif task is None or (reply.id, reply.action) != (task.id, task.action):
                task, spent_s = reply, 0
                self.tasks[name].append(task)
                report = replace(idle, hardware=None, task=task.id, progress=Progress.WORKING)
            elif report.progress not in (Progress.DONE, Progress.FAILED):
                task = reply
                await sleep(self.world.clock, 1)
                report, spent_s = await self._work(name, task, report, spent_s)
                if task.action == "start" and report.progress is Progress.DONE:
                    return
                if task.action == "reboot" and report.progress is Progress.DONE:
                    await self._boot(name)
                    return

    async def _work(self, name, task, report, spent_s):
        image = self._image_of(name)
        if failure := self.failures.get(
            (name, task.action), self.failures.get((image, task.action))
        ):
            blame, detail = failure
            return replace(report, progress=Progress.FAILED, blame=Blame(blame), detail=detail), 0
        if task.source and (self.world.image_store.down or name in self.cut_off):
            return replace(report, progress=Progress.WAITING), spent_s
        if task.is_paused:
            return report, spent_s
        fraction = (spent_s + 1) / self.seconds[task.action]
        if fraction < 1:
            return replace(report, progress=Progress.WORKING, fraction=fraction), spent_s + 1
        self.world.rack.log.append((name, str(task.action)))
        hangs = image in self.hanging or name in self.hanging_after_kexec
        if task.action == "start" and not hangs:
            self.world.rack.up.add(name)
        elif task.action == "set-up-reboot":
            self.scripts[name] = script_name(report.token)
        disk = "" if task.action == "erase" else task.written or f"disk for {task.disk or 'any'}"
        return replace(report, progress=Progress.DONE, disk=disk), 0


class _Running:
    def __init__(self, work):
        async def until_cancelled():
            with suppress(CancelledError):
                await work

        self.cancel = Deferred.fromCoroutine(until_cancelled()).cancel

    def active(self):
        return True
