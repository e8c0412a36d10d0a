"""Agents and an image store on fake time. The agents speak the real protocol."""

import hashlib
import itertools
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace

import msgspec
from twisted.internet.defer import CancelledError, Deferred

from cobaltlike.agent.protocol import Blame, Disk, Hardware, Interface, Progress, Report, Task
from cobaltlike.component.auth.identity import Caller
from cobaltlike.faults import Fault, Unavailable
from cobaltlike.model.managed_images import ManagedImage
from cobaltlike.timing.waiting import sleep

RAMDISK_S = 40
STEP_S = {"erase": 5, "write": 20, "configure": 1, "start": 4}


class FakeImageStore:
    """Only an image's owner may use it, unless it is in `shared`."""

    def __init__(self):
        self.images = {}
        self.shared = set()
        self.down = False

    def add(self, name, owner="alice"):
        version = 1 + sum(image.name == name for image in self.images.values())
        digest = hashlib.sha256(f"{name}{version}".encode()).hexdigest()
        image = ManagedImage(name, version, owner, digest, "tar", 1000, 2**30)
        self.images[image.label] = image
        return image

    async def call(self, method, *arguments, timeout_s=None):
        if self.down:
            raise Unavailable("image-store is not running")
        return msgspec.to_builtins(getattr(self, method)(*arguments))

    def resolve_image(self, user, name):
        found = [one for one in self.images.values() if name in (one.name, one.label)]
        return found[-1] if found and (found[-1].owner == user or name in self.shared) else None

    def describe_image(self, label):
        return self.images.get(label)

    def get_managed_images(self):
        return list(self.images.values())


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
        self.tasks = defaultdict(list)
        self.tokens = {}
        self._numbers = itertools.count()

    def run(self, name):
        return _Running(self._run(name))

    def hardware_of(self, name):
        card = Interface("eth0", self.world.rack.macs[name])
        disks = Disk("sda", 100 << 30, serial="S1"), Disk("sdb", 500 << 30, serial="S2")
        return self.hardware.get(name) or Hardware("Xeon", 8, 16 << 30, disks, (card,), serial=name)

    def poll(self, name, report):
        return self.world.called_by(Caller.node(name), "system").call("poll_agent_task", report)

    def first_report(self, name, token):
        return Report(token, (self.world.rack.macs[name],), self.hardware_of(name))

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
            elif task is None or reply.id != task.id:
                task, spent_s = reply, 0
                self.tasks[name].append(task)
                report = replace(idle, hardware=None, task=task.id, progress=Progress.WORKING)
            elif report.progress not in (Progress.DONE, Progress.FAILED):
                await sleep(self.world.clock, 1)
                report, spent_s = await self._work(name, task, report, spent_s)
                if task.action == "start" and report.progress is Progress.DONE:
                    return

    async def _work(self, name, task, report, spent_s):
        image = self.world.lives["system"].component._parts.db.nodes[name].deploy
        image = image and image.image
        if failure := self.failures.get(
            (name, task.action), self.failures.get((image, task.action))
        ):
            blame, detail = failure
            return replace(report, progress=Progress.FAILED, blame=Blame(blame), detail=detail), 0
        if task.source and (self.world.image_store.down or name in self.cut_off):
            return replace(report, progress=Progress.WAITING), spent_s
        fraction = (spent_s + 1) / self.seconds[task.action]
        if fraction < 1:
            return replace(report, progress=Progress.WORKING, fraction=fraction), spent_s + 1
        self.world.rack.log.append((name, str(task.action)))
        if task.action == "start" and image not in self.hanging:
            self.world.rack.up.add(name)
        return replace(report, progress=Progress.DONE), 0


class _Running:
    def __init__(self, work):
        async def until_cancelled():
            with suppress(CancelledError):
                await work

        self.cancel = Deferred.fromCoroutine(until_cancelled()).cancel

    def active(self):
        return True
